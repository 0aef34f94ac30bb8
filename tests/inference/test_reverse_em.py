import runpy
from pathlib import Path

import numpy as np
import pytest

import vbcore
from tests.weights.oracles import gaussians, log_beta, mean_log

L = gaussians(40, 3)


def fit_bound(a):
    terms = L * np.exp(mean_log(a))
    return terms / terms.sum(axis=1, keepdims=True)


def integrate(shares):
    a = 1 + shares.sum(axis=0)
    return a, (shares * np.log(L / shares)).sum() + log_beta(a) - log_beta(np.ones(3))


@pytest.mark.parametrize("accelerate", [True, False])
def test_a_users_bound_for_mixture_weights_agrees_with_the_built_in_one(accelerate):
    own = vbcore.reverse_em(fit_bound, integrate, np.ones(3), accelerate=accelerate)
    built_in = vbcore.integrate_weights(L, method="reverse_em")
    assert (own.kind, own.converged) == ("lower_bound", True)
    assert own.log_evidence == pytest.approx(built_in.log_evidence, abs=3e-6)
    np.testing.assert_allclose(own.posterior, built_in.posterior.concentration, atol=0.05)


def test_stopping_early_warns():
    with pytest.warns(UserWarning, match="reverse_em stopped after 2 passes"):
        assert not vbcore.reverse_em(fit_bound, integrate, np.ones(3), max_iter=2).converged


def test_a_falling_area_raises_the_alarm():
    with pytest.warns(vbcore.BoundDecreasedWarning):
        assert not vbcore.reverse_em(lambda q: q + 1, lambda b: (b, -b), 0.0).converged


def test_an_integrate_that_returns_no_pair_is_named():
    with pytest.raises(TypeError, match=r"must return \(q, log_area\)"):
        vbcore.reverse_em(fit_bound, lambda shares: 0.0, np.ones(3))


def test_the_clutter_bound_lies_just_under_quadrature():
    example = runpy.run_path(Path(__file__).parents[2] / "examples" / "clutter.py")
    assert 0 < example["truth"] - example["evidence"].log_evidence < 0.5
