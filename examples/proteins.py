"""Classifies PROTEINS, one graph a sample, with the stock DataLoader.

The layer is FastChebConv, or with --layer gine a stock spatial layer that reads edge features.
"""

import argparse

import torch
import torch.nn.functional as F
from torch_geometric.datasets import TUDataset
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GINEConv, global_add_pool, global_mean_pool

from pyg_cheb_coarsen import FastChebConv, GraclusCoarsen, PermutedMaxPool, drop_fake


class Net(torch.nn.Module):
    def __init__(self, layer, in_channels, num_classes, width=64):
        super().__init__()
        self.convs = torch.nn.ModuleList(
            FastChebConv(size, width, K=3)
            if layer == "cheb"
            else GINEConv(torch.nn.Linear(size, width), edge_dim=2 * in_channels)
            for size in (in_channels, width)
        )
        self.pool = PermutedMaxPool(2)
        self.head = torch.nn.Linear(2 * width, num_classes)

    def forward(self, g):
        x = g.x
        for conv in self.convs:
            edges = g.edge_weight if isinstance(conv, FastChebConv) else g.edge_attr
            x, g = self.pool(conv(x, g.edge_index, edges).relu(), g)
        real = drop_fake(x, g)
        return self.head(torch.cat([global_mean_pool(*real), global_add_pool(*real) / 10], dim=1))


def prepare(data):
    """An edge's features are the kinds of its two ends. Pooling averages them."""
    data.edge_attr = torch.cat(tuple(data.x[data.edge_index]), dim=1)
    return GraclusCoarsen(levels=2)(data)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--root", default="data", help="holds PROTEINS_full, or gets it")
parser.add_argument("--layer", choices=("cheb", "gine"), default="cheb")
parser.add_argument("--epochs", type=int, default=30)
options = parser.parse_args()


class CoarsenedTU(TUDataset):
    """PyG would serve graphs that an earlier script processed, so these get their own folder."""

    @property
    def processed_dir(self):
        return f"{super().processed_dir}_graclus"


torch.manual_seed(0)
dataset = CoarsenedTU(options.root, "PROTEINS_full", pre_transform=prepare).shuffle()
train, test = dataset[:0.8], dataset[0.8:]
model = Net(options.layer, dataset.num_features, dataset.num_classes)
optimizer = torch.optim.Adam(model.parameters(), lr=0.003)

for _ in range(options.epochs):
    for batch in DataLoader(train, batch_size=64, shuffle=True):
        optimizer.zero_grad()
        F.cross_entropy(model(batch), batch.y).backward()
        optimizer.step()

(batch,) = DataLoader(test, batch_size=len(test))
print(f"Test accuracy: {(model(batch).argmax(1) == batch.y).float().mean():.4f}")
