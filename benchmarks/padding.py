"""What `compact` changes, on the graphs saved as SciPy .npz files in ROOT/graphs."""

import scipy.sparse
from torch_geometric.data import Data
from torch_geometric.utils import from_scipy_sparse_matrix, remove_self_loops

from pyg_cheb_coarsen import GraclusCoarsen, coarse_graph

from .measure import print_header, print_row


def padding(options):
    print_header("Graph", "Nodes", "Padded", "Weight inside", "Padded, compact", "Weight inside")
    for path in sorted(options.root.glob("graphs/*.npz")):
        matrix = scipy.sparse.load_npz(path)
        edge_index, weight = remove_self_loops(*from_scipy_sparse_matrix(matrix))
        graph = Data(edge_index=edge_index, edge_weight=weight, num_nodes=matrix.shape[0])
        cells = []
        for compact in (False, True):
            coarsened = GraclusCoarsen(4, compact=compact)(graph)
            inside = 1 - coarse_graph(coarsened, 4).edge_weight.sum() / weight.sum()
            cells += [f"{coarsened.num_nodes:,}", f"{inside:.0%}"]
        print_row(path.stem, f"{graph.num_nodes:,}", *cells)
