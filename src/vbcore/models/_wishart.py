"""The inverse-Wishart prior on a covariance, and what it adds to a variational bound."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from vbcore._validation import check_number

Array = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class InverseWishart:
    """A distribution of covariance matrices, whose mean precision is ``df * inv(scale)``.

    Attributes
    ----------
    df : float
    scale : ndarray of shape (p, p)
    """

    df: float
    scale: Array

    @classmethod
    def prior(cls, df: Any, scale: Any, default: "InverseWishart") -> "InverseWishart":
        """The settings ``prior_df`` and ``prior_scale``, checked. None takes the default."""
        p = len(default.scale)
        df = default.df if df is None else check_number(df, "prior_df")
        if df <= p - 1:
            raise ValueError(f"prior_df must exceed {p - 1} in {p} dimension(s), but is {df:g}.")
        return cls(df, default.scale if scale is None else read_matrix(scale, p, "prior_scale"))

    def mapped(self, matrix: Array) -> "InverseWishart":
        """The distribution of ``matrix @ covariance @ matrix.T``."""
        return InverseWishart(self.df, matrix @ self.scale @ matrix.T)

    @functools.cached_property
    def log_constant(self) -> float:
        p, log_det = len(self.scale), np.linalg.slogdet(self.scale)[1]
        return self.df / 2 * (log_det - p * math.log(2)) - special.multigammaln(self.df / 2, p)

    def spread_terms(self, n: float, df: float) -> tuple[float, float]:
        """The part of a bound that depends on the posterior's ``df`` alone, and its slope.

        With this as prior, ``n`` normal draws and posterior mean precision Lambda, the rest is
        ``(n + self.df) log|Lambda| / 2 - tr(Lambda (self.scale + scatter)) / 2``.
        """
        p, exact = len(self.scale), n + self.df
        halves = half_dfs(df, p)
        value = (exact - df) / 2 * special.digamma(halves).sum() + special.gammaln(halves).sum()
        value += p / 2 * (df - exact * math.log(df / 2) + (p - 1) / 2 * math.log(math.pi))
        slope = (exact - df) * (special.zeta(2, halves).sum() / 4 - p / (2 * df))
        return value + self.log_constant, slope


def half_dfs(df: float, p: int) -> Array:
    """The arguments of the gamma functions that make up a multivariate one."""
    return (df - np.arange(p)) / 2


def read_matrix(value: Any, size: int, name: str) -> Array:
    """A positive definite matrix, given whole, as its diagonal or as a multiple of the identity."""
    matrix = np.asarray(value, dtype=np.float64)
    if matrix.shape in ((), (size,)):
        matrix = np.diag(np.ones(size) * matrix)
    if matrix.shape != (size, size):
        raise ValueError(
            f"{name} must be a number, {size} numbers or a {size} by {size} matrix, "
            f"but has shape {matrix.shape}."
        )
    if np.isfinite(matrix).all() and (matrix.diagonal() > 0).all():
        sd = np.sqrt(matrix.diagonal())
        correlation = matrix / sd / sd[:, None]
        if np.allclose(correlation, correlation.T) and (np.linalg.eigvalsh(correlation) > 0).all():
            return (matrix + matrix.T) / 2
    raise ValueError(f"{name} must be finite, symmetric and positive definite.")
