"""The loader for signals on one graph."""

from collections.abc import Sequence
from typing import Any

from torch.utils.data import DataLoader, Dataset, Subset
from torch_geometric.data import Data

from .signal_dataset import LOADER_REMEDY, GraphSignalDataset
from .signals import Signals


class _Batches(Dataset):
    """Stands for a dataset, and answers the loader's request for many items with one batch."""

    def __init__(self, source: Any) -> None:
        self._source = source

    def __len__(self) -> int:
        return len(self._source)

    def __getitem__(self, index: Any) -> Any:
        return self._source[index]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._source, name)

    def __getitems__(self, indices: Sequence[int]) -> Data:
        source = self._source
        while type(source) is Subset:
            indices = [source.indices[index] for index in indices]
            source = source.dataset
        if isinstance(source, GraphSignalDataset):
            return source.batch(indices)
        return Signals.gather((source[index] for index in indices), LOADER_REMEDY).as_batch()


def _unchanged(batch: Data) -> Data:
    return batch


class SignalLoader(DataLoader):
    """Batches signals without repeating their graph.

    Each batch is one ``Data`` with ``x`` ``[B, N, F]``, ``y`` ``[B, ...]`` and the graph's own
    attributes. It is an error if the items of a batch have different graphs.

    Args:
        dataset: A :class:`GraphSignalDataset`, or any sequence of ``Data`` on one graph.
        batch_size: The number of signals in a batch.
        shuffle: Whether to reshuffle them each epoch.
        **kwargs: Other arguments of ``torch.utils.data.DataLoader``, such as ``sampler``.
            A ``collate_fn`` is given the finished batch, not a list of items.
    """

    def __init__(
        self, dataset: Any, batch_size: int = 1, shuffle: bool = False, **kwargs: Any
    ) -> None:
        kwargs.setdefault("collate_fn", _unchanged)
        batches = dataset if isinstance(dataset, _Batches) else _Batches(dataset)
        super().__init__(batches, batch_size, shuffle, **kwargs)
