"""EM for a model of the user's own."""

from collections.abc import Callable
from typing import Any

from vbcore.inference.driver import Run, warn_unconverged
from vbcore.inference.own_model import climb_own


def em(
    e_step: Callable[[Any], tuple[Any, float]],
    m_step: Callable[[Any], Any],
    start: Any,
    *,
    tol: float = 1e-6,
    max_iter: int = 10_000,
    accelerate: bool = True,
    project: Callable[[Any], Any] | None = None,
    verbose: bool = False,
) -> Run:
    """Maximise a likelihood, given its E and M steps.

    Parameters
    ----------
    e_step : callable
        ``e_step(parameters)`` returns the expected statistics and the log likelihood.
    m_step : callable
        ``m_step(statistics)`` returns new parameters, of the same structure as ``start``.
    start : array, number, or a tuple, list, dict or dataclass of these
    tol : float
        Stop when the estimated remaining gain in log likelihood is below this.
    max_iter : int
        The most calls of ``e_step``.
    accelerate : bool
        Try extrapolated parameters, and keep them only if the likelihood does not fall.
    project : callable, optional
        Takes extrapolated parameters and returns legal ones, or None to refuse them. By default
        no entry may cross -1, 0 or 1, no sum of probabilities may pass 1, and positive definite
        matrices must stay so. Give your own if the model has other limits.
    verbose : bool
        Show a progress bar.

    Returns
    -------
    Run
        ``state`` holds the parameters and ``objective`` their log likelihood. It also has
        ``converged``, ``gap``, ``n_iter`` and ``history``.

    Warns
    -----
    BoundDecreasedWarning
        If a step lowers the likelihood, which shows a mistake in one of the two steps.
    """

    def step(parameters: Any) -> tuple[float, Any]:
        result = e_step(parameters)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError("e_step must return a pair: the statistics and the log likelihood.")
        return result[1], m_step(result[0])

    run = climb_own(
        step, start, project, accelerate, tol=tol, max_iter=max_iter, verbose=verbose, label="em"
    )
    if not run.converged and run.n_iter >= max_iter:
        warn_unconverged("em", run.n_iter)
    return run
