"""The processes that ``torchrun`` started, or the single one that runs without it."""

import contextlib
import os
import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel


@dataclass(frozen=True)
class World:
    device: torch.device
    rank: int = 0
    size: int = 1
    _exchanges: list[Any] = field(default_factory=list, repr=False)

    def _exchange(self, collective: Callable[..., Any], tensor: Tensor, **options: Any) -> Tensor:
        """Run ``collective`` on ``tensor``, and keep its handle past the group's end.

        Without the handle, one of Gloo's threads may free the tensor, for which it needs the GIL.
        torch 2.7 holds the GIL while it waits for those threads to stop, and so would hang.
        """
        tensor = tensor.to(self.device)
        self._exchanges.append(collective(tensor, async_op=True, **options))
        self._exchanges[-1].wait()
        return tensor.cpu()

    def wrap(self, model: torch.nn.Module) -> torch.nn.Module:
        if self.size == 1:
            return model
        return DistributedDataParallel(model, broadcast_buffers=False)  # The graph never changes.

    def total(self, *values: float) -> list[float]:
        if self.size == 1:
            return list(values)
        return self._exchange(dist.all_reduce, torch.tensor(values, dtype=torch.float64)).tolist()

    def _broadcast(self, value: Any) -> Any:
        """``dist.broadcast_object_list`` would do, but it gives no handles."""
        message = torch.frombuffer(bytearray(pickle.dumps(value)), dtype=torch.uint8)
        length = int(self._exchange(dist.broadcast, torch.tensor(len(message)), src=0))
        message = message.new_empty(length) if self.rank else message
        return pickle.loads(self._exchange(dist.broadcast, message, src=0).numpy().data)

    def from_first(self, function: Callable[[], Any]) -> Any:
        """What ``function`` gives or raises in the first process, which alone sees the output."""
        if self.size == 1:
            return function()
        outcome: list[Any] = [None, None]
        if self.rank == 0:
            try:
                outcome[0] = function()
            except (OSError, ValueError) as error:
                outcome[1] = error
        outcome = self._broadcast(outcome)
        if outcome[1] is not None:
            raise outcome[1]
        return outcome[0]


def _usable_device(name: str) -> torch.device:
    try:
        device = torch.device(name)
        if device.type == "cuda" and device.index is None:
            device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"The device '{name}' is not available here. Try --device cpu.") from error
    return device


@contextlib.contextmanager
def join_world(device_name: str) -> Iterator[World]:
    device = _usable_device(device_name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield World(device)
        return
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield World(device, dist.get_rank(), dist.get_world_size())
    finally:
        dist.destroy_process_group()
