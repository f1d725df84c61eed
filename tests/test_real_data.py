"""The paper's figures, on the real files."""

import json

import pytest
import scipy.sparse
import torch
from torch_geometric.data import Data
from torch_geometric.utils import from_scipy_sparse_matrix

from pyg_cheb_coarsen import GraclusCoarsen, MNISTGrid, News20Graph
from pyg_cheb_coarsen.experiments.command import main


def accuracy(recipe, workspace):
    out = workspace / "runs" / recipe
    main(["train", recipe, "--root", str(workspace / "data/news20"), "--out", str(out)])
    return round(100 * json.loads((out / "metrics.json").read_text())["test_accuracy"], 2)


@pytest.mark.parametrize(("words", "sizes"), [(10_000, [10_168, 7_071]), (1000, [9_924, 6_695])])
def test_news20_sizes(real_workspace, words, sizes):
    root = real_workspace / "data/news20"
    assert [len(News20Graph(root, train, words)) for train in (True, False)] == sizes
    assert 0 < max(file.stat().st_size for file in root.glob("processed/*.pt")) < 50e6


def test_news20_accuracies(real_workspace):
    assert accuracy("news20-bayes", real_workspace) == 68.51
    assert accuracy("news20-svm", real_workspace) == 65.90
    assert accuracy("news20", real_workspace) >= 69


def test_mnist(real_workspace):
    train, test = (MNISTGrid(real_workspace / "data/mnist", train) for train in (True, False))
    assert (len(train), len(test), test.labels[:4].tolist()) == (60_000, 10_000, [7, 2, 1, 0])
    assert train.graph.num_edges / 2 == pytest.approx(3198, abs=8)


@pytest.mark.parametrize(("name", "padded"), [("face", 640), ("cora", 5312), ("pubmed", 109_136)])
def test_padding_of_real_graphs(real_data, name, padded):
    matrix = scipy.sparse.load_npz(real_data / f"graphs/{name}.npz")
    edge_index, weight = from_scipy_sparse_matrix(matrix)
    graph = Data(edge_index=edge_index, edge_weight=weight, num_nodes=matrix.shape[0])
    assert GraclusCoarsen(4)(graph).num_nodes == padded
    compact = GraclusCoarsen(4, compact=True)(graph)
    assert torch.equal(
        compact.perm.sort().values[-graph.num_nodes :], torch.arange(graph.num_nodes)
    )
    assert compact.num_nodes - graph.num_nodes < 16
