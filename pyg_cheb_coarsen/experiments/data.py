"""The splits that a recipe trains and is scored on."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import remove_self_loops, to_undirected

from ..datasets import GraphSignalDataset, MNISTGrid, News20Graph
from ..datasets.mnist import pixel_graph
from .recipes import Recipe


class Splits(NamedTuple):
    graph: Data
    train: GraphSignalDataset
    validation: GraphSignalDataset | None
    test: GraphSignalDataset


def _hold_out(dataset: Any, share: float) -> tuple[Any, Any]:
    """Split off the last ``share`` of each class. In 20NEWS these are its latest posts."""
    labels = dataset.labels
    lateness = torch.empty(len(labels))
    for label in labels.unique():
        members = labels == label
        lateness[members] = torch.linspace(0, 1, int(members.sum()))
    order, kept = lateness.argsort(stable=True), len(labels) - round(share * len(labels))
    return dataset[order[:kept].sort().values], dataset[order[kept:].sort().values]


def _digits() -> tuple[Any, Any]:
    from sklearn.datasets import load_digits

    images, labels = load_digits(return_X_y=True)
    return _hold_out(GraphSignalDataset(pixel_graph(8), images / 16, labels), 0.2)


def _read_vectors(path: Path | None) -> Any:
    from gensim.models import KeyedVectors

    if path is None:
        raise ValueError("This recipe needs --vectors, a file in word2vec's format.")
    try:
        return KeyedVectors.load_word2vec_format(str(path), binary=".bin" in path.suffixes)
    except (ValueError, EOFError) as error:
        raise ValueError(
            f"'{path}' is not in word2vec's format ({error}). It starts with a line of two counts, "
            "and is read as binary if its name has '.bin'."
        ) from error


def _random_graph(like: Data, seed: int) -> Data:
    """About as many edges as ``like`` has, between nodes drawn uniformly."""
    generator = torch.Generator().manual_seed(seed)
    pairs = torch.randint(like.num_nodes, (2, like.num_edges // 2), generator=generator)
    edge_index = to_undirected(remove_self_loops(pairs)[0], num_nodes=like.num_nodes)
    return Data(edge_index=edge_index, num_nodes=like.num_nodes)


def load_splits(
    recipe: Recipe, root: Path, seed: int, validate: bool, vectors: Path | None
) -> Splits:
    settings = dict(recipe.data_settings)
    if settings.get("embedding") == "file":
        settings["embedding"] = _read_vectors(vectors)
    if recipe.data == "digits":
        train, test = _digits()
    else:
        dataset = MNISTGrid if recipe.data == "mnist" else News20Graph
        train, test = (dataset(root, train=is_train, **settings) for is_train in (True, False))
    validation = None
    if recipe.data == "mnist":  # The paper always keeps 5,000 of the 60,000 apart.
        train, validation = _hold_out(train, 1 / 12)
    elif validate:
        train, validation = _hold_out(train, 0.2)
    graph = _random_graph(train.graph, seed) if recipe.random_graph else train.graph
    return Splits(graph, train, validation, test)


def augment(x: Tensor, recipe: Recipe) -> Tensor:
    """Randomly perturb a batch of training signals."""
    if recipe.input_dropout:
        # Most values are 0, and drawing for them would take longer than a step.
        places = x.view(-1).nonzero().view(-1)
        x = torch.zeros_like(x).put_(places, F.dropout(x.take(places), recipe.input_dropout))
    if recipe.distortion:
        side = math.isqrt(x.size(1))
        images = x.view(-1, 1, side, side)
        # Shifts are in half-widths of the image, so the last column's range is larger.
        ranges = recipe.distortion * torch.tensor([1, 1, 1.5])
        maps = torch.eye(2, 3) + ranges * (2 * torch.rand(len(x), 2, 3) - 1)
        grid = F.affine_grid(maps.to(x), list(images.shape), align_corners=False)
        x = F.grid_sample(images, grid, align_corners=False).view(x.shape)
    return x
