"""Mean-field variational inference for a model of the user's own."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

from vbcore.inference.driver import Run, warn_unconverged
from vbcore.inference.own_model import climb_own


def mean_field(
    updates: Mapping[str, Callable[[dict[str, Any]], Any]],
    bound: Callable[[dict[str, Any]], float],
    start: Mapping[str, Any],
    *,
    tol: float = 1e-6,
    max_iter: int = 10_000,
    accelerate: bool = True,
    project: Callable[[Any], Any] | None = None,
    verbose: bool = False,
) -> Run:
    """Raise a variational bound by updating one factor at a time.

    Parameters
    ----------
    updates : dict of callable
        ``updates[name](q)`` returns the best factor ``name``, given the others in the dict ``q``.
        A sweep calls them in order, and each sees the results of those before it.
    bound : callable
        ``bound(q)`` returns the lower bound on the log evidence.
    start : dict
        The factors. Each is an array or number, or a tuple, list, dict or dataclass of these, such
        as a `vbcore.families.Gamma`. One that is updated before it is read may be left out.
    tol, max_iter, accelerate, project, verbose
        As for `em`; ``max_iter`` counts sweeps.

    Returns
    -------
    Run
        ``state`` holds the factors and ``objective`` their bound.

    Warns
    -----
    BoundDecreasedWarning
        If a sweep lowers the bound, which shows a mistake in an update or in the bound.
    """
    if not (isinstance(updates, Mapping) and isinstance(start, Mapping) and updates):
        raise TypeError("updates and start must be dicts, with an entry for each factor.")

    def sweep(q: dict[str, Any]) -> dict[str, Any]:
        for name, update in updates.items():
            q[name] = update(q)
        return q

    first = dict(start) if updates.keys() <= start.keys() else sweep(copy.deepcopy(dict(start)))
    run = climb_own(
        lambda q: (bound(q), sweep(q)),
        first,
        project,
        accelerate,
        tol=tol,
        max_iter=max_iter,
        verbose=verbose,
        label="mean_field",
    )
    if not run.converged and run.n_iter >= max_iter:
        warn_unconverged("mean_field", run.n_iter)
    return run
