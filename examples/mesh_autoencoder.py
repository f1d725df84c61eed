"""An autoencoder with skip connections that removes noise from deformations of one mesh.

Give your own mesh as two .npy files: vertices [N, 3] and triangles [T, 3]. The default is a
generated surface.
"""

import argparse

import numpy as np
import torch
import torch.nn.functional as F
import torch_geometric.transforms as T
from torch_geometric.data import Data

from pyg_cheb_coarsen import (
    FastChebConv,
    GraclusCoarsen,
    GraphSignalDataset,
    PermutedAvgPool,
    PermutedUnpool,
    SignalLoader,
    drop_fake,
)


class Autoencoder(torch.nn.Module):
    def __init__(self, widths=(16, 32)):
        super().__init__()
        outer, inner = widths
        self.down = torch.nn.ModuleList([FastChebConv(3, outer, 4), FastChebConv(outer, inner, 4)])
        self.middle = FastChebConv(inner, inner, 4)
        self.up = torch.nn.ModuleList([FastChebConv(inner, outer, 4), FastChebConv(outer, 3, 4)])
        self.pools = torch.nn.ModuleList([PermutedAvgPool(4), PermutedAvgPool(4)])
        self.unpool = PermutedUnpool(4)
        for lin in self.up[-1].lins:  # It starts from an output of 0, not from noise.
            torch.nn.init.zeros_(lin.weight)

    def forward(self, g):
        x, skips = g.x, []
        for conv, pool in zip(self.down, self.pools, strict=True):
            x = F.elu(conv(x, g.edge_index, g.edge_weight))
            skips.append((x, g))
            x, g = pool(x, g)
        x = self.middle(x, g.edge_index, g.edge_weight)
        for conv, (skip, g) in zip(self.up, reversed(skips), strict=True):
            x = conv(self.unpool(F.elu(x), g) + skip, g.edge_index, g.edge_weight)
        return x


def error(prediction, batch):
    return drop_fake(prediction - batch.y, batch)[0].square().mean()


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--mesh", nargs=2, metavar=("VERTICES", "TRIANGLES"))
parser.add_argument("--epochs", type=int, default=15)
options = parser.parse_args()

torch.manual_seed(0)
if options.mesh:
    vertices, triangles = (torch.from_numpy(np.load(path)) for path in options.mesh)
    mesh = Data(pos=vertices.float(), face=triangles.long().T)
else:
    mesh = T.Delaunay()(Data(pos=torch.rand(500, 2)))
    mesh.pos = F.pad(mesh.pos, (0, 1))
mesh = T.Compose([T.NormalizeScale(), T.FaceToEdge(remove_faces=False)])(mesh)

# Each deformation moves the vertices by a random smooth wave.
clean = torch.sin(mesh.pos @ (1.5 * torch.randn(600, 3, 3)) + 6.3 * torch.rand(600, 1, 3))
noisy = clean + 0.3 * torch.randn_like(clean)
dataset = GraphSignalDataset(mesh, noisy, clean, pre_transform=GraclusCoarsen(4, compact=True))
model = Autoencoder()
optimizer = torch.optim.Adam(model.parameters(), lr=0.003)

for _ in range(options.epochs):
    for batch in SignalLoader(dataset[:500], batch_size=10, shuffle=True):
        optimizer.zero_grad()
        error(model(batch), batch).backward()
        optimizer.step()

(batch,) = SignalLoader(dataset[500:], batch_size=100)
print(f"Share of the noise removed: {1 - error(model(batch), batch) / error(batch.x, batch):.4f}")
