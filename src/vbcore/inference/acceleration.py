"""Two ways to jump ahead of a slowly converging step.

SQUAREM (Varadhan and Roland 2008) follows the path of two plain steps, and works anywhere.
Anderson mixing aims at the fixed point of a linear model of many, and is far quicker near one.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vbcore.inference.state import leaves, map_state

_GROWTH = 4.0
_RIDGE = 1e-10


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


class Anderson:
    """Remembers the last few steps of a state that is one vector."""

    def __init__(self, memory: int, size: int) -> None:
        self._images, self._moves = np.empty((2, min(memory, size) + 1, size))
        self._n_seen = 0

    def record(self, state: NDArray[Any], image: NDArray[Any]) -> None:
        slot = self._n_seen % len(self._images)
        self._images[slot], self._moves[slot] = image, image - state
        self._n_seen += 1

    def propose(self, state: NDArray[Any], image: NDArray[Any]) -> NDArray[Any] | None:
        """The blend of remembered steps that would move least, given the step from ``state``."""
        move = image - state
        changes = self._moves[: self._n_seen] - move
        gram = changes @ changes.T
        gram.flat[:: len(gram) + 1] = gram.diagonal() * (1 + _RIDGE) + 1e-300
        try:
            blend = np.linalg.solve(gram, changes @ move)
        except np.linalg.LinAlgError:
            return None
        return image - blend @ (self._images[: self._n_seen] - image)


def _difference(after: Any, before: Any) -> Any:
    """``after - before``, but 0 for an entry that rests at infinity, such as a log of 0."""
    with np.errstate(invalid="ignore"):
        change = np.subtract(after, before)
    return change if np.isfinite(change).all() else np.where(after == before, 0, change)


def _squared_norm(state: Any) -> float:
    # Not BLAS, whose sums depend on its thread count.
    return sum(float(np.square(leaf, dtype=np.float64).sum()) for leaf in leaves(state))
