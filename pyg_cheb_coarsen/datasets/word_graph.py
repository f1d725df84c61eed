"""The text pipeline: a vocabulary, a graph of its words, and texts as signals on it."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch
import xxhash
from torch_geometric.data import Data

from ..checks import check_choice, check_count
from ..graph import gaussian_knn_graph
from .embeddings import EMBEDDINGS, embed
from .signals import Signals, Transform

WEIGHTINGS = ("l1", "tfidf")


def count_words(texts: list[list[str]], words: list[str]) -> Any:
    """The sparse ``[text, word]`` counts of tokenised texts."""
    import scipy.sparse
    from sklearn.feature_extraction.text import CountVectorizer

    counter = CountVectorizer(analyzer=iter, vocabulary=words, dtype=np.float64)
    return scipy.sparse.csr_array(counter.transform(texts))


def weigh(counts: Any, idf: Any) -> Any:
    """Rows that sum to 1, or with ``idf``, sublinear tf-idf rows of length 1. Empty rows stay 0."""
    from sklearn.preprocessing import normalize

    if counts.shape[0] == 0:
        return counts
    if idf is None:
        return normalize(counts, "l1")
    weighted = counts.copy()
    weighted.data = (1 + np.log(counts.data)) * np.asarray(idf)[counts.indices]
    return normalize(weighted, "l2")


def node_words(
    words: list[str], plain: Signals, pre_transform: Transform | None
) -> list[str | None]:
    """The word at each node after ``pre_transform``, or ``None`` at a node that it adds."""
    if pre_transform is None:
        return list(words)
    probe = plain.item(0) if len(plain) else plain.blank().item(0)
    probe.node_word = torch.arange(1, len(words) + 1)  # Transforms pad with 0.
    probe = pre_transform(probe.clone())
    # A transform that builds a new `Data` drops the marks, and is taken to keep the nodes.
    numbers = probe.node_word.tolist() if "node_word" in probe else range(1, len(words) + 1)
    return [words[number - 1] if number else None for number in numbers]


@dataclass
class WordGraphSettings:
    num_words: int
    k: int
    embedding: Any
    weighting: str
    seed: int
    approximate: bool

    def __post_init__(self) -> None:
        self.num_words = check_count("num_words", self.num_words)
        self.k, self.seed = check_count("k", self.k), check_count("seed", self.seed, least=0)
        check_choice("weighting", self.weighting, WEIGHTINGS)
        if not hasattr(self.embedding, "key_to_index"):
            check_choice("embedding", self.embedding, EMBEDDINGS, " or gensim KeyedVectors")

    def key(self) -> dict[str, Any]:
        """Plain values that tell these settings from any others."""
        if isinstance(self.embedding, str):
            return vars(self)
        digest = xxhash.xxh3_128(np.ascontiguousarray(self.embedding.vectors).data)
        digest.update(repr(self.embedding.index_to_key).encode())
        return {**vars(self), "embedding": digest.hexdigest()}

    def choose_words(
        self, texts: list[list[str]], stop_words: Collection[str], min_count: int = 1
    ) -> list[str]:
        """The most frequent words, ties alphabetically. Single ASCII characters are not words."""
        frequencies = Counter(chain.from_iterable(texts))
        candidates = [
            word
            for word, count in frequencies.items()
            if count >= min_count
            and word not in stop_words
            and (len(word) > 1 or not word.isascii())
            and (isinstance(self.embedding, str) or word in self.embedding)
        ]
        words = sorted(candidates, key=lambda word: (-frequencies[word], word))[: self.num_words]
        if len(words) <= self.k:
            raise ValueError(
                f"The vocabulary has {len(words)} words, but a graph with k={self.k} neighbours "
                f"needs at least {self.k + 1}. Give more text, a larger 'num_words' or a smaller "
                "'k'. Stop words, and words that a given embedding lacks, do not count."
            )
        return words

    def connect(self, texts: list[list[str]], words: list[str], counts: Any) -> Data:
        vectors = embed(self.embedding, texts, words, counts, self.seed)
        return gaussian_knn_graph(vectors, self.k, "cosine", self.approximate, self.seed)

    def fit_idf(self, counts: Any) -> list[float] | None:
        from sklearn.feature_extraction.text import TfidfTransformer

        return TfidfTransformer().fit(counts).idf_.tolist() if self.weighting == "tfidf" else None
