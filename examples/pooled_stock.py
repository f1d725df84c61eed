"""Two layers with pooling, from stock ChebConv, on scikit-learn's digits. Needs no download."""

import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch_geometric.nn import ChebConv

from pyg_cheb_coarsen import (
    GraclusCoarsen,
    GraphSignalDataset,
    PermutedMaxPool,
    SignalLoader,
    gaussian_knn_graph,
)


class Net(torch.nn.Module):
    def __init__(self, num_nodes, num_classes):
        super().__init__()
        self.conv1, self.conv2 = ChebConv(1, 16, K=5), ChebConv(16, 32, K=5)
        self.pool = PermutedMaxPool(2)
        self.head = torch.nn.Linear(num_nodes // 4 * 32, num_classes)

    def forward(self, g):
        x, g = self.pool(self.conv1(g.x, g.edge_index, g.edge_weight).relu(), g)
        x, g = self.pool(self.conv2(x, g.edge_index, g.edge_weight).relu(), g)
        return self.head(x.flatten(1))


torch.manual_seed(0)
images, labels = load_digits(return_X_y=True)
pixels = gaussian_knn_graph(torch.cartesian_prod(torch.arange(8), torch.arange(8)), k=8)
dataset = GraphSignalDataset(pixels, images / 16, labels, pre_transform=GraclusCoarsen(2)).shuffle()
train, test = dataset[:0.8], dataset[0.8:]
model = Net(dataset.graph.num_nodes, dataset.num_classes)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

for _ in range(10):
    for batch in SignalLoader(train, batch_size=50, shuffle=True):
        optimizer.zero_grad()
        F.cross_entropy(model(batch), batch.y).backward()
        optimizer.step()

(batch,) = SignalLoader(test, batch_size=len(test))
print(f"Test accuracy: {(model(batch).argmax(1) == batch.y).float().mean():.4f}")
