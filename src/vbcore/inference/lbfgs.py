"""SciPy's L-BFGS-B, counted in passes and stopped on the remaining gain, as the driver is."""

import math
from collections import deque
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import optimize

from vbcore._blocks import serial_blas
from vbcore._validation import check_number
from vbcore.inference.driver import Run, finite_objective
from vbcore.inference.progress import Progress

Array = NDArray[np.float64]


def lbfgs(
    function: Callable[[Array], tuple[float, Array]],
    start: ArrayLike,
    *,
    tol: float,
    max_iter: int,
    lower: ArrayLike = -math.inf,
    upper: ArrayLike = math.inf,
    gap: Callable[[Array, Array], float] | None = None,
    memory: int = 20,
    rounding: float = 1e-12,
    verbose: bool = False,
    label: str = "L-BFGS",
) -> Run:
    """Maximise ``function(x) -> (value, gradient)`` over a box. Each call is one pass.

    The run has converged when at most ``tol`` is left to gain: by the certificate
    ``gap(x, gradient)`` if there is one, or else if the whole gradient lay along the flattest
    direction met lately. Keep the coordinates on like scales. Away from the start, a value that
    is not finite, or an arithmetic error, marks a point to back away from.
    """
    tol = check_number(tol, "tol")
    start = np.clip(np.asarray(start, dtype=np.float64), lower, upper)
    box = optimize.Bounds(*np.broadcast_arrays(lower, upper, start)[:2])
    is_boxed = np.isfinite(box.lb).any() or np.isfinite(box.ub).any()
    options = {"maxcor": memory, "ftol": 0, "gtol": 0, "maxiter": 2**31 - 1, "maxfun": 2**31 - 1}
    with Progress(max_iter, verbose, label) as progress, serial_blas():
        search = _Search(function, start, box, gap, tol, rounding, progress, label)
        try:
            # SciPy gives up when a line search fails. A fresh memory often gets further.
            while search.remaining > tol:
                before = search.value
                optimize.minimize(
                    search.loss,
                    search.x,
                    jac=True,
                    method="L-BFGS-B",
                    bounds=box if is_boxed else None,
                    options=options,
                )
                if search.value - before <= search.noise:
                    search.stall()
                    break
        except _Finished:
            pass
    left = search.remaining
    return Run(search.x, search.value, left <= tol, left, np.array(progress.history))


class _Finished(Exception):
    """Leaves SciPy's loop, even in the middle of a line search."""


class _Search:
    """Keeps the best point so far, and an estimate of what is left to gain from it."""

    def __init__(
        self,
        function: Callable[[Array], tuple[float, Array]],
        start: Array,
        box: optimize.Bounds,
        gap: Callable[[Array, Array], float] | None,
        tol: float,
        rounding: float,
        progress: Progress,
        label: str,
    ) -> None:
        self._function, self._box, self._gap = function, box, gap
        self._tol, self._rounding, self._progress = tol, rounding, progress
        self._flatness: deque[float] = deque(maxlen=30)
        value, self._gradient = function(start)
        self.x, self.value = start, finite_objective(float(value), label, 1)
        progress.record(self.value)
        self.remaining = self._estimate(math.inf)

    @property
    def noise(self) -> float:
        return self._rounding * max(abs(self.value), 1.0)

    def loss(self, x: Array) -> tuple[float, Array]:
        if np.array_equal(x, self.x):
            return -self.value, -self._gradient
        if not self._progress.passes_left:
            raise _Finished
        try:
            with np.errstate(all="ignore"):
                value, gradient = self._function(x.copy())
        except (ArithmeticError, np.linalg.LinAlgError):
            value, gradient = math.nan, self._gradient
        move = x - self.x
        if not (math.isfinite(value) and np.isfinite(gradient).all()):
            # The line search cannot use infinity. Show it a parabola that peaks a tenth of the way.
            value = self.value - 4 * abs(float(move @ self._gradient))
            gradient = -9 * self._gradient
        elif value > self.value:
            if (bend := move @ (self._gradient - gradient)) > 0:
                self._flatness.append(float(move @ move / bend))
            gain = value - self.value
            self.x, self.value, self._gradient = x.copy(), float(value), gradient
            self.remaining = self._estimate(gain)
        self._progress.record(self.value)
        if self.remaining <= self._tol:
            raise _Finished
        return -value, -gradient

    def stall(self) -> None:
        """No step helps. That is convergence if the gradient promises no more than noise."""
        if self._gap is None:
            promised = self._squared_slope() * min(self._flatness, default=1.0) / 2
            self.remaining = 0.0 if promised <= max(self.noise, self._tol) else promised

    def _squared_slope(self) -> float:
        pinned = np.where(self._gradient > 0, self.x >= self._box.ub, self.x <= self._box.lb)
        free = self._gradient[~pinned]
        return float(free @ free)

    def _estimate(self, gain: float) -> float:
        if self._gap is not None:
            left = self._gap(self.x, self._gradient)
        elif (slope := self._squared_slope()) == 0:
            left = 0.0
        else:
            left = max(gain, slope * max(self._flatness, default=math.inf) / 2)
        return 0.0 if left <= self.noise else left
