import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from sklearn.exceptions import ConvergenceWarning

import vbcore

EXAMPLE = Path(__file__).parents[2] / "examples" / "factorised_gaussian.py"


def linkage_e_step(theta):
    """Rao's genetic linkage: counts 125, 18, 20, 34 with chances (2 + t, 1 - t, 1 - t, t) / 4."""
    likelihood = 125 * np.log(2 + theta) + 38 * np.log(1 - theta) + 34 * np.log(theta)
    return 125 * theta / (2 + theta), likelihood


def linkage_m_step(hidden):
    return (hidden + 34) / (hidden + 72)


@pytest.mark.parametrize("accelerate", [False, True])
def test_em_finds_the_root_of_the_linkage_likelihood(accelerate):
    run = vbcore.em(linkage_e_step, linkage_m_step, 0.1, tol=1e-12, accelerate=accelerate)
    assert run.converged
    assert run.state == pytest.approx((15 + 53809**0.5) / 394, abs=1e-6)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("implicit", [False, True])
def test_jumps_never_reach_negative_weights_whose_likelihood_is_higher(seed, implicit):
    x = np.random.default_rng(seed).normal(0, 0.7, (200, 1))
    table = stats.norm.pdf(x, [-0.3, 0.3, 1.0])

    def e_step(stored):
        weights = np.append(stored, 1 - stored.sum()) if implicit else stored
        assert weights.min() > -1e-12
        density = table @ weights
        return weights * (table.T @ (1 / density)) / 200, np.log(density).sum()

    start = np.full(3 - implicit, 1 / 3)
    fast, plain = (
        vbcore.em(e_step, lambda w: w[: len(start)], start, accelerate=a) for a in (True, False)
    )
    assert fast.objective == pytest.approx(plain.objective, abs=1e-5)


def test_steps_that_work_in_place_leave_the_start_and_the_result_right():
    start, buffer = {"theta": np.array([0.1])}, {"theta": np.zeros(1)}

    def m_step(hidden):
        buffer["theta"][:] = linkage_m_step(hidden)
        return buffer

    run = vbcore.em(lambda p: linkage_e_step(p["theta"][0]), m_step, start)
    assert run.objective == linkage_e_step(run.state["theta"][0])[1]
    assert run.state["theta"][0] == pytest.approx(0.62682, abs=1e-4)
    assert start["theta"] == [0.1]


def test_a_wrong_m_step_raises_the_alarm():
    with pytest.warns(vbcore.BoundDecreasedWarning):
        assert not vbcore.em(linkage_e_step, lambda hidden: hidden / 200, 0.5).converged


def test_running_out_of_passes_warns():
    with pytest.warns(ConvergenceWarning, match="em stopped after 2"):
        vbcore.em(linkage_e_step, linkage_m_step, 0.1, max_iter=2)


def test_an_e_step_that_forgets_the_likelihood_is_named():
    with pytest.raises(TypeError, match="must return a pair"):
        vbcore.em(lambda theta: theta, linkage_m_step, 0.1)


def test_the_factorised_gaussian_has_the_exact_moments_and_a_bound_just_under_the_evidence():
    found = runpy.run_path(str(EXAMPLE))
    q, exact = found["run"].state, found["exact"]
    assert q["mean"][0] == pytest.approx(exact.mean[0])
    assert q["precision"].mean() == pytest.approx(exact.precision.mean()[0], rel=1e-4)
    # To leading order, the factorisation costs 1 / (4 shape).
    gap = found["evidence"] - found["run"].objective
    assert gap == pytest.approx(1 / (4 * exact.shape[0]), rel=0.05)


def test_mean_field_is_accelerated_on_strongly_coupled_factors():
    def bound(q):
        a, b = q["a"] - 5, q["b"] - 5
        return -(a**2 + b**2) / 2 + 0.995 * a * b

    updates = {"a": lambda q: 5 + 0.995 * (q["b"] - 5), "b": lambda q: 5 + 0.995 * (q["a"] - 5)}
    fast, plain = (vbcore.mean_field(updates, bound, {"b": 9}, accelerate=a) for a in (True, False))
    assert fast.objective > -1e-6
    assert 10 * fast.n_iter < plain.n_iter
