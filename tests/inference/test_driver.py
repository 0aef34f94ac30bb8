import numpy as np
import pytest
from scipy import optimize, stats
from sklearn.exceptions import ConvergenceWarning

from vbcore.inference.driver import (
    BoundDecreasedWarning,
    Step,
    best_run,
    climb,
    settle,
    warn_unconverged,
)

both = pytest.mark.parametrize("accelerate", [False, True])


def contraction(rates):
    """A step whose objective has its maximum, 0, at the origin."""
    return lambda x: Step(-float(x @ x), np.asarray(rates) * x)


def overlapping_normals(seed):
    """EM for two unit normals that overlap so much that it crawls."""
    rng = np.random.default_rng(seed)
    y = np.r_[rng.normal(0, 1, 1700), rng.normal(1, 1, 300)][:, None]

    def step(state):
        joint = np.log([state["share"], 1 - state["share"]]) + stats.norm.logpdf(y, state["means"])
        total = np.logaddexp(joint[:, 0], joint[:, 1])
        r = np.exp(joint - total[:, None])
        return Step(total.sum(), {"share": r[:, 0].mean(), "means": (r * y).sum(0) / r.sum(0)})

    return step, {"share": 0.5, "means": np.array([-0.2, 0.5])}


@both
@pytest.mark.parametrize("rates", [[0.5], [0.999], [0.2, 0.9, 0.995], [0.0]])
def test_a_converged_run_is_within_tol_of_the_optimum(rates, accelerate):
    start = np.ones(len(rates))
    run = climb(contraction(rates), start, tol=1e-4, max_iter=20_000, accelerate=accelerate)
    assert run.converged
    assert -1.1e-4 < run.objective == -run.state @ run.state


@pytest.mark.parametrize("seed", range(3))
def test_acceleration_reaches_the_optimum_of_slow_em_in_far_fewer_passes(seed):
    step, start = overlapping_normals(seed)
    plain = climb(step, start, tol=1e-3, max_iter=20_000, accelerate=False)
    fast = climb(step, start, tol=1e-3, max_iter=20_000)
    optimum = -optimize.minimize(
        lambda p: -step({"share": p[0], "means": p[1:]}).objective,
        np.r_[fast.state["share"], fast.state["means"]],
        method="Nelder-Mead",
    ).fun
    assert optimum - plain.objective < 2e-3
    assert optimum - fast.objective < 2e-3
    assert fast.n_iter < plain.n_iter / 3
    assert np.all(np.diff(fast.history) >= 0)


@both
@pytest.mark.parametrize("max_iter", range(1, 9))
def test_max_iter_counts_every_pass_and_is_not_convergence(max_iter, accelerate):
    calls = []
    inner = contraction([0.3, 0.9, 0.9999])
    run = climb(
        lambda x: calls.append(x) or inner(x),
        np.ones(3),
        tol=1e-9,
        max_iter=max_iter,
        accelerate=accelerate,
    )
    assert run.n_iter == len(calls) == max_iter
    assert not run.converged
    assert run.history[-1] == run.objective == inner(run.state).objective


def test_a_falling_objective_raises_the_alarm_and_keeps_the_best_state():
    with pytest.warns(BoundDecreasedWarning, match="fell by 1 at pass 5"):
        run = climb(lambda x: Step(-abs(x - 3), x + 1), 0.0, tol=0, max_iter=50, accelerate=False)
    assert (run.state, run.objective, run.converged) == (3, 0, False)


@pytest.mark.parametrize("failure", ["raise", "nan", "project"])
def test_jumps_out_of_the_parameter_space_are_dropped(failure):
    legal = [np.ones(2)]

    def is_legal(x):
        return any(x is state for state in legal)

    def step(x):
        if not is_legal(x):
            assert failure != "project"
            if failure == "raise":
                raise np.linalg.LinAlgError
            return Step(np.nan, x)
        legal.append(x * [0.9, 0.8])
        return Step(-float(x @ x), legal[-1])

    project = (lambda x: None) if failure == "project" else None
    run = climb(step, legal[0], tol=1e-6, max_iter=500, project=project)
    assert run.converged
    assert is_legal(run.state)


def test_a_fall_is_excused_only_up_to_what_the_model_says_that_rounding_explains():
    def step(x):
        return Step(-1e-3 * (x > 2), x + 1)

    options = {"tol": 1e-6, "max_iter": 50, "accelerate": False}
    assert climb(step, 2.0, excuse=lambda x: 2e-3, **options).converged
    with pytest.warns(BoundDecreasedWarning):
        climb(step, 2.0, excuse=lambda x: 5e-4, **options)


def test_a_certificate_replaces_the_estimate():
    run = climb(lambda x: Step(0.0, x / 2, gap=x), 1.0, tol=0.01, max_iter=50, accelerate=False)
    assert (run.gap, run.n_iter) == (2**-7, 8)


def test_a_nan_objective_is_an_error():
    with pytest.raises(FloatingPointError, match="nan at pass 1"):
        climb(lambda x: Step(np.nan, x), 1.0, tol=0.01, max_iter=5)


def test_settle_ignores_a_turning_point_inside_its_window():
    figures = [0, 5, 5, 3, 2, 2, 2, 2, 9]
    run = settle(iter(figures).__next__, tol=0.01, max_iter=50, window=3)
    assert run.converged
    assert run.history.tolist() == figures[:8]
    assert not settle(iter(figures).__next__, tol=0.01, max_iter=4, window=3).converged


def test_the_best_restart_wins():
    runs = (climb(contraction([1.0]), np.array([x]), tol=1, max_iter=5) for x in (3.0, -1.0, 2.0))
    assert best_run(runs).state == [-1]


def test_the_progress_bar_is_drawn_only_on_request(capsys):
    climb(contraction([0.5]), np.ones(1), tol=1e-3, max_iter=50, label="halving")
    assert capsys.readouterr().err == ""
    climb(contraction([0.5]), np.ones(1), tol=1e-3, max_iter=50, label="halving", verbose=True)
    assert "halving" in capsys.readouterr().err


def test_stopping_early_gives_the_warning_that_scikit_learn_users_filter():
    with pytest.warns(ConvergenceWarning, match="Model stopped after 7 passes"):
        warn_unconverged("Model", 7)


def test_anderson_mixing_beats_squarem_on_many_slow_modes_and_counts_its_passes():
    inner, calls = contraction(1 - np.logspace(-3, -0.3, 6)), []
    alone = climb(inner, np.ones(6), tol=1e-10, max_iter=5000)
    mixed = climb(
        lambda x: calls.append(x) or inner(x), np.ones(6), tol=1e-10, max_iter=5000, memory=8
    )
    assert mixed.converged
    assert -1e-10 < mixed.objective == inner(mixed.state).objective
    assert len(calls) == mixed.n_iter < alone.n_iter / 2
    assert np.all(np.diff(mixed.history) >= 0)
