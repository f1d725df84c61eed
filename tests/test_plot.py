import io

import numpy as np
import pytest
import torch
from helpers import dense_laplacian, path
from matplotlib.figure import Figure

from pyg_cheb_coarsen import FastChebConv, FourierConv, GraclusCoarsen, PolynomialConv, plot
from pyg_cheb_coarsen.datasets.mnist import pixel_graph


@pytest.fixture
def ax():
    return Figure().subplots()


def test_clusters_share_a_colour(ax):
    graph = GraclusCoarsen(2)(pixel_graph(5))
    dots = plot.clusters(graph, 2, ax).collections[-1]
    np.testing.assert_array_equal(dots.get_offsets(), graph.pos[graph.real_mask])
    clusters = (graph.real_mask.nonzero().view(-1) >> 2).tolist()
    assert len(set(zip(clusters, map(tuple, dots.get_facecolors()), strict=True))) == len(
        set(clusters)
    )
    with pytest.raises(ValueError, match="no 'pos'"):
        plot.clusters(GraclusCoarsen(1)(path(4)), 1, ax)


@pytest.mark.parametrize("kind", [FastChebConv, PolynomialConv, FourierConv])
def test_the_response_is_the_gain_on_each_eigenvector(ax, kind):
    graph = path(6)
    values, vectors = torch.linalg.eigh(dense_laplacian(graph).float())
    conv = kind(1, 2, graph if kind is FourierConv else 4).requires_grad_(False)
    out = conv(vectors.T[..., None], *([] if kind is FourierConv else [graph.edge_index]))
    drawn = np.interp(values, *plot.frequency_response(conv, ax).lines[1].get_data())
    np.testing.assert_allclose(drawn, (out[..., 1] * vectors.T).sum(1), atol=2e-3)


def test_the_reach_is_k_minus_one_hops(ax):
    pos = torch.arange(9.0).repeat(2, 1).T
    dots = plot.filter_reach(FastChebConv(1, 1, K=3), path(9), 4, ax, pos).collections[1]
    assert sorted(dots.get_offsets()[:, 0]) == [2, 3, 4, 5, 6]


def test_the_spectrum_leaves_out_fake_nodes(ax):
    lines = plot.spectrum(GraclusCoarsen(1)(path(3)), ax).lines
    np.testing.assert_allclose(
        np.concatenate([line.get_ydata() for line in lines]), [0, 1, 2, 0, 2], atol=1e-6
    )


def test_users_text_stays_text():
    name, conv, figure = r"_$\broken{$", FastChebConv(1, 1, K=2), Figure()
    axes = figure.subplots(4)
    plot.filter_reach(conv, path(3), 0, axes[0], names=[name] * 3)
    plot.filter_reach(conv, pixel_graph(3), 0, axes[1], names=[name] * 9)
    plot.frequency_response(conv, axes[2], labels=[name])
    plot.training_curves({"recipe": name, "history": [{"epoch": 1, "loss": 0.5}]}, axes[3])
    figure.savefig(io.BytesIO())  # It would fail on the name as a formula.
    assert (
        axes[0].get_yticklabels()[0].get_text() == axes[2].get_legend().texts[0].get_text() == name
    )
    assert axes[3].lines[0].get_xydata().tolist() == [[1, 0.5]]
