"""Fixed rules for the low-dimensional integrals inside bounds."""

import functools
import itertools
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import special

Array = NDArray[np.float64]

#: The trapezoid rule's step in log t. Its error falls as exp(-pi**2 / step), here to 1e-17.
LOG_STEP = 0.25
#: How far below its peak, in nats, an integrand stops counting.
NEGLIGIBLE = 40.0


def log_trapezoid(log_low: float, log_high: float) -> Array:
    """Nodes ``t`` such that the integral of ``f(t) dt / t`` is ``LOG_STEP * f(t).sum()``.

    ``f`` must be negligible outside the two limits. The nodes lie on one fixed lattice, so
    moving a limit adds or drops nodes and moves none.
    """
    first, last = math.floor(log_low / LOG_STEP), math.ceil(log_high / LOG_STEP)
    return np.exp(LOG_STEP * np.arange(first, last + 1))


@functools.lru_cache(maxsize=16)
def gauss_hermite(n_nodes: int, dimension: int = 1) -> tuple[Array, Array]:
    """Nodes, one a row, and weights that average over a standard normal. Both are read-only."""
    line, mass = special.roots_hermitenorm(n_nodes)
    index = np.array(list(itertools.product(range(n_nodes), repeat=dimension)))
    nodes, weights = line[index], (mass / mass.sum())[index].prod(axis=1)
    nodes.flags.writeable = weights.flags.writeable = False
    return nodes, weights


def integrate_line(
    log_f: Callable[[Array], Array], centre: float, step: float, max_nodes: int = 100_000
) -> tuple[float, bool]:
    """The log of the integral of ``exp(log_f)`` over the real line, by the trapezoid rule.

    The grid grows from ``centre`` until both ends are negligible. Also returns whether they were.
    """
    batch = np.arange(1, 65)
    values = [log_f(np.array([centre]))]
    peak, finished = values[0][0], True
    for direction in (-step, step):
        for reach in range(0, max_nodes // 2, len(batch)):
            values.append(log_f(centre + direction * (reach + batch)))
            peak = max(peak, values[-1].max())
            if values[-1][-1] < peak - NEGLIGIBLE:
                break
        else:
            finished = False
    return float(special.logsumexp(np.concatenate(values)) + math.log(step)), finished
