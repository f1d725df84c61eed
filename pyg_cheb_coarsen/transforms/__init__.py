"""Transforms: ``Data`` in, ``Data`` out."""

from .graclus_coarsen import GraclusCoarsen

__all__ = ["GraclusCoarsen"]
