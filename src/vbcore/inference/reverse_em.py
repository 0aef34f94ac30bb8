"""EM in reverse, on a bound of the user's own."""

from collections.abc import Callable
from typing import Any

from vbcore.inference.driver import warn_unconverged
from vbcore.inference.evidence import Evidence
from vbcore.inference.own_model import climb_own


def reverse_em(
    fit_bound: Callable[[Any], Any],
    integrate: Callable[[Any], tuple[Any, float]],
    start: Any,
    *,
    tol: float = 1e-6,
    max_iter: int = 1000,
    accelerate: bool = True,
    project: Callable[[Any], Any] | None = None,
    verbose: bool = False,
) -> Evidence:
    """Bound an integral from below, by giving a lower bound on its integrand the most area.

    EM fits a bound at one point and moves to its peak. In reverse, the bound is fitted to a
    distribution ``q`` over the parameters, and ``q`` moves to the bound's own shape.

    Parameters
    ----------
    fit_bound : callable
        ``fit_bound(q)`` gives, in any form, the lower bound on the integrand whose logarithm is
        highest on average under ``q``.
    integrate : callable
        ``integrate(bound)`` gives ``(q, log_area)``: the bound scaled to area 1, and the
        logarithm of the area that it had.
    start : array, or tuple or dict of arrays
        The first ``q``.
    tol : float
        Stop when about this many nats are left to gain.
    max_iter : int
        The most passes, each a call of both functions. One more call gives the posterior.
    accelerate : bool
        Try extrapolated values of ``q``, and keep them only if the area does not fall.
    project : callable, optional
        Takes an extrapolated ``q`` and returns a legal one, or None; see :func:`~vbcore.em`.
    verbose : bool
        Show a progress bar.

    Returns
    -------
    Evidence
        A lower bound, whose ``posterior`` is the ``q`` that came with that area.

    Warns
    -----
    BoundDecreasedWarning
        If the area falls, which shows that the two functions do not belong to one bound.
    """

    def step(q: Any) -> tuple[float, Any]:
        result = integrate(fit_bound(q))
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError(f"integrate must return (q, log_area), not {type(result).__name__}.")
        return result[1], result[0]

    options = {"tol": tol, "max_iter": max_iter, "verbose": verbose, "label": "reverse_em"}
    run = climb_own(step, start, project, accelerate, **options)
    if not run.converged and run.n_iter == max_iter:
        warn_unconverged("reverse_em", run.n_iter)
    # The run ends at the q that the best bound was fitted to, not at that bound's own shape.
    posterior = step(run.state)[1]
    return Evidence(
        run.objective,
        "lower_bound",
        "reverse_em",
        posterior=posterior,
        n_iter=run.n_iter,
        converged=run.converged,
    )
