"""Cuts a hub's row into pieces, so that the whole GPU can share it."""

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from ..sparse import finished

SHORT_ROW = 32  # The most entries that one thread adds up by itself.
PIECE = 256

_known = WeakTensorKeyDictionary()  # Counting the pieces waits for the device.


def _cut(lengths: Tensor) -> Tensor:
    counts = (lengths + (PIECE - 1)) // PIECE * (lengths > SHORT_ROW)
    rows = torch.repeat_interleave(counts)
    places = torch.arange(len(rows), device=rows.device) - torch.searchsorted(rows, rows)
    return torch.stack([rows, places], dim=1).int()


def pieces_of(pointers: Tensor) -> list[Tensor]:
    """For both sides of a matrix: each piece's row, and its place among that row's pieces."""
    pieces = _known.get(pointers)
    if pieces is None:
        lengths = pointers.diff()
        has_hubs = int(lengths.max()) > SHORT_ROW
        pieces = finished([*map(_cut, lengths)]) if has_hubs else [pointers.new_empty(0, 2)] * 2
        _known[pointers] = pieces
    return pieces
