"""Datasets of signals on one graph, and their loader."""

from .loader import SignalLoader
from .mnist import MNISTGrid
from .news20 import News20Graph
from .signal_dataset import GraphSignalDataset
from .text_dataset import TextGraphDataset

__all__ = ["GraphSignalDataset", "MNISTGrid", "News20Graph", "SignalLoader", "TextGraphDataset"]
