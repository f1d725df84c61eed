"""20 Newsgroups on a word graph, prepared as in the paper."""

import re
import sys
import tarfile
import zlib
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from torch_geometric.data import Data
from tqdm import tqdm

from ..storage import PathLike
from .signals import Signals, Transform
from .stored_dataset import RawFile, StoredDataset
from .word_graph import WordGraphSettings, count_words, node_words, weigh

_SPLITS = {"20news-bydate-train": "train", "20news-bydate-test": "test"}
_MIN_TOKENS = 20
_MIN_KEPT_WORDS = 5
_MIN_WORD_COUNT = 5  # Rarer words get no vector from word2vec's defaults.
_IMAGE_TOKENS = 1000  # A post that says "ax" this often is an encoded image.


def tokenize(post: str) -> list[str]:
    """The paper's tokens of a post, without its header, signature and quotations."""
    from sklearn.datasets import _twenty_newsgroups as news

    text = news.strip_newsgroup_header(post)
    text = news.strip_newsgroup_quoting(news.strip_newsgroup_footer(text))
    # Given a first character, `re` scans three times as fast as for `\d+`.
    text = re.sub("[0-9][0-9]*", " num ", text).replace("$", " dollar ")
    # One object for each word stays in cache through word2vec's millions of lookups.
    return list(map(sys.intern, re.findall("[a-z]+", text.lower())))


def read_archive(path: Path) -> dict[str, list[tuple[str, list[str]]]]:
    """Each split's groups and tokenised posts, by group and then by number."""
    posts: dict[str, list[Any]] = {split: [] for split in _SPLITS.values()}
    remedy = "Delete it to have it downloaded again, or replace it."
    try:
        with tarfile.open(path) as archive:
            for member in tqdm(archive, "Reading posts", unit=" posts", leave=False, disable=None):
                parts = PurePosixPath(member.name).parts[-3:]
                if len(parts) == 3 and parts[0] in _SPLITS and parts[2].isdecimal():
                    file = None if member.isdir() else archive.extractfile(member)
                    if file is not None:
                        tokens = tokenize(file.read().decode("latin-1"))
                        posts[_SPLITS[parts[0]]].append((parts[1], int(parts[2]), tokens))
            archive.fileobj.read(-1)  # gzip verifies its checksum only at the very end.
    except (tarfile.TarError, EOFError, OSError, KeyError, zlib.error) as error:
        reason = str(error).splitlines()[0].rstrip(":")
        raise ValueError(f"'{path}' is not a whole tar archive ({reason}). {remedy}") from error
    if not all(posts.values()):
        raise ValueError(f"'{path}' lacks the posts in {' and '.join(_SPLITS)}. {remedy}")
    return {
        split: [(group, tokens) for group, _, tokens in sorted(posts[split])] for split in posts
    }


class News20Graph(StoredDataset):
    """20 Newsgroups (Ken Lang; split by Jason Rennie) as signals on a graph of words.

    The defaults are the paper's, and give 10,168 training and 7,071 test posts in 20 classes.
    ``class_names`` names the labels, and ``vocabulary[i]`` the word at node ``i`` of the items as
    stored, or ``None`` at a fake node.

    Args:
        root: The dataset's folder. ``root/raw/20news-bydate.tar.gz`` is downloaded if it is
            absent, and otherwise used as it is.
        train: The training or the test posts.
        num_words: The size of the vocabulary.
        k: The number of neighbours of a word.
        embedding: The word vectors that the graph is built from: ``"word2vec"``, ``"skipgram"``,
            ``"lsa"``, ``"bow"``, ``"random"``, or gensim ``KeyedVectors``.
        weighting: ``"l1"`` for counts that sum to 1, or ``"tfidf"`` for sublinear tf-idf.
        seed: The seed of the embedding.
        transform: Applied to an item on each access.
        pre_transform: Applied to every item once. It must give them all the same graph.
        pre_filter: Keeps the items for which it is true.
        force_reload: Process the archive again.
        approximate: Find the neighbours approximately, as in :func:`gaussian_knn_graph`.
    """

    raw_files = (
        RawFile(
            "20news-bydate.tar.gz",
            ("https://ndownloader.figshare.com/files/5975967",),
            "8f1b2514ca22a5ade8fbb9cfa5727df95fa587f4c87b786e15c759fa66d95610",
        ),
    )

    def __init__(
        self,
        root: PathLike,
        train: bool = True,
        num_words: int = 10_000,
        k: int = 16,
        embedding: Any = "word2vec",
        weighting: str = "l1",
        seed: int = 0,
        transform: Transform | None = None,
        pre_transform: Transform | None = None,
        pre_filter: Callable[[Data], bool] | None = None,
        force_reload: bool = False,
        approximate: bool = False,
    ) -> None:
        settings = WordGraphSettings(num_words, k, embedding, weighting, seed, approximate)
        super().__init__(
            root,
            train,
            settings.key(),
            lambda: self._build(settings),
            transform,
            pre_transform,
            pre_filter,
            force_reload,
        )

    def _read_extras(
        self, content: dict[str, Any], plain: Signals, pre_transform: Transform | None
    ) -> None:
        self.class_names: list[str] = content["class_names"]
        self.vocabulary = node_words(content["words"], plain, pre_transform)

    def _build(self, settings: WordGraphSettings) -> dict[str, Any]:
        from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

        posts = read_archive(self._raw_path(self.raw_files[0].name))
        class_names = sorted({group for split in posts.values() for group, _ in split})
        posts["train"] = [
            (group, tokens)
            for group, tokens in posts["train"]
            if len(tokens) >= _MIN_TOKENS and tokens.count("ax") < _IMAGE_TOKENS
        ]
        texts = {split: [tokens for _, tokens in posts[split]] for split in posts}
        words = settings.choose_words(texts["train"], ENGLISH_STOP_WORDS, _MIN_WORD_COUNT)
        counts = {split: count_words(texts[split], words) for split in posts}
        graph = settings.connect(texts["train"], words, counts["train"])

        kept = {split: counts[split].sum(axis=1) >= _MIN_KEPT_WORDS for split in posts}
        idf = settings.fit_idf(counts["train"][kept["train"]])
        content: dict[str, Any] = {"words": words, "class_names": class_names}
        for split, rows in kept.items():
            labels = np.array([class_names.index(group) for group, _ in posts[split]])
            x = weigh(counts[split][rows], idf)
            content[split] = Signals.of(graph, x, labels[rows]).to_dict()
        return content
