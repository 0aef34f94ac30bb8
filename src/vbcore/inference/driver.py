"""The one loop that every model runs on.

:func:`climb` repeats a step that never lowers an objective. :func:`settle` repeats a sweep that
has none. :func:`best_run` picks among restarts, and :func:`warn_unconverged` tells the user of a
fit that stopped early.
"""

import math
import warnings
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vbcore._validation import check_number
from vbcore.inference.acceleration import Anderson, Squarem
from vbcore.inference.progress import Progress

#: A round of jumps and mixing takes several passes, which steps that shrink quickly do not repay.
_WORTH_MIXING = 1.4
#: Where mixing fails to arrive, the path is a long ridge on which gains come in fits and starts.
#: So many rounds are remembered, and so many times what they gained may be left.
_RIDGE_ROUNDS, _RIDGE_MARGIN = 8, 4.0


class BoundDecreasedWarning(RuntimeWarning):
    """A step lowered an objective that it can only raise: the step or the bound is wrong."""


class Step(NamedTuple):
    """What one pass over the data gives."""

    #: The objective at the state that the step was given.
    objective: float
    #: The next state, in new arrays.
    state: Any
    #: A certified limit on the remaining gain, if the model has one. It replaces the estimate.
    gap: float | None = None
    #: Anything else found at the given state; the run returns that of its final state.
    extra: Any = None


@dataclass(frozen=True, eq=False)
class Run:
    """The end of a run. ``objective`` is the value at ``state``."""

    state: Any = field(repr=False)
    objective: float
    converged: bool
    #: The remaining gain: certified or estimated by `climb`, the last change for `settle`.
    gap: float
    #: The objective of the current state after each pass.
    history: NDArray[np.float64] = field(repr=False)
    extra: Any = field(default=None, repr=False)

    @property
    def n_iter(self) -> int:
        return len(self.history)


def climb(
    step: Callable[[Any], Step],
    start: Any,
    *,
    tol: float,
    max_iter: int,
    accelerate: bool = True,
    project: Callable[[Any], Any] | None = None,
    rounding: float = 1e-12,
    noise: float | None = None,
    excuse: Callable[[Any], float] | None = None,
    memory: int = 0,
    verbose: bool = False,
    label: str = "EM",
) -> Run:
    """Repeat ``step`` until at most ``tol`` is left to gain, or for ``max_iter`` passes.

    With ``accelerate``, two plain steps are followed by a jump and one more step, whose result
    is kept only if it is no worse. ``project`` repairs a jump that left the parameter space, or
    returns None to refuse it; so does a step that fails or gives NaN there. Jumps are measured
    in the state's own coordinates, so keep those on like scales.

    ``excuse(state)``, asked only after a fall, is how large a one ill conditioning there explains.

    With ``memory`` above 0, Anderson mixing of that many steps follows each jump for as long as it
    gains. The state must then be one vector, and ``project`` must leave only legal states.

    A change within ``rounding * |objective|`` is noise, as is one within ``noise`` (by default,
    ``rounding`` itself). A larger fall stops the run, unconverged, at the best state, with a
    :class:`BoundDecreasedWarning`.
    """
    tol = check_number(tol, "tol")
    least_noise = rounding if noise is None else noise
    squarem = Squarem()
    anderson = Anderson(memory, len(start)) if accelerate and memory else None
    if anderson is not None:
        step = _remembered(step, anderson)
    remaining = (
        _RemainingGain(3, 1.0) if anderson is None else _RemainingGain(_RIDGE_ROUNDS, _RIDGE_MARGIN)
    )
    with Progress(max_iter, verbose, label) as progress:
        state, here = start, step(start)
        progress.record(finite_objective(here.objective, label, 1))
        gap = math.inf if here.gap is None else here.gap
        while gap > tol and progress.passes_left:
            before, previous = state, here
            state, here = previous.state, step(previous.state)
            gain = (
                finite_objective(here.objective, label, len(progress.history) + 1)
                - previous.objective
            )
            noise = max(rounding * abs(previous.objective), least_noise)
            if gain < -noise and not (excuse and gain > -excuse(state)):
                progress.record(previous.objective)
                _alarm(label, -gain, len(progress.history))
                state, here, gap = before, previous, math.inf
                break
            progress.record(here.objective)

            if accelerate:
                squarem.observe(before, state, here.state)
            estimate = remaining.update(here.objective, gain, noise, squarem.slowness)
            gap = estimate if here.gap is None else here.gap
            is_slow = squarem.slowness > (1 if anderson is None else _WORTH_MIXING)
            if not is_slow or gap <= tol or progress.passes_left < 2 or remaining.is_checking:
                continue
            jump = squarem.propose(before, state, here.state)
            if landing := _land(step, jump, project, here.objective, progress):
                state, here = landing
                gap = math.inf if here.gap is None else here.gap
                squarem.accepted()
                remaining.jumped()
            else:
                squarem.rejected()
            if anderson is None or gap <= tol:
                continue
            least_gain = max(tol / 1000, noise)
            mixed, here, has_arrived = _mix(
                step, anderson, state, here, project, least_gain, progress
            )
            if mixed is not state:
                state, gap = mixed, math.inf if here.gap is None else here.gap
                remaining.jumped()
            if has_arrived:
                remaining.arrived()
    return Run(state, here.objective, gap <= tol, gap, np.array(progress.history), here.extra)


class _RemainingGain:
    """Estimates what is left to gain, on the view that plain gains shrink geometrically.

    A small gain is no guide, since slow EM takes thousands of them. A jump stirs up quick modes
    that hide the slow one, so the slowest rate seen lately counts, and what recent jumps gained.
    """

    def __init__(self, n_rounds: int, margin: float) -> None:
        self._margin = margin
        self._last_gain: float | None = None
        self._slowness: deque[float] = deque(maxlen=5)
        self._objectives: deque[float] = deque(maxlen=n_rounds)
        self._estimates = deque([math.inf], maxlen=2)
        self._has_jumped = False

    def jumped(self) -> None:
        self._last_gain, self._has_jumped = None, True

    def arrived(self) -> None:
        """Jumps have stopped gaining, so forget what they gained, and judge by plain steps."""
        self._objectives.clear()

    @property
    def is_checking(self) -> bool:
        """Whether one more plain step may be all that it takes to finish."""
        return self._has_jumped and len(self._objectives) == 1

    def update(self, objective: float, gain: float, noise: float, slowness: float) -> float:
        last_gain, self._last_gain = self._last_gain, gain
        self._slowness.append(slowness)
        self._objectives.append(objective)
        # The objective converges at the square of the state's rate.
        estimate = max(gain, 0.0) * max(self._slowness) / 2
        if last_gain is None and not self._has_jumped and gain != 0:
            estimate = math.inf
        elif last_gain is not None and gain > noise:
            series = gain**2 / (last_gain - gain) if gain < last_gain else math.inf
            estimate = max(estimate, series)
        if self._has_jumped and (lately := objective - self._objectives[0]) > noise:
            estimate = max(estimate, self._margin * lately)
        self._estimates.append(0.0 if estimate <= noise else estimate)
        return max(self._estimates)


def _land(
    step: Callable[[Any], Step],
    jump: Any,
    project: Callable[[Any], Any] | None,
    to_beat: float,
    progress: Progress,
) -> tuple[Any, Step] | None:
    """Step from a jump, and return the state reached and its step, if it is good enough."""
    with np.errstate(all="ignore"):
        if project is not None and (jump := project(jump)) is None:
            return None
        steadied = _attempt(step, jump)
        progress.record(to_beat)
        if steadied is None:
            return None
        there = _attempt(step, steadied.state)
    if there is None or there.objective < to_beat:
        progress.record(to_beat)
        return None
    progress.record(there.objective)
    return steadied.state, there


def _remembered(step: Callable[[Any], Step], anderson: Anderson) -> Callable[[Any], Step]:
    def remembering(state: Any) -> Step:
        result = step(state)
        if math.isfinite(result.objective):
            anderson.record(state, result.state)
        return result

    return remembering


def _mix(
    step: Callable[[Any], Step],
    anderson: Anderson,
    state: Any,
    here: Step,
    project: Callable[[Any], Any] | None,
    least_gain: float,
    progress: Progress,
) -> tuple[Any, Step, bool]:
    """Take Anderson's proposals until one fails or, which it reports, changes next to nothing."""
    with np.errstate(all="ignore"):
        while progress.passes_left:
            jump = anderson.propose(state, here.state)
            # A fixed point that lies behind is a saddle, which the plain steps are leaving.
            if jump is None or not (jump - state) @ (here.state - state) > 0:
                break
            if project is not None and (jump := project(jump)) is None:
                break
            there = _attempt(step, jump)
            gain = -math.inf if there is None else there.objective - here.objective
            if there is not None and gain > 0:
                state, here = jump, there
            progress.record(here.objective)
            if gain < least_gain:
                return state, here, gain > -least_gain
    return state, here, False


def _attempt(step: Callable[[Any], Step], state: Any) -> Step | None:
    try:
        result = step(state)
    except (ArithmeticError, ValueError):  # LinAlgError is a ValueError
        return None
    return result if math.isfinite(result.objective) else None


def finite_objective(objective: float, label: str, n_pass: int) -> float:
    if not math.isfinite(objective):
        raise FloatingPointError(f"{label}: the objective is {objective} at pass {n_pass}.")
    return objective


def _alarm(label: str, fall: float, n_pass: int) -> None:
    warnings.warn(
        f"{label}: the objective fell by {fall:.3g} at pass {n_pass}, which a correct step and "
        "bound cannot do. The run stopped at the best state so far.",
        BoundDecreasedWarning,
        stacklevel=4,
    )


def settle(
    sweep: Callable[[], float],
    *,
    tol: float,
    max_iter: int,
    window: int = 1,
    verbose: bool = False,
    label: str = "sweeps",
) -> Run:
    """Repeat an in-place ``sweep`` that climbs no objective, watching the figure it returns.

    It has settled when the figure has moved by at most ``tol`` a sweep over the last ``window``.
    """
    tol = check_number(tol, "tol")
    change = math.inf
    with Progress(max_iter, verbose, label) as progress:
        history = progress.history
        while change > tol and progress.passes_left:
            progress.record(finite_objective(sweep(), label, len(history) + 1))
            if len(history) > window:
                recent = history[-window - 1 :]
                change = (max(recent) - min(recent)) / window
    return Run(None, history[-1], change <= tol, change, np.array(history))


def best_run(runs: Iterable[Run], key: Callable[[Run], Any] = lambda run: run.objective) -> Run:
    """The best of several restarts; the first wins a tie. Pass a generator to hold only two."""
    return max(runs, key=key)


def warn_unconverged(label: str, n_iter: int, advice: str = "Raise max_iter or tol.") -> None:
    """Tell the user that a fit stopped early. Call it from the public function itself."""
    # Imported here because scikit-learn takes most of a second to load.
    from sklearn.exceptions import ConvergenceWarning

    message = f"{label} stopped after {n_iter} passes without converging. {advice}"
    warnings.warn(message, ConvergenceWarning, stacklevel=3)
