import numpy as np
import pytest
from scipy import optimize

from vbcore.inference.lbfgs import lbfgs
from vbcore.inference.newton import Quadratic, newton


def valley(x):
    return Quadratic(-optimize.rosen(x), -optimize.rosen_der(x), optimize.rosen_hess(x))


def barrier(x):
    """Peaks at 0.01, and is NaN below 0."""
    return Quadratic(np.log(x).sum() - 100 * x.sum(), 1 / x - 100, np.diag(x**-2))


def by_lbfgs(expand, start, **options):
    return lbfgs(lambda x: expand(x)[:2], start, **options)


@pytest.fixture(params=[by_lbfgs, newton])
def search(request):
    return request.param


@pytest.mark.parametrize("tol", [1e-8, 0])
def test_a_search_climbs_a_curved_valley_and_counts_every_call(search, tol):
    calls = []
    run = search(lambda x: calls.append(x) or valley(x), np.zeros(6), tol=tol, max_iter=500)
    assert run.converged
    assert -run.objective <= 1e-8
    assert run.objective == valley(run.state).value == run.history[-1]
    assert run.n_iter == len(calls)
    assert (np.diff(run.history) >= 0).all()


def test_the_cap_is_not_convergence(search):
    run = search(valley, np.zeros(6), tol=1e-8, max_iter=4)
    assert (run.converged, run.n_iter) == (False, 4)


def test_a_search_backs_away_from_nan(search):
    run = search(barrier, np.array([0.3, 0.5]), tol=1e-10, max_iter=200)
    assert run.converged
    assert np.allclose(run.state, 0.01, rtol=1e-4)


def test_a_wrong_gradient_is_not_convergence(search):
    def wrong(x):
        return Quadratic(-x @ x, 2 * x, np.eye(2))

    assert not search(wrong, np.ones(2), tol=1e-8, max_iter=500).converged


def test_lbfgs_stops_on_the_face_of_its_box():
    run = by_lbfgs(barrier, np.ones(2), lower=[0.5, 1e-6], tol=1e-10, max_iter=200)
    assert run.converged
    assert np.allclose(run.state, [0.5, 0.01], rtol=1e-4)


def test_lbfgs_stops_on_a_certificate():
    run = by_lbfgs(valley, np.zeros(2), gap=lambda x, _: optimize.rosen(x), tol=0.1, max_iter=99)
    assert run.converged
    assert 1e-3 < run.gap == -run.objective <= 0.1
