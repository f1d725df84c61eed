"""Takes a batch through the recurrence in parts that are small enough to stay in cache."""

from collections.abc import Iterator

from .buffers import Array
from .planes import Layout, Wave
from .recurrence import recur
from .sparse_product import Matrix
from .sweeps import Sweeps, live_rows, plan_sweeps, sweeps_for_band

_WAVE_BYTES = 1 << 19  # Per thread: about what stays in its cache between two kernels.


class Waves:
    """The planes of the signals ``narrow``: some groups at a time, and in a mesh band by band."""

    def __init__(
        self, narrow: Array, layout: Layout, threads: int, matrix: Matrix, chebyshev: bool
    ) -> None:
        self.narrow, self.layout, self.threads = narrow, layout, threads
        self.matrix, self.chebyshev = matrix, chebyshev
        group_bytes = layout.group_items * narrow.itemsize
        self.size = min(threads * max(_WAVE_BYTES // group_bytes, 1), layout.groups)

    def stored(self, kept: Array) -> Iterator[Wave]:
        """The basis that ``kept`` holds, as one wave."""
        yield Wave((slice(None), slice(None)), kept, self.layout.by_sample(kept))

    def expanded(self, kept: Array | None = None) -> Iterator[Wave]:
        """Waves filled with the ``T_k narrow``, in ``kept`` or else in reused memory."""
        return self._along_recurrence(kept, expand=True)

    def summed(self, kept: Array | None = None) -> Iterator[Wave]:
        """Waves for the caller to fill. Past the last, ``narrow`` is ``Σ T_k planes[k]``."""
        return self._along_recurrence(kept, expand=False)

    def _allocate(self, sweeps: Sweeps) -> Array:
        rows = min(live_rows(sweeps, self.layout.orders), self.layout.nodes)
        return self.layout.allocate_overlapping(self.size, self.narrow.dtype, rows)

    def _along_recurrence(self, kept: Array | None, expand: bool) -> Iterator[Wave]:
        layout = self.layout
        sweeps = plan_sweeps(self.matrix, layout, self.narrow.itemsize, self.threads)
        memory = self._allocate(sweeps) if kept is None else kept
        memory_by_sample = layout.by_sample(memory)
        for first in range(0, layout.groups, self.size):
            last = min(first + self.size, layout.groups)
            groups = slice(last - first) if kept is None else slice(first, last)
            samples = slice(first * layout.group_size, last * layout.group_size)
            planes, by_sample = memory[groups], memory_by_sample[groups]
            sides = planes, by_sample, self.narrow[samples]
            for start in range(0, layout.nodes, sweeps.stride):
                band = slice(start, start + sweeps.stride)
                wave = Wave((samples, band), planes[:, :, band], by_sample[:, :, :, band])
                if not expand:
                    yield wave
                some = sweeps_for_band(sweeps, band, layout.nodes, expand)
                recur(self.threads, *sides, self.matrix, some, self.chebyshev, expand)
                if expand:
                    yield wave
