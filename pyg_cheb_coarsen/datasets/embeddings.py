"""Word vectors, whose neighbours make the word graph."""

from typing import Any

import numpy as np
from tqdm import tqdm

EMBEDDINGS = ("word2vec", "skipgram", "lsa", "bow", "random")
_DIMENSIONS = 100


def _word2vec(sentences: list[list[str]], words: list[str], seed: int, **settings: Any) -> Any:
    from gensim.models import Word2Vec
    from gensim.models.callbacks import CallbackAny2Vec
    from gensim.models.word2vec import MAX_WORDS_IN_BATCH

    class Progress(CallbackAny2Vec):
        def on_epoch_end(self, model: Any) -> None:
            bar.update()

    # A corpus is often sorted by class, and word2vec forgets what it read first.
    sentences = [sentences[i] for i in np.random.default_rng(seed).permutation(len(sentences))]
    # gensim silently ignores what a sentence holds beyond its batch size.
    pieces = [
        sentence[start : start + MAX_WORDS_IN_BATCH]
        for sentence in sentences
        for start in range(0, len(sentence), MAX_WORDS_IN_BATCH)
    ]
    with tqdm(
        desc="Learning word vectors", total=settings["epochs"], leave=False, disable=None
    ) as bar:
        # Only a single worker gives the same vectors every time.
        model = Word2Vec(
            pieces,
            vector_size=_DIMENSIONS,
            seed=seed,
            workers=1,
            callbacks=[Progress()],
            **settings,
        )
    return model.wv[words]


def embed(embedding: Any, texts: list[list[str]], words: list[str], counts: Any, seed: int) -> Any:
    """A vector for each of ``words``, from tokenised ``texts`` and ``[text, word]`` counts."""
    if not isinstance(embedding, str):
        return embedding[words]
    if embedding == "word2vec":
        min_count = min(5, int(counts.sum(axis=0).min()))
        return _word2vec(texts, words, seed, epochs=5, min_count=min_count)
    if embedding == "skipgram":
        kept = set(words)
        texts = [[token for token in text if token in kept] for text in texts]
        return _word2vec(texts, words, seed, epochs=8, min_count=1, sg=1, window=15)
    if embedding == "lsa":
        from sklearn.feature_extraction.text import TfidfTransformer
        from sklearn.utils.extmath import randomized_svd

        weighted = TfidfTransformer(sublinear_tf=True).fit_transform(counts)
        _, values, vectors = randomized_svd(weighted, _DIMENSIONS, random_state=seed)
        return vectors.T * values
    if embedding == "bow":
        return counts.T.tocsr()
    return np.random.default_rng(seed).standard_normal((len(words), _DIMENSIONS))
