import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse, special, stats

from vbcore.families import fit_dirichlet, fit_dirichlet_multinomial

positive = st.floats(-6, 6).map(np.exp)


def polya_counts(alpha, n_rows=200, total=30):
    rng = np.random.default_rng(0)
    return rng.multinomial(total, rng.dirichlet(alpha, n_rows))


def polya_likelihood(counts, alpha):
    return stats.dirichlet_multinomial.logpmf(counts, alpha, counts.sum(1)).sum()


@given(st.lists(positive, min_size=2, max_size=8), positive)
def test_exact_expectations_give_back_the_parameters_from_any_start(alpha, start):
    alpha = np.array(alpha)
    fit = fit_dirichlet(special.digamma(alpha) - special.digamma(alpha.sum()), start)
    assert fit.converged
    np.testing.assert_allclose(fit.alpha, alpha, rtol=1e-4)


def test_the_dirichlet_likelihood_is_scipys_and_the_symmetric_fit_is_its_maximum():
    w = np.random.default_rng(0).dirichlet([0.5, 2, 4], 100)
    fit = fit_dirichlet(np.log(w).mean(0), symmetric=True)
    best = optimize.minimize_scalar(
        lambda a: -stats.dirichlet.logpdf(w.T, [a] * 3).mean(), bounds=(0.1, 9)
    )
    assert np.ptp(fit.alpha) == 0
    assert fit.alpha[0] == pytest.approx(best.x, rel=1e-4)
    assert fit.log_likelihood == pytest.approx(-best.fun)


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("start", [None, 1e-6, 1e4])
def test_the_dirichlet_multinomial_fit_matches_a_general_optimiser(symmetric, start):
    counts = polya_counts([0.1, 1, 3, 0.5])
    fit = fit_dirichlet_multinomial(counts, start, symmetric=symmetric)
    best = optimize.minimize(
        lambda u: -polya_likelihood(counts, np.exp(u) * np.ones(4)), np.zeros(1 if symmetric else 4)
    )
    assert fit.converged
    assert fit.log_likelihood == pytest.approx(-best.fun, abs=1e-6)
    np.testing.assert_allclose(fit.alpha, np.exp(best.x) * np.ones(4), rtol=1e-3)


def test_sparse_weighted_rows_equal_their_dense_copies():
    counts = polya_counts([0.2, 1, 0.3], 40) * 0.7
    copies = np.arange(40) % 3
    weighted = fit_dirichlet_multinomial(sparse.csc_array(counts), sample_weight=copies)
    repeated = fit_dirichlet_multinomial(counts.repeat(copies, axis=0))
    np.testing.assert_allclose(weighted.alpha, repeated.alpha, rtol=1e-6)
    assert weighted.log_likelihood == pytest.approx(repeated.log_likelihood)


def test_an_unused_column_goes_to_zero_and_leaves_the_others_alone():
    counts = polya_counts([1, 2])
    fit = fit_dirichlet_multinomial(np.c_[counts, np.zeros(200)], 1.0)
    np.testing.assert_allclose(fit.alpha, [*fit_dirichlet_multinomial(counts).alpha, 0], atol=1e-4)


def test_data_with_no_spread_give_a_large_finite_fit_with_the_right_mean():
    for fit in fit_dirichlet(np.log([0.25, 0.75])), fit_dirichlet_multinomial([[5, 15]] * 9):
        assert 1e4 < fit.alpha.sum() < np.inf
        assert fit.alpha[0] / fit.alpha.sum() == pytest.approx(0.25, abs=1e-3)


@given(st.lists(positive, min_size=3, max_size=3))
def test_one_step_never_lowers_the_likelihood(start):
    counts = polya_counts([0.3, 1, 2], 20)
    fit = fit_dirichlet_multinomial(counts, start, max_iter=1)
    assert fit.log_likelihood >= polya_likelihood(counts, start)
    assert not fit.converged


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit_dirichlet([-1, -np.inf]), "-inf at index 1"),
        (lambda: fit_dirichlet([0.3, 0.7]), "not the logarithm"),
        (lambda: fit_dirichlet([-1, -1], [1, 0]), "start must be"),
        (lambda: fit_dirichlet_multinomial([[1, -2]]), "row 0, column 1"),
        (lambda: fit_dirichlet_multinomial([1, 2]), "rows and columns"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
