"""Quadrature rules for the direct bound. ``_kernels/weights/direct.pxd`` has the maths."""

import functools
import math

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

STEPS = (0.6, 0.53, 0.47, 0.42, 0.38, 0.34, 0.31, 0.28)
GAUSS_NODES = 8


@functools.cache
def lattice_rules() -> Array:
    """One rule a row, finest last: its step, its error, then its Gauss nodes and weights."""
    return np.array([[step, lattice_error(step), *np.concatenate(_gauss(step))] for step in STEPS])


def lattice_error(step: float) -> float:
    """A limit on the trapezoid rule's error in ``E log G``, whatever the distribution of G.

    By Poisson summation it is at most ``2 sum_m |Gamma(2 pi i m / step)|``. The 2.01 covers m > 1.
    """
    return 2.01 * math.sqrt(step) * math.exp(-(math.pi**2) / step)


def _gauss(step: float) -> tuple[Array, Array]:
    """Nodes and weights that stand for the sum of f over 1, exp(-step), exp(-2 step), ...

    They are exact where f is a polynomial of degree up to 16 with f(0) = 0.
    """
    points = np.exp(-step * np.arange(200))
    basis = np.sqrt(points / points.sum())[:, None]
    while basis.shape[1] < GAUSS_NODES:
        basis = np.linalg.qr(np.column_stack([basis, points * basis[:, -1]]))[0]
    nodes, vectors = np.linalg.eigh(basis.T * points @ basis)
    return nodes, vectors[0] ** 2 * points.sum() / nodes
