"""SQUAREM (Varadhan and Roland 2008): jump ahead along the path of two plain steps."""

import math
from typing import Any

import numpy as np

from vbcore.inference.state import leaves, map_state

_GROWTH = 4.0


class Squarem:
    """Proposes jumps, and learns from their fate how far it may go."""

    def __init__(self) -> None:
        self._longest = _GROWTH
        self._length = 1.0
        #: About 1 / (1 - rate of convergence), from the last three states.
        self.slowness = 1.0

    def propose(self, start: Any, first: Any, second: Any) -> Any:
        """The state to try after three successive ones, or None if a plain step is as good."""
        velocity = map_state(_difference, first, start)
        bend = map_state(lambda v, a, b: _difference(b, a) - v, velocity, first, second)
        speed, curvature = _squared_norm(velocity), _squared_norm(bend)
        self.slowness = math.sqrt(speed / curvature) if 0 < curvature < math.inf else 1.0
        length = self._length = min(self.slowness, self._longest)
        if not length > 1:
            return None
        return map_state(lambda x, v, b: x + 2 * length * v + length**2 * b, start, velocity, bend)

    def accepted(self) -> None:
        if self._length == self._longest:
            self._longest *= _GROWTH

    def rejected(self) -> None:
        self._longest = max(self._length / _GROWTH, 2.0)


def _difference(after: Any, before: Any) -> Any:
    """``after - before``, but 0 for an entry that rests at infinity, such as a log of 0."""
    with np.errstate(invalid="ignore"):
        change = np.subtract(after, before)
    return change if np.isfinite(change).all() else np.where(after == before, 0, change)


def _squared_norm(state: Any) -> float:
    # Not BLAS, whose sums depend on its thread count.
    return sum(float(np.square(leaf, dtype=np.float64).sum()) for leaf in leaves(state))
