import numpy as np
import pytest
import scipy.sparse
import torch
import torch_geometric.transforms as T
from helpers import dense_adjacency, path
from torch.utils.data import DistributedSampler, Subset
from torch_geometric.loader import DataLoader
from torch_geometric.nn import ChebConv

from pyg_cheb_coarsen import (
    ChebNet,
    GraclusCoarsen,
    GraphSignalDataset,
    SignalLoader,
    gaussian_knn_graph,
)

X = np.random.default_rng(0).random((10, 5))
TRANSFORMS = [
    GraclusCoarsen(2),
    T.Compose([T.Constant(), T.AddSelfLoops(), GraclusCoarsen(1, seed=1)]),
]


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("count", [30, 1100])  # The larger is searched in two parts.
def test_knn_graph_equals_its_formula(metric, count):
    points = torch.randn(count, 4, dtype=torch.double)
    unit = points / points.norm(dim=1, keepdim=True)
    distances = torch.cdist(points, points) if metric == "euclidean" else 1 - unit @ unit.T
    nearest, neighbors = distances.fill_diagonal_(torch.inf).topk(3, largest=False)
    weights = torch.exp(-((nearest / nearest[:, -1].mean()) ** 2))
    expected = torch.zeros_like(distances).scatter(1, neighbors, weights)
    graph = gaussian_knn_graph(points, 3, metric)
    torch.testing.assert_close(dense_adjacency(graph).float(), expected.maximum(expected.T).float())


def test_knn_graph_of_awkward_points():
    graph = gaussian_knn_graph(np.ones((4, 2)), 2)
    assert not graph.has_self_loops()
    assert graph.edge_weight.unique().tolist() == [1]
    with pytest.raises(ValueError, match="at least 5 points"):
        gaussian_knn_graph(np.ones((4, 2)), 4)
    with pytest.raises(ValueError, match="NaN"):
        gaussian_knn_graph(np.full((4, 2), np.nan), 2)


def test_approximate_knn_graph_is_nearly_exact():
    pytest.importorskip("pynndescent")
    points = torch.randn(400, 5)
    exact, near = (dense_adjacency(gaussian_knn_graph(points, 6, approximate=a)) for a in (0, 1))
    assert (exact - near).abs().sum() < 0.02 * exact.sum()


@pytest.mark.parametrize("convert", [np.asarray, torch.FloatTensor, scipy.sparse.coo_matrix])
def test_items_and_the_dataset_interface(convert):
    dataset = GraphSignalDataset(path(5), convert(X), np.arange(10, dtype=np.int32) % 3)
    item = dataset[4]
    torch.testing.assert_close(item.x, torch.FloatTensor(X[4, :, None]))
    torch.testing.assert_close(item.y, torch.tensor([1]))
    assert item.edge_index is dataset.graph.edge_index
    item.x.zero_()
    assert dataset[4].x.any()
    assert (len(dataset), dataset.num_classes, dataset.num_features) == (10, 3, 1)
    shuffled, order = dataset.shuffle(return_perm=True)
    batch = next(iter(SignalLoader(shuffled[2:], 3)))
    torch.testing.assert_close(batch.x[..., 0], torch.FloatTensor(X)[order[2:5]])
    assert torch.equal(batch.y, order[2:5] % 3)
    assert next(iter(DataLoader(dataset, 4))).x.shape == (20, 1)


@pytest.mark.parametrize("when", ["transform", "pre_transform"])
@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(
    "y", [None, torch.arange(10), torch.rand(10, 3), torch.arange(50).view(10, 5)]
)
def test_a_transformed_item_is_the_transform_of_the_plain_one(when, transform, convert, y):
    plain = GraphSignalDataset(path(5), convert(X), y)
    dataset = GraphSignalDataset(path(5), convert(X), y, **{when: transform})
    expected = [transform(item) for item in plain]
    torch.testing.assert_close([d.to_dict() for d in dataset], [d.to_dict() for d in expected])
    for size in (5, 10):  # Once there are as many signals as nodes.
        batch = next(iter(SignalLoader(dataset, size)))
        assert torch.equal(batch.x, torch.stack([item.x for item in expected[:size]]))
        assert torch.equal(batch.edge_index, expected[0].edge_index)
        if y is not None:
            assert torch.equal(
                batch.y, torch.stack([item.y for item in expected[:size]]).squeeze(1)
            )
    model = ChebNet(dataset.graph, dataset.num_features, 2, pool_sizes=(4,))
    assert model(batch.x).shape == (10, 2)


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_loader_workers(context):
    dataset = GraphSignalDataset(path(5), X, torch.arange(10), transform=GraclusCoarsen(2))
    for loader in (SignalLoader, DataLoader):
        expected = [batch.to_dict() for batch in loader(dataset, 4)]
        batches = loader(dataset, 4, num_workers=1, multiprocessing_context=context, timeout=300)
        torch.testing.assert_close([batch.to_dict() for batch in batches], expected)


def test_samplers_subsets_and_lists():
    dataset = GraphSignalDataset(path(5), X, torch.arange(10))

    def labels(source, **options):
        return torch.cat([batch.y for batch in SignalLoader(source, 3, **options)]).tolist()

    shares = [labels(dataset, sampler=DistributedSampler(dataset, 2, rank)) for rank in (0, 1)]
    assert sorted(shares[0] + shares[1]) == list(range(10))
    assert labels(Subset(dataset[2:], [3, 0])) == labels([dataset[5], dataset[2]]) == [5, 2]
    assert labels(dataset, shuffle=True) != labels(dataset)


def test_a_graph_from_scipy_feeds_the_stock_layer():
    graph = path(5)
    graph.edge_weight = torch.rand(8, dtype=torch.double)
    dataset = GraphSignalDataset(graph, X, pre_transform=T.LaplacianLambdaMax("sym"))
    (batch,) = SignalLoader(dataset, 10)
    assert batch.lambda_max == pytest.approx(2, rel=1e-3)
    assert ChebConv(1, 2, K=3)(batch.x, batch.edge_index, batch.edge_weight).dtype == torch.float


def test_bad_input():
    def shift(data):
        data.edge_index += 1
        return data

    def reweigh(data):
        data.edge_weight = torch.rand(data.num_edges)
        return data

    for call, message in (
        (lambda: GraphSignalDataset(path(5), X, pre_transform=shift), "in place"),
        (lambda: GraphSignalDataset(path(4), X), "5 values a signal.*4 nodes"),
        (lambda: GraphSignalDataset(path(5), X, [1, 2]), "for 10 signals"),
        (lambda: GraphSignalDataset(path(5), X * np.nan), "NaN"),
        (lambda: GraphSignalDataset(path(5), X, ["a"] * 10), "must hold numbers"),
        (
            lambda: GraphSignalDataset(path(5), X, pre_transform=reweigh),
            "'edge_weight'.*'transform'",
        ),
        (
            lambda: list(SignalLoader(GraphSignalDataset(path(5), X, None, reweigh), 2)),
            "DataLoader",
        ),
    ):
        with pytest.raises((ValueError, TypeError), match=message):
            call()
