import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import block_diag

import tiny
from attnlake.compute import gpu, solving
from attnlake.compute.spectral import baselines, graph, lapack, spectra


def weights_of(network):
    return nx.to_numpy_array(network, dtype=np.float32)


def on_cpu(weights, signal):
    return *spectra.modal_spectrum(weights, signal), spectra.low_spectrum(weights)


def in_torch(weights, signal):
    return *gpu.modal_spectrum(graph.laplacian(weights), signal, "cpu"), spectra.low_spectrum(weights)


def as_chosen(weights, signal):
    others = (weights[::-1, ::-1], signal), (weights[:1, :1], signal[:1])
    return solving.solve([*others, (weights, signal), *others], "cpu")[2]


def known(name, n):
    """A graph, its Laplacian's spectrum, and its normalized Laplacian's."""
    half, k = n // 2, np.arange(n)
    return {
        "complete": (weights_of(nx.complete_graph(n)), [0] + [n] * (n - 1), [0] + [n / (n - 1)] * (n - 1)),
        "path": (
            weights_of(nx.path_graph(n)),
            2 - 2 * np.cos(np.pi * k / n),
            1 - np.cos(np.pi * k / (n - 1)),
        ),
        "star": (weights_of(nx.star_graph(n - 1)), [0] + [1] * (n - 2) + [n], [0] + [1] * (n - 2) + [2]),
        "disconnected": (
            block_diag(*[np.ones((half, half), np.float32)] * 2),
            [0, 0] + [half] * (n - 2),
            [0, 0] + [1] * (n - 2),
        ),
        "identity": (np.eye(n, dtype=np.float32), [0] * n, [0] * n),
        "empty": (np.zeros((n, n), np.float32), [0] * n, [0] * n),
        "uniform": (np.full((n, n), 1 / n, np.float32), [0] + [1] * (n - 1), [0] + [1] * (n - 1)),
    }[name]


@pytest.mark.parametrize("solve", [on_cpu, in_torch, as_chosen])
@pytest.mark.parametrize("n", [2, 8, pytest.param(300, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ["complete", "path", "star", "disconnected", "identity", "empty", "uniform"])
def test_known_spectra(name, n, solve):
    weights, combinatorial, normalized = known(name, n)
    values, energies, low = solve(weights, np.ones((n, 3), np.float32))
    np.testing.assert_allclose(values, combinatorial, atol=1e-5 * max(1, *combinatorial))
    np.testing.assert_allclose(low, normalized[:11], atol=1e-5)
    assert energies[np.array(combinatorial) < 1e-9].sum() == pytest.approx(3 * n, rel=1e-4)


def random_layer(seed, n, width, sharpness):
    rng = np.random.default_rng(seed)
    attention = np.tril(np.exp(sharpness * rng.normal(size=(n, n))))
    return (attention / attention.sum(axis=1, keepdims=True)).astype(np.float32), rng.normal(
        size=(n, width)
    ).astype(np.float32)


LAYERS = st.builds(
    random_layer,
    st.integers(0, 999),
    st.integers(2, 60) | st.integers(340, 420),
    st.integers(1, 70),
    st.floats(0.5, 4),
)


@given(LAYERS)
@pytest.mark.slow
def test_the_identities_of_the_method_hold(layer):
    weights, signal = graph.symmetrize(layer[0]), layer[1]
    values, energies, low = on_cpu(weights, signal)
    differences = np.square(signal[:, None] - signal[None]).sum(axis=-1)
    assert energies.sum() == pytest.approx(np.square(signal).sum(), rel=1e-4)
    assert values @ energies == pytest.approx(
        np.trace(signal.T @ graph.laplacian(weights) @ signal), rel=1e-3, abs=1e-4
    )
    assert values @ energies == pytest.approx((weights * differences).sum() / 2, rel=1e-3, abs=1e-4)
    assert (values[0], low[0]) == pytest.approx((0, 0), abs=1e-5)
    assert baselines.positional_energies(signal).sum() == pytest.approx(energies.sum(), rel=1e-4)
    assert baselines.singular_energy_shares(signal)[0] == pytest.approx(
        np.linalg.norm(signal, 2) ** 2 / energies.sum(), rel=1e-4
    )


@given(LAYERS, st.sampled_from([on_cpu, in_torch, as_chosen]))
@pytest.mark.slow
def test_the_quick_ways_agree_with_dense_float64(layer, solve):
    weights, slow = graph.symmetrize(layer[0]), tiny.slow_diagnostics(*layer)
    _, energies, low = solve(weights, layer[1])
    scale = weights.sum(axis=1, dtype=float) ** -0.5
    normalized = 1 - np.linalg.eigvalsh(weights * np.outer(scale, scale))[::-1]
    assert -1e-9 < normalized[0] <= normalized[-1] <= 2
    np.testing.assert_allclose(low, normalized[:11], atol=2e-5)
    assert graph.high_frequency_ratio(energies) == pytest.approx(slow["hfer"], abs=1e-4)
    assert graph.effective_support(energies) == pytest.approx(slow["effective_support"], rel=5e-3)


def test_lanczos_does_not_miss_repeated_eigenvalues():
    """A ring's eigenvalues come in pairs, of which Lanczos may see one."""
    distance = np.abs(np.subtract.outer(*[np.arange(400)] * 2))
    ring = np.exp(-np.minimum(distance, 400 - distance) / 30).astype(np.float32)
    exact = np.sort(1 - np.fft.fft(ring[0]).real / ring[0].sum())
    np.testing.assert_allclose(spectra.low_spectrum(ring), exact[:11], atol=1e-5)
    values, vectors = np.linalg.eigh(graph.normalized_adjacency(ring))
    for found, complete in ((vectors.T[-3:], True), (vectors.T[[-1, -2, -4]], False)):
        assert spectra._nothing_missed(graph.normalized_adjacency(ring), found, values[-4] + 1e-5) == complete


def test_a_hub_does_not_blur_the_other_modes():
    """Without BOS the first node takes most of every row, and its degree dwarfs the gaps between the rest."""
    attention, signal = random_layer(0, 700, 2, 0.5)
    attention *= 0.02
    attention[:, 0] += 0.98
    weights = graph.symmetrize(attention)
    ours, exact = (
        solve(weights, signal)[1] for solve in (spectra.modal_spectrum, spectra.dense_modal_spectrum)
    )
    assert graph.high_frequency_ratio(ours) == pytest.approx(graph.high_frequency_ratio(exact), abs=1e-4)
    assert graph.effective_support(ours) == pytest.approx(graph.effective_support(exact), rel=1e-3)


def test_a_float32_solver_that_fails_falls_back_to_float64(monkeypatch):
    attention, signal = random_layer(0, 30, 5, 2)

    def fail(*_, **__):
        raise np.linalg.LinAlgError

    monkeypatch.setattr(lapack, "tridiagonal_eigh", fail)
    energies = spectra.modal_spectrum(graph.symmetrize(attention), signal)[1]
    assert graph.high_frequency_ratio(energies) == pytest.approx(
        tiny.slow_diagnostics(attention, signal)["hfer"], abs=1e-6
    )


def test_a_stack_that_fails_to_converge_is_solved_a_graph_at_a_time(monkeypatch):
    attention, signal = random_layer(0, 30, 5, 2)

    def fail(*_):
        raise np.linalg.LinAlgError

    monkeypatch.setattr(solving.stacks, "solve", fail)
    [found] = solving.solve([(attention, signal)], "cpu")
    assert found.low[1] == pytest.approx(tiny.slow_diagnostics(attention, signal)["fiedler"], abs=1e-5)


def test_a_small_graph_gives_the_same_bits_whatever_shares_its_stack():
    signals = [random_layer(seed, 12, 40, 2) for seed in range(5)]
    np.testing.assert_equal(solving.solve(signals, "cpu")[3], solving.solve(signals[3:4], "cpu")[0])


def test_a_signal_with_no_energy_has_no_ratio_rather_than_nan():
    assert graph.high_frequency_ratio(np.zeros(4)) is graph.effective_support(np.zeros(4)) is None


@pytest.fixture(params=["missing", "64-bit"])
def without_pointers(request, monkeypatch):
    """SciPy as it would be if it exported no LAPACK pointers, or ones that take 64-bit integers."""
    if request.param == "missing":
        monkeypatch.setattr(lapack.cython_lapack, "__pyx_capi__", {})
    else:
        name = lapack._capsule_name
        monkeypatch.setattr(
            lapack, "_capsule_name", lambda capsule: name(capsule).replace(b"int *", b"int64_t *")
        )
    monkeypatch.setattr(lapack, "_call", None)
    lapack._routine.cache_clear()
    yield
    lapack._routine.cache_clear()


@pytest.mark.usefixtures("without_pointers")
@pytest.mark.parametrize(("n", "width"), [(2, 5), (40, 5), (40, 50), (300, 5)])
def test_scipys_public_routines_stand_in_for_pointers_that_do_not_fit(n, width):
    attention, signal = random_layer(0, n, width, 2)
    _, energies, low = on_cpu(graph.symmetrize(attention), signal)
    found = (low[1], graph.high_frequency_ratio(energies), graph.effective_support(energies))
    assert found == pytest.approx(tuple(tiny.slow_diagnostics(attention, signal).values()), rel=1e-4)
    assert [lapack.is_positive_definite(sign * np.eye(3, dtype=np.float32)) for sign in (1, -1)] == [
        True,
        False,
    ]


def test_the_pinned_scipy_has_every_pointer():
    assert all(map(lapack._routine, ["ssytrd", "sormtr", "sstedc", "dstedc", "spotrf"]))
