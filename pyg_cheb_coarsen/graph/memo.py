"""Remembers what was derived from a graph, for as long as the graph is unchanged."""

import contextlib
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar
from weakref import WeakValueDictionary

import torch
import xxhash
from torch import Tensor

T = TypeVar("T")


@dataclass(frozen=True)
class _DeviceMemory:
    state: Hashable
    tensor: Tensor = field(compare=False)  # Held, so that its address is not given to another.


def fingerprint(tensor: Tensor | None) -> Hashable:
    """A value that changes whenever ``tensor`` does.

    On the CPU it is a hash of the content, which also sees edits through ``.data`` or NumPy.
    Reading a device's memory would stall it, so there torch's count of in-place edits stands in.
    """
    if tensor is None:
        return None
    if tensor.is_cpu:
        content = tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor
        # An `edge_index` made by `pairs.T` is read where it lies.
        is_flipped = not tensor.is_contiguous() and tensor.dim() == 2 and tensor.T.is_contiguous()
        content = content.T if is_flipped else content.contiguous()
        digest = xxhash.xxh3_128_intdigest(content.numpy(force=True).data)
        return tensor.dtype, tensor.shape, is_flipped, digest
    if tensor.is_inference():  # Its edits are not counted.
        return object()
    place = tensor.device, tensor.data_ptr(), tensor.stride()
    return _DeviceMemory((tensor.dtype, tensor.shape, place, tensor._version), tensor)


def fingerprints(tensors: Iterable[Tensor | None]) -> Hashable:
    return tuple(map(fingerprint, tensors))


@dataclass
class _Entry:
    value: Any
    exposed: Hashable


class Memo:
    """Holds its owner's last result. Owners that ask for the same key share one result."""

    _held: ClassVar[WeakValueDictionary[Hashable, _Entry]] = WeakValueDictionary()

    def __init__(self) -> None:
        self._entry: _Entry | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Memo, ()

    def get(
        self,
        key: Hashable,
        compute: Callable[[], T],
        exposed: Callable[[T], Iterable[Tensor | None]] = lambda _: (),
    ) -> T:
        """The result for ``key``. It is computed again if a user edited its ``exposed`` tensors."""
        entry = self._held.get(key)
        if entry is None or entry.exposed != fingerprints(exposed(entry.value)):
            # What inference mode makes could not be used in a later training step.
            leaving = torch.is_inference_mode_enabled()
            with torch.inference_mode(False) if leaving else contextlib.nullcontext():
                value = compute()
            entry = self._held[key] = _Entry(value, fingerprints(exposed(value)))
        self._entry = entry
        return entry.value
