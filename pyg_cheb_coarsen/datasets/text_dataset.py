"""A user's own corpus on a word graph."""

import copy
import functools
from collections.abc import Callable, Collection, Iterable
from enum import Enum
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.transforms import Compose

from .. import storage
from ..transforms import GraclusCoarsen
from .signal_dataset import PRE_TRANSFORM_REMEDY, GraphSignalDataset
from .signals import Signals, Transform, only_coarsens, steps_of
from .tokenizer import tokenize
from .word_graph import WordGraphSettings, count_words, node_words, weigh

Tokenizer = Callable[[str], list[str]]


def _plain_labels(labels: Any) -> list[Any]:
    labels = labels.tolist() if hasattr(labels, "tolist") else labels
    labels = [label.item() if isinstance(label, np.generic) else label for label in labels]
    labels = [label.value if isinstance(label, Enum) else label for label in labels]
    for place, label in enumerate(labels):
        if not isinstance(label, str | int | float) or label != label:
            raise ValueError(f"Label {place} is {label!r}. Labels must be strings or numbers.")
    if len({isinstance(label, str) for label in labels}) > 1:
        raise ValueError("The labels mix strings and numbers. Use one kind.")
    return labels


def _storable(transform: Transform | None) -> list[dict[str, Any]] | None:
    """The settings of each step, if they are all coarsenings."""
    steps: list[Any] = steps_of(transform)
    return [step.settings for step in steps] if only_coarsens(transform) else None


class TextGraphDataset(GraphSignalDataset):
    """A corpus as signals on a graph of its words, by the pipeline of :class:`News20Graph`.

    Every text gives one item. One with no word of the vocabulary is all zeros. ``class_names``
    gives the label of each class, in sorted order, and ``vocabulary[i]`` the word at node ``i``.

    Args:
        texts: The training texts. Give others to :meth:`encode`.
        labels: A string or number for each text, or ``None``.
        num_words: The greatest size of the vocabulary.
        k: The number of neighbours of a word.
        embedding: As in :class:`News20Graph`.
        weighting: As in :class:`News20Graph`.
        seed: The seed of the embedding.
        transform: Applied to an item on each access.
        pre_transform: Applied to every item once. It must give them all the same graph.
        approximate: Find the neighbours approximately, as in :func:`gaussian_knn_graph`.
        tokenizer: A function from a text to its words. The default keeps words of any script.
        stop_words: Words to leave out: ``"english"``, a collection, or ``None``.
    """

    def __init__(
        self,
        texts: Iterable[str],
        labels: Any = None,
        num_words: int = 10_000,
        k: int = 16,
        embedding: Any = "word2vec",
        weighting: str = "l1",
        seed: int = 0,
        transform: Transform | None = None,
        pre_transform: Transform | None = None,
        approximate: bool = False,
        tokenizer: Tokenizer | None = None,
        stop_words: str | Collection[str] | None = "english",
    ) -> None:
        from sklearn.feature_extraction.text import CountVectorizer

        settings = WordGraphSettings(num_words, k, embedding, weighting, seed, approximate)
        self._tokenizer = tokenizer
        tokens = self._tokenize(texts)
        if not tokens:
            raise ValueError("The corpus is empty: 'texts' must hold at least one text.")
        labels = None if labels is None else _plain_labels(labels)
        self.class_names = sorted(set(labels or ()))
        y = self._targets(labels, len(tokens))
        ignored = CountVectorizer(stop_words=stop_words).get_stop_words() or ()
        self._words = settings.choose_words(tokens, ignored)
        counts = count_words(tokens, self._words)
        self._idf = settings.fit_idf(counts)
        graph = settings.connect(tokens, self._words, counts)
        self._hold_plain(Signals.of(graph, weigh(counts, self._idf), y), transform, pre_transform)

    def _hold_plain(
        self, plain: Signals, transform: Transform | None, pre_transform: Transform | None
    ) -> None:
        self._plain = plain
        self._hold(plain.transformed(pre_transform, PRE_TRANSFORM_REMEDY), transform, pre_transform)
        self.vocabulary = node_words(self._words, plain, pre_transform)

    def _tokenize(self, texts: Iterable[str]) -> list[list[str]]:
        if isinstance(texts, str | bytes):
            raise TypeError("'texts' must be a list of strings. Put a single text in a list.")
        texts = list(texts)
        for place, text in enumerate(texts):
            if not isinstance(text, str):
                raise TypeError(f"Text {place} is {text!r:.40}, not a string. Decode or drop it.")
        split, shared = self._tokenizer or tokenize, functools.cache(str)  # One object per word.
        return [list(map(shared, map(str, split(text)))) for text in texts]

    def _targets(self, labels: list[Any] | None, num_texts: int) -> torch.Tensor | None:
        if labels is None:
            return None
        if len(labels) != num_texts:
            raise ValueError(f"There are {len(labels)} labels for {num_texts} texts.")
        numbers = {label: number for number, label in enumerate(self.class_names)}
        for label in labels:
            if label not in numbers:
                raise ValueError(
                    f"The label {label!r} is not among the training labels {self.class_names}."
                )
        return torch.tensor([numbers[label] for label in labels], dtype=torch.long)

    @property
    def num_classes(self) -> int:
        keeps_labels = only_coarsens(self.transform) and only_coarsens(self.pre_transform)
        return len(self.class_names) if keeps_labels else super().num_classes

    def encode(self, texts: Iterable[str], labels: Any = None) -> "TextGraphDataset":
        """Other texts, one item each, with this vocabulary, graph, classes and transforms."""
        tokens = self._tokenize(texts)
        y = self._targets(None if labels is None else _plain_labels(labels), len(tokens))
        x = weigh(count_words(tokens, self._words), self._idf)
        encoded = copy.copy(self)
        encoded._hold_plain(Signals.of(self._plain.graph, x, y), self.transform, self.pre_transform)
        return encoded

    def save(self, path: storage.PathLike) -> None:
        """Write the vocabulary, graph and signals, so that another process can :meth:`encode`."""
        content = {
            "signals": self._plain.select(self.indices()).to_dict(),
            "words": self._words,
            "idf": self._idf,
            "class_names": self.class_names,
            # `None` marks code of the user's own, which is not stored.
            "tokenizer": [] if self._tokenizer is None else None,
            "transform": _storable(self.transform),
            "pre_transform": _storable(self.pre_transform),
        }
        storage.save(path, "text dataset", content)

    @classmethod
    def load(
        cls,
        path: storage.PathLike,
        transform: Callable[[Data], Data] | None = None,
        pre_transform: Callable[[Data], Data] | None = None,
        tokenizer: Tokenizer | None = None,
    ) -> "TextGraphDataset":
        """The dataset that :meth:`save` wrote.

        :class:`GraclusCoarsen` is restored. A tokenizer or other transform must be given again.
        """
        content = storage.load(path, "text dataset")

        def restore(name: str, given: Any) -> Any:
            if given is None and content[name] is None:
                raise ValueError(f"'{path}' was made with its own {name}. Pass it as {name}=...")
            if given is not None and content[name] and _storable(given) != content[name]:
                raise ValueError(
                    f"'{path}' has another {name}, which a model would expect. Pass none."
                )
            if given is None and content[name]:
                return Compose([GraclusCoarsen(**settings) for settings in content[name]])
            return given

        dataset = cls.__new__(cls)
        dataset._tokenizer = restore("tokenizer", tokenizer)
        dataset._words, dataset._idf = content["words"], content["idf"]
        dataset.class_names = content["class_names"]
        transforms = restore("transform", transform), restore("pre_transform", pre_transform)
        dataset._hold_plain(Signals.from_dict(content["signals"]), *transforms)
        return dataset
