"""The paper's 20NEWS model, GC32 with K=5, from stock PyG and torch blocks.

Write FastChebConv for ChebConv, and only the speed changes.
"""

import argparse

import torch
import torch.nn.functional as F
from torch_geometric.nn import ChebConv

from pyg_cheb_coarsen import News20Graph, SignalLoader

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--root", default="data/news20")
parser.add_argument("--words", type=int, default=10_000)
parser.add_argument("--epochs", type=int, default=10)
options = parser.parse_args()

torch.manual_seed(0)
train, test = (News20Graph(options.root, is_train, options.words) for is_train in (True, False))
conv = ChebConv(1, 32, K=5)
head = torch.nn.Linear(train.graph.num_nodes * 32, train.num_classes)
optimizer = torch.optim.Adam([*conv.parameters(), *head.parameters()], lr=0.001)


def model(g):
    return head(conv(g.x, g.edge_index, g.edge_weight).relu().flatten(1))


for epoch in range(options.epochs):
    for g in SignalLoader(train, batch_size=100, shuffle=True):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(g), g.y)
        loss.backward()
        optimizer.step()
    print(f"Epoch {epoch + 1}: loss {loss.item():.3f}")

with torch.no_grad():
    correct = sum((model(g).argmax(1) == g.y).sum() for g in SignalLoader(test, batch_size=100))
print(f"Test accuracy: {correct / len(test):.4f}")
