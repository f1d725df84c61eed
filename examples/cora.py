"""Labels the nodes of Cora's public split, with a Chebyshev U-Net or with graph wavelets."""

import argparse

import torch
import torch.nn.functional as F
from torch_geometric.datasets import Planetoid
from torch_geometric.transforms import NormalizeFeatures

from pyg_cheb_coarsen import (
    FastChebConv,
    GraclusCoarsen,
    PermutedAvgPool,
    PermutedUnpool,
    WaveletConv,
)


class UNet(torch.nn.Module):
    def __init__(self, g, num_classes, width=32):
        super().__init__()
        self.down = FastChebConv(g.num_features, width, K=2)
        self.middle = FastChebConv(width, width, K=2)
        self.up = FastChebConv(width, num_classes, K=2)
        self.pool, self.unpool = PermutedAvgPool(4), PermutedUnpool(4)

    def forward(self, x, g):
        skip = F.dropout(self.down(x, g.edge_index).relu(), 0.5, self.training)
        x, coarse = self.pool(skip, g)
        x = self.middle(x, coarse.edge_index, coarse.edge_weight).relu()
        return self.up(F.dropout(self.unpool(x, g) + skip, 0.5, self.training), g.edge_index)


class WaveletNet(torch.nn.Module):
    """The two layers of Xu et al. (2019), who report 81.6%."""

    def __init__(self, g, num_classes, width=16):
        super().__init__()
        settings = {"scale": options.scale, "inverse_scale": options.inverse_scale, "bias": False}
        self.first = WaveletConv(g.num_features, width, g, **settings)
        self.second = WaveletConv(width, num_classes, g, **settings)

    def forward(self, x, g):
        return self.second(F.dropout(self.first(x).relu(), 0.5, self.training))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--root", default="data", help="holds Cora, or gets it")
parser.add_argument("--model", choices=("unet", "wavelet"), default="unet")
parser.add_argument("--scale", type=float, default=2.0, help="of the wavelets")
parser.add_argument("--inverse-scale", type=float, default=0.0, help="--scale for an exact inverse")
parser.add_argument("--epochs", type=int, default=200)
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()

torch.manual_seed(options.seed)
dataset = Planetoid(options.root, "Cora", transform=NormalizeFeatures())
if options.model == "unet":  # The masks are False at fake nodes, so those count nowhere below.
    graph = GraclusCoarsen(levels=2)(dataset[0])
    model = UNet(graph, dataset.num_classes)
else:
    graph = dataset[0]
    model = WaveletNet(graph, dataset.num_classes)
groups = [  # Decay would pull the wavelets' gains, which start at 1, towards 0.
    {"params": parameter, "weight_decay": 0 if "theta" in name else 5e-4}
    for name, parameter in model.named_parameters()
]
optimizer = torch.optim.Adam(groups, lr=0.01)
words = graph.x.nonzero(as_tuple=True)

best_validation, best_correct = -1, None
for _ in range(options.epochs):
    x = torch.zeros_like(graph.x).index_put_(words, F.dropout(graph.x[words], 0.5))
    optimizer.zero_grad()
    F.cross_entropy(model.train()(x, graph)[graph.train_mask], graph.y[graph.train_mask]).backward()
    optimizer.step()
    with torch.no_grad():
        correct = (model.eval()(graph.x, graph).argmax(1) == graph.y).float()
    if correct[graph.val_mask].mean() > best_validation:
        best_validation, best_correct = correct[graph.val_mask].mean(), correct

print(f"Validation accuracy: {best_validation:.4f}")
print(f"Test accuracy: {best_correct[graph.test_mask].mean():.4f}")
