import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, sparse, special

from tests.weights import oracles
from tests.weights.oracles import BOUNDS, gaussians, transcripts
from vbcore import integrate_weights
from vbcore.weights.bounds import bound_gradient
from vbcore.weights.problems import read_problems
from vbcore.weights.rules import STEPS, lattice_error


def ladder(L, alpha=1.0, counts=None, methods=(*BOUNDS, "exact"), **options):
    results = [integrate_weights(L, alpha, counts, method, **options) for method in methods]
    return np.array([result.log_evidence for result in results])


@pytest.mark.parametrize("K", [2, 3, 5, 9, 20])
@pytest.mark.parametrize("method", BOUNDS[:2])
def test_a_fixed_point_matches_the_plain_update(isa, method, K):
    rng = np.random.default_rng(K)
    L, counts, alpha = rng.random((23, K)) ** 3, rng.random(23) * 4, rng.uniform(0.3, 2, K)
    result = integrate_weights(L, alpha, counts, method, tol=1e-12)
    a = result.posterior.concentration
    bound, after = oracles.fixed_point(L, counts, alpha, a, method == "pilla_lindsay")
    assert result.log_evidence == pytest.approx(bound, abs=1e-9)
    np.testing.assert_allclose(after, a, rtol=1e-4)


@pytest.mark.parametrize(("K", "alpha", "zeros"), [(2, 1.0, 0), (5, 0.3, 0.3), (9, 0.02, 0.6)])
def test_direct_lies_just_below_adaptive_quadrature(isa, K, alpha, zeros):
    rng = np.random.default_rng(K)
    L = rng.random((7, K)) * (rng.random((7, K)) >= zeros) + np.eye(K)[rng.integers(K, size=7)]
    counts = rng.choice([0.02, 1, 6], 7)
    result = integrate_weights(L, alpha, counts)
    truth = oracles.direct_bound(L, counts, result.alpha, result.posterior.concentration)
    assert -1e-9 < truth - result.log_evidence < 1e-6


def test_no_dirichlet_has_a_higher_direct_bound():
    L, counts, alpha = gaussians(3, 3), np.array([5.0, 9, 2]), np.array([1.0, 2, 1])
    result = integrate_weights(L, alpha, counts)
    slopes = optimize.approx_fprime(
        np.log(result.posterior.concentration),
        lambda x: oracles.direct_bound(L, counts, alpha, np.exp(x)),
        1e-5,
    )
    assert np.abs(slopes).max() < 3e-3


@st.composite
def hard_problems(draw):
    K = draw(st.integers(1, 4))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n = draw(st.integers(0, 12))
    L = rng.random((n, K)) ** draw(st.sampled_from([0.01, 1, 8, 200]))
    L *= rng.random((n, K)) >= draw(st.sampled_from([0, 0.5]))
    L[np.arange(n), rng.integers(K, size=n)] = 1
    if draw(st.booleans()):
        L[:, 0] = L[:, -1] = np.maximum(L[:, 0], L[:, -1])
    L *= 10.0 ** (rng.uniform(-200, 200, (n, 1)) * draw(st.booleans()))
    alpha = 10.0 ** rng.uniform(-2, 2, K if draw(st.booleans()) else ())
    counts = rng.integers(0, 4, n) * (draw(st.sampled_from([1, 0.01, 1e3, 1e5])) if K < 3 else 1)
    return L, alpha, counts


@settings(max_examples=300)
@given(hard_problems())
def test_the_bounds_come_out_in_order_below_the_truth(problem):
    values = ladder(*problem)
    rounding = 1e-11 + 1e-13 * (problem[2].sum() + abs(values[-1]))
    assert (np.diff(values) >= -rounding).all()


@pytest.mark.parametrize("alpha", [1e-10, 1e-6, 1e-3])
@pytest.mark.parametrize("count", [1.0, 1e5, 1e7])
def test_rounding_cannot_lift_direct_when_a_tiny_alpha_lets_it_spread(alpha, count):
    # With identical components the evidence is exactly 1.
    assert -1e-5 < integrate_weights([[1, 1]], alpha, [count]).log_evidence < 1e-12 + 1e-13 * count


def test_the_order_holds_for_a_million_rows():
    values = ladder(gaussians(10**6, 2, 3.0))
    assert (np.diff(values) > 0).all()
    assert values[3] - values[2] < 1e-4


@pytest.mark.parametrize("method", BOUNDS)
def test_a_search_that_stops_early_says_so_and_is_still_a_bound(method):
    L = gaussians(60, 3, 0.5)
    with pytest.warns(UserWarning, match="without converging"):
        early = integrate_weights(L, method=method, max_iter=2)
    assert not early.converged
    assert early.log_evidence < integrate_weights(L, method=method).log_evidence


@pytest.mark.parametrize("method", BOUNDS)
@pytest.mark.parametrize("separation", [0.05, 0.3, 1])
@pytest.mark.parametrize("K", [2, 3])
def test_converged_means_within_about_tol(method, separation, K):
    L = np.stack([gaussians(300, K, separation, seed) for seed in range(100)])
    loose, tight = (ladder(L, methods=[method], tol=tol, max_iter=10**5) for tol in (1e-6, 1e-11))
    assert (tight - loose).max() < 3e-5


@pytest.mark.parametrize(
    ("separation", "gaps"), [(0.3, (1.67, 0.66)), (1, (0.84, 0.35)), (3, (0.13, 0.07))]
)
def test_direct_closes_the_gap_between_two_components(separation, gaps):
    values = ladder(np.stack([gaussians(100, 2, separation, seed) for seed in range(50)]))
    measured = (values[3] - values[:3]).mean(axis=1)
    np.testing.assert_allclose(measured[:2], gaps, rtol=0.5)
    assert measured[2] < 0.01


@pytest.mark.parametrize("method", BOUNDS)
@pytest.mark.parametrize(("alpha", "count"), [(0.5, 3.0), (1e-4, 1e-3), (1e-10, 1e-6)])
def test_components_that_never_overlap_make_every_bound_exact(method, alpha, count):
    counts = count * np.array([1.0, 2, 0.1])
    truth = oracles.log_beta(alpha + counts) - oracles.log_beta(np.full(3, alpha))
    result = integrate_weights(np.eye(3), alpha, counts, method)
    assert result.log_evidence == pytest.approx(truth, abs=2e-6)


@pytest.mark.parametrize("method", BOUNDS)
@pytest.mark.parametrize(("alpha", "count"), [(1.0, 2.0), (1e-4, 1e-3)])
def test_a_large_sparse_table_gives_the_bounds_of_its_dense_copy(isa, method, alpha, count):
    L = transcripts(1200, 50)
    if alpha == 1:
        L = sparse.vstack([L, np.random.default_rng(0).uniform(1, 2, (3, 250))], format="csr")
    else:  # one entry a row, so that there is one optimum, but exp(E log w) underflows
        L = sparse.csr_array((L.max(axis=1).data, L.argmax(axis=1), np.arange(1201)), L.shape)
    counts = np.full(L.shape[0], count)
    assert read_problems(L, None, False).stays_sparse
    kept, filled = (integrate_weights(M, alpha, counts, method) for M in (L, L.toarray()))
    assert kept.log_evidence == pytest.approx(filled.log_evidence, abs=1e-4)
    np.testing.assert_allclose(kept.posterior.mean, filled.posterior.mean, atol=1e-4)


@pytest.mark.parametrize("method", BOUNDS)
def test_the_gradient_in_the_likelihoods_matches_finite_differences(isa, method):
    rng = np.random.default_rng(0)
    L, alpha = rng.uniform(0.05, 3, (9, 3)), [0.8, 1.0, 2.0]
    counts = sparse.csr_array(rng.poisson(1.5, (6, 9)) * (np.arange(6) != 2)[:, None])
    result = bound_gradient(L, alpha, counts, method, tol=1e-13)

    def total(M):
        return integrate_weights(M, alpha, counts, method, tol=1e-13).log_evidence.sum()

    steps = 1e-5 * np.eye(L.size).reshape(-1, *L.shape)
    differences = [(total(L + step) - total(L - step)) / 2e-5 for step in steps]
    np.testing.assert_allclose(result.gradient.ravel(), differences, rtol=1e-4, atol=1e-5)
    assert result.bounds.sum() == pytest.approx(total(L))
    warm = bound_gradient(L, alpha, counts, method, start=result.concentration)
    np.testing.assert_allclose(warm.gradient, result.gradient, atol=1e-4)


def test_the_shifted_gradient_treats_identical_components_alike():
    L = np.array([[0.3, 0.3], [0.7, 0.7]])
    gradient = bound_gradient(L, 1.0, np.array([[3.0, 4.0]]), "pilla_lindsay").gradient
    np.testing.assert_allclose(gradient, np.array([[3], [4]]) / L / 2)


def test_the_gradient_has_the_same_bits_for_any_number_of_threads():
    rng = np.random.default_rng(0)
    L, counts = rng.random((30, 3)), rng.poisson(1, (1500, 30))
    one, three = (bound_gradient(L, 1.0, counts, "direct", n_jobs=n).gradient for n in (1, 3))
    np.testing.assert_array_equal(one, three)


@pytest.mark.parametrize("step", STEPS[:4])
def test_the_allowance_covers_the_lattice_and_is_nearly_reached(step):
    t = np.exp(step * np.arange(-150, 60))
    errors = [
        step * np.where(t <= 1, -np.expm1(-t * G), -np.exp(-t * G)).sum()
        + (special.digamma(1) - step / 2 - np.log(G))
        for G in np.exp(np.linspace(0, step, 40))
    ]
    assert 0.95 < np.abs(errors).max() / lattice_error(step) <= 1


@pytest.mark.parametrize("method", BOUNDS[:2])
@pytest.mark.parametrize(("V", "K", "spread"), [(2, 2, 1e-3), (2, 3, 0.3), (3, 5, 0.3)])
@pytest.mark.parametrize("alpha", [0.1, 1.0])
def test_large_counts_on_alike_components_end_at_a_true_peak(isa, method, V, K, spread, alpha):
    rng = np.random.default_rng(K)
    L = np.exp(spread * rng.normal(size=(V, K)))
    L /= L.sum(axis=0)
    counts, prior = rng.multinomial(10**6, rng.dirichlet(np.ones(K), 5) @ L.T), np.full(K, alpha)
    result = integrate_weights(L, alpha, counts, method)
    assert result.n_iter.max() < 2000
    for n, a, bound in zip(
        counts, result.posterior.concentration, result.log_evidence, strict=True
    ):
        # Along these directions the mixture does not change, or next to nothing.
        alive = a > 2
        for direction in np.linalg.svd(L[:, alive])[2][min(V, K - 1) :]:
            for length in (-0.05, 0.05):
                other = a.copy()
                other[alive] += length * a[alive].min() * direction
                value = oracles.fixed_point(L, n, prior, other, method == "pilla_lindsay")[0]
                assert value < bound + 1e-5


def test_the_smoothed_shift_is_a_lower_bound_with_the_right_gradient(isa):
    rng = np.random.default_rng(0)
    L, counts = 1 + rng.random((5, 3)), rng.poisson(4, (6, 5))
    L[0, 0], change = 0, 1e-5 * rng.normal(size=L.shape) * (np.arange(5) > 0)[:, None]

    def found(L, sharpness=10.0):
        return bound_gradient(L, 1.0, counts, "pilla_lindsay", sharpness=sharpness, tol=1e-13)

    assert (found(L).bounds < found(L, np.inf).bounds).all()
    rise = (found(L + change).bounds - found(L - change).bounds).sum() / 2
    assert (found(L).gradient * change).sum() == pytest.approx(rise, rel=1e-4)
