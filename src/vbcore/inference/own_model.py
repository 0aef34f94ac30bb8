"""Runs a user's own step on the driver, knowing nothing of its parameter space.

Outside that space a likelihood can be finite, and even higher than its true maximum: a negative
mixture weight is the usual case. So a jump may cross none of the walls that parameters commonly
have. Plain steps cross them freely, so the rule costs speed at worst.
"""

import copy
from collections.abc import Callable
from itertools import starmap
from typing import Any

import numpy as np

from vbcore.inference.driver import Run, Step, climb
from vbcore.inference.state import leaves, map_state, matching_leaves

_RETREATS = 8
_SLACK = 1e-9


def climb_own(
    step: Callable[[Any], tuple[Any, Any]],
    start: Any,
    project: Callable[[Any], Any] | None,
    accelerate: bool,
    **options: Any,
) -> Run:
    """`climb`, for a ``step`` that returns the objective and the next state."""
    latest = start

    def guarded(state: Any) -> Step:
        nonlocal latest
        # Copies, because a user's step may work in place or reuse its output arrays.
        objective, following = step(copy.deepcopy(state))
        if np.ndim(objective) != 0:
            raise TypeError(
                f"The objective must be one number, not of shape {np.shape(objective)}."
            )
        latest = copy.deepcopy(following)
        return Step(float(objective), latest)

    def stay_inside(jump: Any) -> Any:
        for _ in range(_RETREATS):
            if all(starmap(_same_side, matching_leaves(jump, latest))) and _sums_hold(jump, latest):
                return jump
            jump = map_state(lambda far, near: (far + near) / 2, jump, latest)
        return None

    accelerate = accelerate and all(np.asarray(x).dtype.kind in "fiu" for x in leaves(start))
    return climb(guarded, start, project=project or stay_inside, accelerate=accelerate, **options)


def _same_side(jump: Any, plain: Any) -> Any:
    """Whether no entry crosses -1, 0 or 1, and no positive definite matrix stops being so."""
    jump, plain = np.asarray(jump), np.asarray(plain)
    if plain.dtype.kind != "f":
        return np.array_equal(jump, plain)
    for wall in (-1, 0, 1):
        if np.any(np.sign(jump - wall) != np.sign(plain - wall)):
            return False
    if plain.ndim < 2 or plain.shape[-1] != plain.shape[-2] or not np.allclose(plain, plain.mT):
        return True
    return np.all((np.linalg.eigvalsh(jump) > 0) | (np.linalg.eigvalsh(plain) <= 0))


def _sums_hold(jump: Any, plain: Any) -> bool:
    """Whether probabilities that leave the last one implicit still sum to less than 1."""
    pairs = [(np.asarray(a), np.asarray(b)) for a, b in matching_leaves(jump, plain)]
    shares = [(a, b) for a, b in pairs if b.ndim == 0 and 0 < b < 1]
    vectors = [(a, b) for a, b in pairs if b.ndim] + [np.reshape(shares, (-1, 2)).T]
    return not any(
        np.any((b >= 0).all(-1) & (b.sum(-1) < 1 - _SLACK) & (a.sum(-1) >= 1)) for a, b in vectors
    )
