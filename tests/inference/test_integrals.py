import math

import numpy as np
import pytest
from scipy import special, stats

from vbcore.inference.gaussian import Gaussian, fit_gaussian, laplace
from vbcore.inference.importance import importance_sample
from vbcore.inference.quadrature import LOG_STEP, gauss_hermite, integrate_line, log_trapezoid

LIMITS = {"tol": 1e-10, "max_iter": 500}
SHAPES = np.array([2.0, 5.0, 9.0])
MIX = np.array([[1, 0, 0], [0.5, 1, 0], [-1, 2, 1]])


def log_gammas(x):
    """Sheared log-gamma densities, whose integral is prod Gamma(SHAPES)."""
    u = x @ MIX.T
    return (SHAPES * u - np.exp(u)).sum(axis=-1), (SHAPES - np.exp(u)) @ MIX


@pytest.mark.parametrize("x", [1e-3, 0.7, 1e9])
def test_the_rule_in_log_t_gives_frullanis_integral(x):
    t = log_trapezoid(-60, 12)
    assert LOG_STEP * (np.expm1(-t) - np.expm1(-x * t)).sum() == pytest.approx(math.log(x), 1e-12)


def test_gauss_hermite_gives_normal_moments():
    nodes, weights = gauss_hermite(5, 2)
    assert weights @ (nodes[:, 0] ** 4 * nodes[:, 1] ** 2 + nodes[:, 0]) == pytest.approx(3)


def test_the_line_integral_follows_a_long_tail_and_reports_an_endless_one():
    value, finished = integrate_line(lambda u: 0.1 * u - np.exp(u), 0.0, 0.1)
    assert finished
    assert value == pytest.approx(math.lgamma(0.1), abs=1e-12)
    assert not integrate_line(np.zeros_like, 0.0, 0.1)[1]


def test_laplace_gives_stirlings_formula():
    found = laplace(log_gammas, np.zeros(3), **LIMITS)
    stirling = ((SHAPES - 0.5) * np.log(SHAPES) - SHAPES + math.log(2 * math.pi) / 2).sum()
    assert (found.kind, found.converged) == ("approximation", True)
    assert found.log_evidence == pytest.approx(stirling, abs=1e-5)


def test_laplace_at_a_saddle_says_that_it_has_not_converged():
    signs = np.array([1.0, -1.0])
    assert not laplace(lambda x: (signs @ x**2, 2 * signs * x), np.zeros(2), **LIMITS).converged


def test_the_best_gaussian_reaches_the_closed_form_bound():
    start = Gaussian(np.zeros(3), np.eye(3) / 4)
    run = fit_gaussian(log_gammas, start, *gauss_hermite(12, 3), **LIMITS)
    best = SHAPES * np.log(SHAPES) - SHAPES + np.log(2 * math.pi / SHAPES) / 2
    assert run.converged
    assert run.objective == pytest.approx(best.sum(), abs=1e-7)
    assert np.allclose(MIX @ run.state.covariance @ MIX.T, np.diag(1 / SHAPES), atol=1e-4)


def test_the_sampling_error_matches_its_standard_error():
    start = laplace(log_gammas, np.zeros(3), **LIMITS).posterior
    runs = [
        importance_sample(lambda x: log_gammas(x)[0], start, n_draws=1000, random_state=seed)
        for seed in range(60)
    ]
    z = [(run.log_evidence - special.gammaln(SHAPES).sum()) / run.std_error for run in runs]
    assert all(run.converged and run.kind == "estimate" for run in runs)
    assert stats.kstest(z, "norm").pvalue > 0.01


def test_sampling_from_a_hopeless_proposal_says_so():
    far = Gaussian(np.full(20, 30.0), np.eye(20))
    found = importance_sample(lambda x: -(x**2).sum(axis=1), far, n_draws=1000, random_state=0)
    assert not found.converged
