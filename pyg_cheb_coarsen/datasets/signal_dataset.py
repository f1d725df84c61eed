"""The dataset that all the others are."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, Dataset

from ..graph.tree_order import IGNORED_LABEL
from .signals import Signals, Transform, only_coarsens

PRE_TRANSFORM_REMEDY = (
    "A pre_transform must give every item the same graph. Pass this one as 'transform', or apply "
    "it to the graph itself."
)
LOADER_REMEDY = "Use torch_geometric.loader.DataLoader for items that have their own graphs."


class GraphSignalDataset(Dataset):
    """Signals that share one graph, which is stored once as ``dataset.graph``.

    An item is a whole ``Data`` with ``x`` ``[N, F]`` and ``y`` ``[1, ...]``, so stock loaders and
    transforms work on it. :class:`SignalLoader` batches the items without repeating the graph.

    Args:
        graph: The graph. Its own ``x`` and ``y`` are not used. If it is coarsened already,
            ``x`` must be in its tree order.
        x: ``[S, N]`` or ``[S, N, F]``, as a tensor, a NumPy array or a SciPy sparse matrix, which
            stays sparse. Floating tensors keep their dtype; all else gets torch's default.
        y: The targets, ``[S, ...]``. Those of shape ``[S, N, ...]`` are per node.
        transform: Applied to an item on each access.
        pre_transform: Applied to every item once. It must give them all the same graph.
    """

    def __init__(
        self,
        graph: Data,
        x: Any,
        y: Any = None,
        transform: Transform | None = None,
        pre_transform: Transform | None = None,
    ) -> None:
        signals = Signals.of(graph, x, y).transformed(pre_transform, PRE_TRANSFORM_REMEDY)
        self._hold(signals, transform, pre_transform)

    def _hold(
        self, signals: Signals, transform: Transform | None, pre_transform: Transform | None
    ) -> None:
        Dataset.__init__(self, None, transform, pre_transform)
        self._signals = signals

    @property
    def graph(self) -> Data:
        """The graph that the items are on, after ``pre_transform`` and ``transform``."""
        if self.transform is None:
            return self._signals.graph
        first = self._signals.select(range(min(self.len(), 1)))
        return first.transformed(self.transform, LOADER_REMEDY).graph

    @property
    def labels(self) -> Tensor | None:
        """The targets of all items, ``[S, ...]``, before ``transform``."""
        y = self._signals.y
        return None if y is None else y[torch.as_tensor(self.indices(), dtype=torch.long)]

    @property
    def num_classes(self) -> int:
        if not only_coarsens(self.transform):
            return super().num_classes
        y = self._signals.y
        if y is None or y.numel() == 0:
            return 0
        y = y.flatten(0, 1) if self._signals.per_node_y else y
        return self._infer_num_classes(y if y.dim() > 1 else y[y != IGNORED_LABEL])

    def len(self) -> int:
        return len(self._signals)

    def get(self, idx: int) -> Data:
        return self._signals.item(idx)

    def batch(self, indices: Sequence[int]) -> Data:
        """The items at ``indices`` as one ``Data``: ``x`` ``[B, N, F]``, ``y`` ``[B, ...]``."""
        if not only_coarsens(self.transform):
            return Signals.gather((self[index] for index in indices), LOADER_REMEDY).as_batch()
        stored = self.indices()
        signals = self._signals.select([stored[index] for index in indices])
        return signals.transformed(self.transform, LOADER_REMEDY).as_batch()
