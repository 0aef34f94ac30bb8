"""The Student-t density, in ``eta = 1 / df`` so that the Gaussian is no special case.

A location and scatter are held as the affine map ``[-R location, R]`` that whitens a row of the
table, with R lower triangular.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import special
from scipy.linalg import lapack

from vbcore import _kernels
from vbcore.models._table import Table

Array = NDArray[np.float64]

# log(Gamma((df + 1) / 2) / Gamma(df / 2) / sqrt(df / 2)) by power of eta, to 1e-16 below 0.03.
_SERIES = {1: -1 / 4, 3: 1 / 24, 5: -1 / 20, 7: 17 / 112, 9: -31 / 36}


def log_constant(eta: float, p: int) -> tuple[float, float, float]:
    """The log density at the centre, for unit scatter, and its two derivatives in eta."""
    value, slope, bend = -p / 2 * math.log(2 * math.pi), 0.0, 0.0
    for j in range(p % 2, p, 2):
        ratio = j / (1 + j * eta)
        value, slope, bend = value + math.log1p(j * eta), slope + ratio, bend - ratio**2
    if p % 2 and eta < 0.03:
        for k, c in _SERIES.items():
            value += c * eta**k
            slope += c * k * eta ** (k - 1)
            bend += c * k * (k - 1) * eta ** max(k - 2, 0)
    elif p % 2:
        a = 0.5 / eta
        first = special.digamma(a + 0.5) - special.digamma(a) - eta
        second = special.zeta(2, a + 0.5) - special.zeta(2, a) + eta / a
        value += math.lgamma(a + 0.5) - math.lgamma(a) - math.log(a) / 2
        slope -= 2 * a**2 * first
        bend += 8 * a**3 * first + 4 * a**4 * second
    return value, slope, bend


def eta_terms(tail: tuple[float, ...], n: float, eta: float, p: int) -> tuple[float, float, float]:
    """The log likelihood of whitened rows, its slope in eta and minus its second derivative."""
    value, slope, bend = log_constant(eta, p)
    half = (1 + p * eta) / 2
    return (
        n * value - half * tail[0],
        n * slope - p / 2 * tail[0] - half * tail[1],
        p * tail[1] + half * tail[2] - n * bend,
    )


def tail_sums(table: Table, distances: Array, eta: float) -> tuple[tuple[float, ...], Array]:
    """The sums that `eta_terms` needs, and each row's EM weight times its sample weight."""
    weights = np.empty(len(distances))
    sums = table.total(
        lambda rows: _kernels.student_t.tail(
            distances[rows], table.weights[rows], eta, weights[rows]
        ),
        2.0,
    )
    weights *= 1 + (table.width - 1) * eta
    return sums, weights


def log_densities(distances: Array, eta: float, p: int) -> Array:
    """Of whitened rows at these squared distances."""
    tail = np.log1p(eta * distances) / eta if eta else distances
    return log_constant(eta, p)[0] - (1 + p * eta) / 2 * tail


def log_tail_probabilities(distances: Array, eta: float, p: int) -> Array:
    """The log chance that a whitened row lies beyond each squared distance."""
    chance = (
        special.fdtrc(p, 1 / eta, distances / p) if eta > 1e-9 else special.chdtrc(p, distances)
    )
    is_far = chance < 1e-300
    result = np.log(np.where(is_far, 1, chance))
    # Where that underflows, the density of the distance over its rate of decay stands in.
    far = distances[is_far]
    radial = p / 2 * math.log(math.pi) - math.lgamma(p / 2) + (p / 2 - 1) * np.log(far)
    decay = (1 + p * eta) / (2 + 2 * eta * far) - p / (2 * far)
    result[is_far] = log_densities(far, eta, p) + radial - np.log(decay)
    return result


def whitening(location: Array, scatter: Array) -> Array:
    root = lapack.dtrtri(np.linalg.cholesky(scatter), lower=True)[0]
    affine = np.empty((len(root), len(root) + 1))
    affine[:, 0], affine[:, 1:] = -root @ location, root
    return affine


def location_and_scatter(affine: Array) -> tuple[Array, Array]:
    root = lapack.dtrtri(affine[:, 1:], lower=True)[0]
    return -root @ affine[:, 0], root @ root.T


def log_determinant(affine: Array) -> float:
    return float(np.log(affine.diagonal(1)).sum())


def squared(affine: Array) -> Array:
    """The map that also keeps a row's leading 1, so that another map can follow it."""
    return np.concatenate([np.eye(1, affine.shape[1]), affine])


def small_maps(entries: Array, p: int) -> Array:
    """Maps near the identity, from their free entries along the last axis, the diagonal logged."""
    maps = np.zeros((*entries.shape[:-1], p, p + 1))
    maps[..., free_entries(p)] = entries
    rows = np.arange(p)
    maps[..., rows, rows + 1] = np.exp(maps[..., rows, rows + 1])
    return maps


def free_entries(p: int) -> NDArray[np.bool_]:
    return np.arange(p + 1) <= np.arange(1, p + 1)[:, None]


def centred(moments: Array) -> tuple[Array, Array]:
    """The mean, and the sum of squares about it, from the moments of a table."""
    mean = moments[0, 1:] / moments[0, 0]
    return mean, moments[1:, 1:] - moments[0, 0] * mean[:, None] * mean
