"""The sparse matrix that filters are polynomials of."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from .transformed import is_transformed

MAX_ENTRIES = 2**31 - 1
ROW_WINDOW = 64

Tensors = TypeVar("Tensors", bound=Sequence[Tensor])


class SparseMatrix(NamedTuple):
    """A square matrix in CSR form at index 0 of each field, and its transpose at index 1.

    Entries may repeat, and then add up. The rows are stored in the order of ``rows``, which moves
    each only within its window of ``ROW_WINDOW``. If that field is empty, they are in place.
    """

    pointers: Tensor  # [2, N + 1], int32
    neighbors: Tensor  # [2, entries], int32
    values: Tensor  # [2, entries]
    rows: Tensor  # [2, N] or [2, 0], int32

    def transposed(self) -> "SparseMatrix":
        return SparseMatrix(*(field.flip(0) for field in self))

    def positions(self, side: int) -> tuple[Tensor, Tensor]:
        """The row and the column of each entry."""
        rows, columns = self.rows[side], self.neighbors[side]
        stored = torch.repeat_interleave(self.pointers[side].diff(), output_size=len(columns))
        return rows.index_select(0, stored) if len(rows) else stored, columns


def check_size(entries: int) -> None:
    if entries > MAX_ENTRIES:
        raise ValueError(f"The graph has {entries:,} entries; the limit is {MAX_ENTRIES:,}.")


def finished(tensors: Tensors) -> Tensors:
    """Wait until they are written. What is remembered may next be read on another CUDA stream."""
    if tensors[0].is_cuda:
        torch.cuda.current_stream(tensors[0].device).synchronize()
    return tensors


def sort_by_node(nodes: Tensor, num_nodes: int) -> tuple[Tensor, Tensor]:
    """Where each node's run starts, and the stable order that sorts the valid ids ``nodes``."""
    check_size(len(nodes))
    if nodes.is_cpu and not is_transformed():
        from .cpu import edges

        pointers, order = edges.sort_by_node(nodes.contiguous().numpy(), num_nodes)
        return torch.from_numpy(pointers), torch.from_numpy(order)
    nodes, order = nodes.sort(stable=True)
    starts = torch.arange(num_nodes + 1, device=nodes.device)
    return torch.searchsorted(nodes, starts, out_int32=True), order
