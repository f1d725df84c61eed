"""How every kernel here is started."""

from typing import Any

import torch


def launch(kernel: Any, grid: tuple[int, ...], *groups: tuple[Any, ...], **options: int) -> None:
    """Run ``kernel`` on its first argument's device. The arguments come in ``groups``."""
    arguments = sum(groups, ())
    with torch.cuda.device_of(arguments[0]):
        kernel[grid](*arguments, enable_fp_fusion=True, **options)
