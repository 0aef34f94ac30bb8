"""Two ways to jump ahead of a slowly converging step.

SQUAREM (Varadhan and Roland 2008) follows the path of two plain steps, and works anywhere.
Anderson mixing aims at the fixed point of a linear model of many, and is far quicker near one.
"""

import math
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vbcore import _kernels
from vbcore.inference.state import map_state, matching_leaves

_GROWTH = 4.0
_RIDGE = 1e-10


class Squarem:
    """Proposes jumps, and learns from their fate how far it may go."""

    def __init__(self) -> None:
        self._longest = _GROWTH
        self._length = 1.0
        #: About 1 / (1 - rate of convergence), from the last three states.
        self.slowness = 1.0

    def observe(self, start: Any, first: Any, second: Any) -> None:
        """Measure the path through three successive states."""
        speed = curvature = 0.0
        for path in matching_leaves(start, first, second):
            own = _kernels.path.speed_and_curvature(*_flat(*path))
            speed, curvature = speed + own[0], curvature + own[1]
        self.slowness = math.sqrt(speed / curvature) if 0 < curvature < math.inf else 1.0

    def propose(self, start: Any, first: Any, second: Any) -> Any:
        """The state to try next, further along the path that was observed."""
        length = self._length = min(self.slowness, self._longest)

        def extend(x: Any, y: Any, z: Any) -> Any:
            velocity = _difference(y, x)
            return x + 2 * length * velocity + length**2 * (_difference(z, y) - velocity)

        return map_state(extend, start, first, second)

    def accepted(self) -> None:
        if self._length == self._longest:
            self._longest *= _GROWTH

    def rejected(self) -> None:
        self._longest = max(self._length / _GROWTH, 2.0)


class Anderson:
    """Remembers the last few steps of a state that is one vector."""

    def __init__(self, memory: int, size: int) -> None:
        self._steps: deque[tuple[NDArray[Any], NDArray[Any]]] = deque(maxlen=min(memory, size) + 1)

    def record(self, state: NDArray[Any], image: NDArray[Any]) -> None:
        """Neither array may change afterwards."""
        self._steps.append((state, image))

    def propose(self, state: NDArray[Any], image: NDArray[Any]) -> NDArray[Any] | None:
        """The blend of remembered steps that would move least, given the step from ``state``."""
        states, images = map(np.array, zip(*self._steps, strict=True))
        move = image - state
        changes = images - states
        changes -= move
        gram = changes @ changes.T
        gram.flat[:: len(gram) + 1] = gram.diagonal() * (1 + _RIDGE) + 1e-300
        try:
            blend = np.linalg.solve(gram, changes @ move)
        except np.linalg.LinAlgError:
            return None
        images -= image
        return image - blend @ images


def _difference(after: Any, before: Any) -> Any:
    """``after - before``, but 0 for an entry that rests at infinity, such as a log of 0."""
    with np.errstate(invalid="ignore"):
        change = np.subtract(after, before)
    return change if np.isfinite(change).all() else np.where(after == before, 0, change)


def _flat(start: Any, first: Any, second: Any) -> Any:
    """Matching leaves as vectors of one floating type. A start may be a number for an array."""
    second = np.asarray(second)
    dtype = np.float32 if second.dtype.char == "f" else np.float64
    start, first = np.asarray(start, dtype), np.asarray(first, dtype)
    if start.shape != second.shape:
        start, first, second = np.broadcast_arrays(start, first, second)
    return start.ravel(), first.ravel(), second.astype(dtype, copy=False).ravel()
