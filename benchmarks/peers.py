"""What a user would run without this package's fast path."""

import torch
import torch.nn.functional as F
from torch_geometric.nn import ChebConv
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor


class _SymmetricProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx, matrix, x):
        ctx.matrix = matrix
        return matrix @ x

    @staticmethod
    def backward(ctx, grad):
        return None, ctx.matrix @ grad.contiguous()


class HandWrittenConv(ChebConv):
    """An expert's layer: a cached CSR Laplacian times ``[N, B * F]``, then one dense product."""

    cached = None

    def prepare(self, matrix):
        parts = matrix.crow_indices().int(), matrix.col_indices().int(), matrix.values()
        matrix = torch.sparse_csr_tensor(*parts, matrix.shape)
        return lambda x: _SymmetricProduct.apply(matrix, x)

    def forward(self, x, edge_index, edge_weight=None):
        nodes, channels = x.shape[-2:]
        if self.cached is None or self.cached[0] is not edge_index:
            index, values = self.__norm__(edge_index, nodes, edge_weight, "sym", dtype=x.dtype)
            kept = values != 0
            matrix = torch.sparse_coo_tensor(index[:, kept].flip(0), values[kept], (nodes, nodes))
            self.cached = edge_index, self.prepare(matrix.coalesce().to_sparse_csr())
        product = self.cached[1]
        basis = [x.transpose(0, -2).reshape(nodes, -1)]
        basis.append(product(basis[0]))
        for _ in self.lins[2:]:
            basis.append(2 * product(basis[-1]) - basis[-2])
        if channels == 1:  # This stack is contiguous, and the product takes it transposed.
            stacked = torch.stack(basis).flatten(1).T
        else:
            stacked = torch.cat([order.view(-1, channels) for order in basis], dim=1)
        out = F.linear(stacked, torch.cat([lin.weight for lin in self.lins], dim=1), self.bias)
        return out.view(nodes, *x.shape[:-2], -1).transpose(0, -2)


class TorchSparseConv(HandWrittenConv):
    def prepare(self, matrix):
        matrix = SparseTensor.from_torch_sparse_csr_tensor(matrix)
        return lambda x: _SymmetricProduct.apply(matrix, x)


PEERS = {"stock": ChebConv, "hand-written": HandWrittenConv}
if WITH_TORCH_SPARSE:
    PEERS["torch-sparse"] = TorchSparseConv


class PeerNet(torch.nn.Module):
    """A ``ChebNet`` rebuilt from a peer's layer and ``torch.nn``, with the same weights."""

    def __init__(self, model, layer):
        super().__init__()
        self.levels, self.pool_sizes, self.dropout = model.levels, model.pool_sizes, model.dropout
        self.convs = torch.nn.ModuleList(
            layer(conv.in_channels, conv.out_channels, len(conv.lins)) for conv in model.convs
        )
        self.lins = torch.nn.ModuleList(
            torch.nn.Linear(lin.in_features, lin.out_features) for lin in model.lins
        )
        self.load_state_dict(model.state_dict())

    def forward(self, x):
        for conv, level, size in zip(self.convs, self.levels, self.pool_sizes, strict=True):
            x = conv(x, level.edge_index, level.edge_weight).relu()
            if size:  # After the ReLU, a zero never beats a real node.
                x = x * level.real_mask[:, None]
                x = x.unflatten(1, (-1, size)).max(dim=2).values
        x = self.lins[0](x.flatten(1))
        for lin in self.lins[1:]:
            x = lin(F.dropout(x.relu(), self.dropout, self.training))
        return x
