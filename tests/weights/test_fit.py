import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, stats

from tests.weights.oracles import gaussians, transcripts
from vbcore import fit_weights

METHODS = ("em", "pilla_lindsay", "newton", "coordinate")


def assert_certified(fit, L, counts=None, tol=1e-3):
    counts = np.ones(L.shape[0]) if counts is None else counts
    z, total = L @ fit.weights, counts.sum()
    assert fit.converged
    assert fit.weights.min() >= 0
    assert fit.weights.sum() == pytest.approx(1)
    assert fit.log_likelihood == pytest.approx(counts @ np.log(z), rel=1e-12, abs=1e-9)
    gap = total * np.log((L.T @ (counts / z)).max() / total)
    assert fit.gap == pytest.approx(gap, abs=1e-13 * total + 1e-10)
    assert fit.gap <= tol


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("K", [2, 3, 7])
def test_every_method_reaches_the_certificate(isa, method, K):
    L, counts = gaussians(101, K), np.random.default_rng(0).random(101)
    assert_certified(fit_weights(L, counts, method), L, counts)


@pytest.mark.parametrize("method", METHODS[:2])
def test_em_takes_the_textbook_steps(isa, method):
    L, w = gaussians(30, 3), np.array([0.2, 0.3, 0.5])
    with pytest.warns(UserWarning, match="stopped after 4 passes"):
        fit = fit_weights(L, method=method, start=w, max_iter=4)
    for _ in range(3):
        w = w * (1 / (L @ w) @ (L - L.min(axis=1, keepdims=True) * (method != "em")))
        w /= w.sum()
    np.testing.assert_allclose(fit.weights, w)
    assert not fit.converged
    assert 0 < fit_weights(L).log_likelihood - fit.log_likelihood <= fit.gap


def test_pilla_and_lindsay_need_far_fewer_steps_when_components_overlap():
    L = np.stack([gaussians(100, 2, 0.3, seed) for seed in range(30)])
    plain, shifted = (np.median(fit_weights(L, method=m).n_iter) for m in METHODS[:2])
    assert shifted < plain / 3


def test_the_published_tacks_optimum(data_dir):
    L, counts, x = (np.loadtxt(data_dir / "tacks" / f"{n}.csv", delimiter=",") for n in "Lwx")
    fit = fit_weights(L, counts, tol=1e-10)
    assert fit.log_likelihood == pytest.approx(-2.000861572, abs=1e-9)
    np.testing.assert_allclose(L @ fit.weights, L @ x, rtol=1e-4)


@pytest.mark.parametrize("order", ["shuffled", "sorted"])
def test_newton_solves_a_singular_scale_mixture_in_few_passes(isa, order):
    x = np.random.default_rng(0).standard_t(3, 20_000)
    x = np.sort(x) if order == "sorted" else x
    L = stats.norm.pdf(x[:, None], 0, np.hypot(1, np.geomspace(0.01, 2 * np.abs(x).max(), 100)))
    fit = fit_weights(L)
    assert_certified(fit, L)
    assert fit.n_iter < 20


@settings(max_examples=300)
@given(st.integers(0, 2**32), st.integers(1, 40), st.integers(1, 150), st.floats(-3, 2.5))
def test_newton_converges_on_any_shape(seed, n, K, log_power):
    rng = np.random.default_rng(seed)
    L = rng.random((n, K)) ** 10**log_power * (rng.random((n, K)) < rng.choice([0.2, 1]))
    L[np.arange(n), rng.integers(K, size=n)] = 1
    L[:, 0] = L[:, -1] = np.maximum(L[:, 0], L[:, -1])
    counts = 10 ** rng.uniform(-2, rng.choice([0, 5]), n)
    assert_certified(fit_weights(L, counts, max_iter=60), L, counts)


@pytest.mark.parametrize("method", METHODS)
def test_a_start_at_a_vertex_is_not_taken_for_convergence(method):
    L = gaussians(300, 2, 2.0, seed=1)
    assert_certified(fit_weights(L, method=method, start=[1, 0]), L)


@pytest.mark.parametrize("method", METHODS)
def test_degenerate_tables(method):
    def weights(L, counts=None):
        return fit_weights(L, counts, method).weights.tolist()

    assert weights([[0.2], [0.5]]) == [1]
    assert weights([[0.2, 0], [0.5, 0]]) == [1, 0]
    assert sum(weights([[0.2, 0.2], [0.5, 0.5]])) == 1
    assert weights(np.empty((0, 2))) == weights([[1, 2]], [0]) == [0.5, 0.5]


@pytest.mark.parametrize("method", METHODS)
def test_scaled_rows_and_logarithms_give_the_same_weights(method):
    L, logs = gaussians(50, 3), np.linspace(-450, 450, 50)[:, None]
    plain = fit_weights(L, method=method)
    for other in (
        fit_weights(L * np.exp(logs), method=method),
        fit_weights(np.log(L) + 10 * logs, method=method, log=True),
    ):
        np.testing.assert_allclose(other.weights, plain.weights, atol=1e-4)
        assert other.log_likelihood == pytest.approx(plain.log_likelihood, abs=1e-3)


def test_auto_handles_a_sparse_table_of_100_000_components():
    L = transcripts(30_000, 20_000)
    fit = fit_weights(L)
    assert fit.method == "coordinate"
    assert_certified(fit, L)


@pytest.mark.parametrize("method", METHODS)
def test_each_method_takes_a_large_sparse_table(method):
    L = transcripts(1500, 40)
    assert_certified(fit_weights(L, method=method, tol=0.05), L, tol=0.05)


@pytest.mark.parametrize("method", METHODS[:3])
def test_a_batch_equals_its_problems_for_any_number_of_threads(method):
    rng = np.random.default_rng(0)
    L, counts = rng.random((20, 3)) ** 4, rng.poisson(1, (3000, 20))
    batch = fit_weights(L, sparse.csr_array(counts), method, n_jobs=3, max_iter=10**6)
    stack = fit_weights(np.tile(L, (3000, 1, 1)), counts, method, n_jobs=1, max_iter=10**6)
    np.testing.assert_array_equal(batch.weights, stack.weights)
    np.testing.assert_array_equal(batch.weights[-1], fit_weights(L, counts[-1], method).weights)
