"""Empties the components that variational Bayes does not need.

Two components that share one cluster are often a local maximum of the bound, so the updates alone
keep both. Here the most redundant is emptied, and stays empty if the bound then ends up higher.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from vbcore.families.terms import Array
from vbcore.inference.driver import Run
from vbcore.models.mixture.passes import evaluate
from vbcore.models.mixture.problem import Problem
from vbcore.models.mixture.starts import Starts

_TRIAL_PASSES = 30
_CANDIDATES = 2


def prune(
    problem: Problem, starts: Starts, run: Run, max_iter: int, climb: Callable[[Array, int], Run]
) -> Run:
    """Improve a converged run. Trials count as passes, and the history holds the best so far."""
    candidates = _redundant(problem, starts, run.state) if run.converged else []
    while candidates and max_iter - run.n_iter > _TRIAL_PASSES:
        state, n_occupied = run.state.copy(), problem.occupied(run.state).sum()
        shares = problem.shares(state)
        shares[candidates.pop(0)] = 0
        shares /= shares.sum()
        trial = climb(state, _TRIAL_PASSES)
        history = np.append(run.history, np.maximum(trial.history, run.objective))
        if trial.objective > run.objective:
            if not trial.converged:
                trial = climb(trial.state, max_iter - len(history))
                history = np.append(history, trial.history)
            if trial.converged and problem.occupied(trial.state).sum() < n_occupied:
                candidates = _redundant(problem, starts, trial.state)
            run = trial
        run = replace(run, history=history)
    return run


def _redundant(problem: Problem, starts: Starts, state: Array) -> list[Any]:
    """The occupied components whose rows the others would explain best."""
    shares, model = problem.shares(state), problem.maximise(state)
    occupied = problem.occupied(state)
    if occupied.sum() < 2:
        return []
    responsibilities = evaluate(model.components, starts.sample.data, "shares", problem.n_jobs)
    loss = np.log1p(1e-15 - shares) - starts.weights @ np.log1p(1e-15 - responsibilities)
    # No saving on parameters makes up for the loss of a large cluster that stands apart.
    hopeless = (loss > 10 * shares) & (loss * problem.total_weight > 2 * model.kl / occupied.sum())
    return [k for k in np.argsort(loss) if occupied[k] and not hopeless[k]][:_CANDIDATES]
