"""The models that recipes name."""

from typing import Any

import scipy.sparse
import torch
from torch import Tensor
from torch.nn import Conv2d, Dropout, Flatten, Linear, MaxPool2d, ReLU, Sequential

from ..datasets import GraphSignalDataset, SignalLoader
from ..nn import ChebNet
from .data import Splits
from .recipes import Recipe


class _MnistCNN(torch.nn.Module):
    """C32-P4-C64-P4-FC512: 5x5 filters stand for K=25, and 2x2 pools for pools of 4."""

    def __init__(self) -> None:
        super().__init__()
        self.convs = Sequential(
            *(Conv2d(1, 32, 5, padding=2), MaxPool2d(2), ReLU()),
            *(Conv2d(32, 64, 5, padding=2), MaxPool2d(2), ReLU()),
        ).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.lins = Sequential(
            Flatten(), Linear(7 * 7 * 64, 512), ReLU(), Dropout(0.5), Linear(512, 10)
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.lins(self.convs(x.view(-1, 1, 28, 28)))


def build_network(recipe: Recipe, splits: Splits) -> Any:
    """A module with its filters in ``convs`` and its dense layers in ``lins``."""
    model: Any
    if recipe.model == "cnn":
        model = _MnistCNN()
    else:
        model = ChebNet(splits.graph, 1, splits.train.num_classes, **recipe.model_settings)
    if recipe.paper_init:
        for name, parameter in model.named_parameters():
            if name.endswith("bias"):
                torch.nn.init.constant_(parameter, 0.1)
            else:
                torch.nn.init.trunc_normal_(parameter, std=0.1, a=-0.2, b=0.2)
    if recipe.first_filters:
        coefficients = torch.tensor(recipe.first_filters).T
        for lin, values in zip(model.convs[0].lins, coefficients, strict=True):
            lin.weight.data[:, 0] = values
    return model


def score_classical(recipe: Recipe, train: GraphSignalDataset, scored: GraphSignalDataset) -> float:
    """The accuracy of one of the paper's scikit-learn baselines."""
    from sklearn.naive_bayes import MultinomialNB
    from sklearn.svm import LinearSVC

    def arrays(dataset: Any) -> tuple[Any, Any]:
        rows = [
            scipy.sparse.csr_matrix(b.x.flatten(1).numpy()) for b in SignalLoader(dataset, 1000)
        ]
        return scipy.sparse.vstack(rows), dataset.labels.numpy()

    model = LinearSVC(random_state=0) if recipe.model == "svm" else MultinomialNB(alpha=0.01)
    return float(model.fit(*arrays(train)).score(*arrays(scored)))
