"""ChebNet (Defferrard, Bresson and Vandergheynst, 2016) for PyTorch Geometric."""

import warnings

import torch  # noqa: F401 (first, so that the warning filters that it sets are kept)

with warnings.catch_warnings():  # PyG's own import warns of this, and no user can act on it.
    warnings.filterwarnings("ignore", "`torch.jit.script` is deprecated")
    import torch_geometric  # noqa: F401

from .datasets import GraphSignalDataset, MNISTGrid, News20Graph, SignalLoader, TextGraphDataset
from .graph import coarse_graph, drop_fake, from_tree_order, gaussian_knn_graph, to_tree_order
from .nn import (
    ChebNet,
    FastChebConv,
    FourierConv,
    GraphFourier,
    PermutedAvgPool,
    PermutedMaxPool,
    PermutedUnpool,
    PolynomialConv,
    SpectralSplineConv,
    WaveletConv,
)
from .transforms import GraclusCoarsen

__version__ = "0.2.8"

__all__ = [
    "ChebNet",
    "FastChebConv",
    "FourierConv",
    "GraclusCoarsen",
    "GraphFourier",
    "GraphSignalDataset",
    "MNISTGrid",
    "News20Graph",
    "PermutedAvgPool",
    "PermutedMaxPool",
    "PermutedUnpool",
    "PolynomialConv",
    "SignalLoader",
    "SpectralSplineConv",
    "TextGraphDataset",
    "WaveletConv",
    "coarse_graph",
    "drop_fake",
    "from_tree_order",
    "gaussian_knn_graph",
    "to_tree_order",
]
