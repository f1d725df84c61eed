"""Filters, pools and the model."""

from .cheb_net import ChebNet
from .fourier_conv import FourierConv, SpectralSplineConv
from .graph_fourier import GraphFourier
from .polynomial_conv import FastChebConv, PolynomialConv
from .pool import PermutedAvgPool, PermutedMaxPool, PermutedUnpool
from .wavelet_conv import WaveletConv

__all__ = [
    "ChebNet",
    "FastChebConv",
    "FourierConv",
    "GraphFourier",
    "PermutedAvgPool",
    "PermutedMaxPool",
    "PermutedUnpool",
    "PolynomialConv",
    "SpectralSplineConv",
    "WaveletConv",
]
