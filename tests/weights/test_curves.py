import numpy as np
import pytest
from scipy import stats

from tests.weights.oracles import gaussians
from vbcore import integrate_weights
from vbcore.weights import log_bound, log_integrand

W = np.linspace(0, 1, 2001)
POINTS = np.column_stack([W, 1 - W])
L, ALPHA, COUNTS = gaussians(20, 2), [2.0, 3.0], np.arange(20) / 8
each_bound = pytest.mark.parametrize("method", ["reverse_em", "pilla_lindsay"])


def test_the_integrand_is_the_likelihood_times_the_prior():
    truth = COUNTS @ np.log(L @ POINTS.T) + stats.beta.logpdf(W, *ALPHA)
    np.testing.assert_allclose(log_integrand(L, POINTS, ALPHA, COUNTS), truth)


@each_bound
def test_a_reversed_bound_lies_under_the_integrand_and_has_the_evidence_for_its_area(method):
    result = integrate_weights(L, ALPHA, COUNTS, method, tol=1e-10)
    bound = log_bound(L, POINTS, result.posterior, ALPHA, COUNTS, method)
    assert (bound <= log_integrand(L, POINTS, ALPHA, COUNTS)).all()
    assert np.log(np.trapezoid(np.exp(bound), W)) == pytest.approx(result.log_evidence, abs=1e-6)


@each_bound
def test_the_bound_of_em_touches_where_it_was_fitted(method):
    slack = log_integrand(L, POINTS) - log_bound(L, POINTS, POINTS[600], method=method)
    assert slack.argmin() == 600
    assert slack.min() == pytest.approx(0, abs=1e-12)


def test_points_off_the_simplex_and_batches_are_refused():
    with pytest.raises(ValueError, match="sum to 1"):
        log_integrand(L, [0.5, 0.6])
    with pytest.raises(ValueError, match="one problem"):
        log_integrand(L[None], POINTS)
