import networkx as nx
import numpy as np
import pytest
from scipy.sparse import csr_array

from attnlake.compute.spectral import graph, pictures, spectra, springs
from attnlake.compute.spectral.pictures import Layout

BLOCKS = np.repeat([1, 2, 3, 4], [12, 25, 15, 18])


@pytest.fixture
def weights():
    noise = np.random.default_rng(0).random((70, 70))
    attention = np.tril(noise * np.where(BLOCKS[:, None] == BLOCKS, 1, 0.03))
    return graph.symmetrize((attention / attention.sum(axis=1, keepdims=True)).astype(np.float32))


@pytest.fixture
def signal():
    return np.random.default_rng(1).normal(size=(70, 9)).astype(np.float32)


def test_planted_blocks_are_recovered_as_clusters(weights):
    assert pictures.clusters(weights).tolist() == BLOCKS.tolist()
    order = np.random.default_rng(2).permutation(70)
    assert len(set(zip(pictures.clusters(weights[np.ix_(order, order)]), BLOCKS[order], strict=True))) == 4


def test_node_energies_sum_to_hfer(weights, signal):
    hfer = graph.high_frequency_ratio(spectra.modal_spectrum(weights, signal)[1])
    assert pictures.high_frequency_shares(weights, signal).sum() == pytest.approx(hfer, abs=1e-5)


@pytest.mark.parametrize(("n", "turns"), [(79, 2.25), (80, 2.75)])
def test_zero_iterations_give_the_spiral(n, turns):
    t = np.arange(n) / (n - 1)
    spiral = (0.15 + 0.85 * t) * np.exp(1j * (-np.pi / 2 + 2 * np.pi * turns * t))
    spiral = (spiral - spiral.mean()) / np.abs(spiral - spiral.mean()).max()
    np.testing.assert_allclose(
        pictures.positions(np.ones((n, n), np.float32), Layout(iterations=0)) @ [1, 1j], spiral, atol=1e-12
    )


@pytest.mark.parametrize("method", ["energy", "force"])
def test_a_layout_is_networkx_from_the_spiral_on_all_edges_but_self_loops(weights, method):
    network, start = (
        nx.from_numpy_array(weights - np.diag(weights.diagonal())),
        dict(enumerate(pictures.spiral(70))),
    )
    stock = np.array(
        list(nx.spring_layout(network, pos=start, iterations=5, seed=42, method=method).values())
    )
    found = pictures.positions(weights, Layout(method, iterations=5))
    np.testing.assert_allclose(found, stock / np.linalg.norm(stock, axis=1).max(), atol=1e-6)
    assert not np.allclose(
        found, pictures.positions(weights, Layout(method, iterations=5, jitter=0.1)), atol=1e-2
    )


def test_colours_do_not_depend_on_signs_and_flat_channels_are_grey(signal):
    colours = pictures.colours(signal)
    np.testing.assert_allclose(colours, pictures.colours(-signal), atol=1e-9)
    assert (colours.min(axis=0).tolist(), colours.max(axis=0).tolist()) == ([0] * 3, [1] * 3)
    np.testing.assert_allclose(
        pictures.colours(np.array([[1.0], [3.0], [2.0]])).T, [[0, 1, 0.5], [0.5] * 3, [0.5] * 3]
    )


@pytest.mark.parametrize("is_connected", [True, False])
def test_the_energy_method_takes_the_steps_that_networkx_does_in_float64(weights, is_connected):
    edges = np.where(is_connected | (BLOCKS[:, None] == BLOCKS), weights, 0).astype(float)
    start, sparse = pictures.spiral(70), csr_array(edges - np.diag(edges.diagonal()))
    stock = nx.drawing.layout._energy_fruchterman_reingold(sparse, 70, 70**-0.5, start, [], 15, 1e-4, 2, 1.0)
    np.testing.assert_allclose(springs.relax(edges, start, 15), stock, atol=1e-8)
