"""The Dirichlet distribution that stands for the posterior of the weights."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from vbcore._validation import check_number

Array = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class DirichletPosterior:
    """A Dirichlet over the weights, or one for each problem of a batch.

    Attributes
    ----------
    concentration : ndarray of shape (K,) or (B, K)
        The parameters.
    """

    concentration: Array

    @property
    def mean(self) -> Array:
        """The mean of each weight."""
        return self.concentration / self._size

    @property
    def std(self) -> Array:
        """The standard deviation of each weight."""
        return np.sqrt(self.mean * (1 - self.mean) / (self._size + 1))

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """The lower and upper ends of each weight's equal-tailed credible interval."""
        tail = (1 - check_number(level, "level", high=1.0)) / 2
        own, rest = self.concentration, self._size - self.concentration
        low, high = (
            np.where(rest > 0, special.betaincinv(own, rest, p), 1.0) for p in (tail, 1 - tail)
        )
        return low, high

    def log_density(self, weights: ArrayLike) -> Array:
        """The log density at points of the simplex, which lie along the last axis."""
        a = self.concentration
        terms = special.xlogy(a - 1, weights) - special.gammaln(a)
        return terms.sum(axis=-1) + special.gammaln(a.sum(axis=-1))

    @property
    def _size(self) -> Array:
        return self.concentration.sum(axis=-1, keepdims=True)


def match_moments(mean: Array, variance: Array) -> Array:
    """The Dirichlet of each row's mean, whose weights' variances sum to that row's ``variance``."""
    size = (mean * (1 - mean)).sum(axis=1) / variance - 1
    return mean * np.maximum(size, np.finfo(float).eps)[:, None]
