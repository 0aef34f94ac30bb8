"""The conjugate priors of a Gaussian whose mean and precision are both unknown.

The features are ``P m``, ``-P / 2``, ``-m' P m / 2`` and ``log det P / 2``, for mean m and
precision P. A precision may be shared by several means; it then counts once in every total.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import digamma, gammaln

from vbcore import _kernels
from vbcore.families.conjugate import Conjugate, Gamma

LOG_2, LOG_2PI = math.log(2), math.log(2 * math.pi)


def outer(a: Any, b: Any) -> Any:
    return a[..., :, None] * b[..., None, :]


def whiten(covariance: Any, is_full: bool = True) -> Any:
    """The inverse lower Cholesky factors, or None unless every covariance is positive definite."""
    if not is_full:
        return 1 / np.sqrt(covariance) if np.all(covariance > 0) else None
    whitener = np.array(covariance, dtype=np.float64, order="C")
    if whitener.ndim < 2 or whitener.shape[-1] != whitener.shape[-2] or not whitener.size:
        raise ValueError(f"A matrix of shape {whitener.shape} cannot be a covariance.")
    stack = whitener.reshape(-1, *whitener.shape[-2:])
    return None if math.isnan(_kernels.mixture.whiten(stack)) else whitener


def _normal_kl(size: int, ratio: Any, distance: Any) -> float:
    """The expected KL of the means, given the ratio of the strengths and the scaled distance."""
    return float((size * (ratio - 1 - np.log(ratio)) + distance).sum() / 2)


@dataclass(frozen=True, eq=False)
class NormalGamma(Conjugate):
    """For each column, precision P ~ Gamma(shape, rate) and mean ~ N(mean, 1 / (strength P)).

    Columns share one precision where the last axis of ``shape`` and ``rate`` has length 1.
    """

    mean: Any
    strength: Any
    shape: Any
    rate: Any

    @property
    def precision(self) -> Gamma:
        return Gamma(self.shape, self.rate)

    def natural(self) -> tuple[Any, ...]:
        mean, strength, shape, rate = super().natural()
        return strength * mean, 2 * rate + strength * mean**2, strength, 2 * shape

    @classmethod
    def from_natural(cls, *natural: Any) -> Self:
        first, second, strength, dof = natural
        return cls(first / strength, strength, dof / 2, (second - first**2 / strength) / 2)

    def log_partition(self) -> Any:
        means = (LOG_2PI - np.log(self.strength)) * np.ones_like(self.mean) / 2
        return np.sum(means) + np.sum(self.precision.log_partition())

    def expectations(self) -> tuple[Any, ...]:
        precision, mean_log = self.precision.mean(), self.precision.expectations()[0]
        square = precision * np.square(self.mean) + 1 / self.strength
        return precision * self.mean, -precision / 2, -square / 2, mean_log / 2

    def kl(self, other: Self) -> float:
        # Not the natural form, whose terms cancel when the means are far from 0.
        gap = np.subtract(self.mean, other.mean)
        distance = other.strength * self.precision.mean() * gap**2
        ratio = np.divide(other.strength, self.strength)
        return self.precision.kl(other.precision) + _normal_kl(1, ratio, distance)

    def pooled(self, prior: Self) -> Self:
        """This posterior, had its columns shared one precision."""
        shape = prior.shape + np.sum(self.shape - prior.shape, axis=-1, keepdims=True)
        rate = prior.rate + np.sum(self.rate - prior.rate, axis=-1, keepdims=True)
        return replace(self, shape=shape, rate=rate)

    def sample(self, random_state: Any = None) -> Any:
        """Draw the mean and the variance."""
        rng = np.random.default_rng(random_state)
        variance = 1 / self.precision.sample(rng)
        return rng.normal(self.mean, np.sqrt(variance / self.strength)), variance

    def check(self) -> None:
        self._check_positive("strength", "shape", "rate")
        if not np.isfinite(self.mean).all():
            raise ValueError("The mean of a NormalGamma must be finite.")


@dataclass(frozen=True, eq=False)
class NormalWishart(Conjugate):
    """Precision P ~ Wishart(dof, inverse of scatter), and mean ~ N(mean, inverse of strength P).

    Several means share one precision where ``dof`` and ``scatter`` lack their leading axis.
    """

    mean: Any
    strength: Any
    dof: Any
    scatter: Any

    @property
    def size(self) -> int:
        return np.shape(self.scatter)[-1]

    def natural(self) -> tuple[Any, ...]:
        mean, strength, dof, scatter = super().natural()
        first = strength[..., None] * mean
        return first, scatter + outer(first, mean), strength, dof

    @classmethod
    def from_natural(cls, *natural: Any) -> Self:
        first, second, strength, dof = natural
        mean = first / strength[..., None]
        return cls(mean, strength, dof, second - outer(first, mean))

    def _halves(self) -> Any:
        return (np.asarray(self.dof)[..., None] - np.arange(self.size)) / 2

    def log_determinant_bias(self) -> Any:
        """``E log det P - log det E P``."""
        halves = self._halves()
        return digamma(halves).sum(-1) - self.size * np.log(halves[..., 0])

    def _factors(self) -> tuple[Any, Any]:
        """The scatter's whitener, and the log of the whitener's determinant."""
        if (whitener := whiten(self.scatter)) is None:
            raise ValueError("The scatter of a NormalWishart must be positive definite.")
        return whitener, np.log(whitener.diagonal(0, -2, -1)).sum(-1)

    def log_partition(self) -> Any:
        size = self.size
        means = size * (LOG_2PI - np.log(self.strength)) / 2
        gammas = gammaln(self._halves()).sum(-1) + size * (size - 1) / 4 * math.log(math.pi)
        return np.sum(means) + np.sum(gammas + (self._factors()[1] + size * LOG_2 / 2) * self.dof)

    def expectations(self) -> tuple[Any, ...]:
        whitener, log_root = self._factors()
        precision = np.asarray(self.dof)[..., None, None] * (whitener.mT @ whitener)
        mean_log = self.size * np.log(self.dof) + 2 * log_root + self.log_determinant_bias()
        pull = (precision @ np.asarray(self.mean)[..., None])[..., 0]
        square = (pull * self.mean).sum(-1) + np.divide(self.size, self.strength)
        return pull, -precision / 2, -square / 2, mean_log / 2

    def kl(self, other: Self) -> float:
        # Not the natural form, whose terms cancel when the means are far from 0.
        (whitener, log_root), halves, others = self._factors(), self._halves(), other._halves()
        trace = ((whitener @ other.scatter) * whitener).sum((-2, -1))
        gammas = ((halves - others) * digamma(halves) + gammaln(others) - gammaln(halves)).sum(-1)
        wishart = gammas + (other._factors()[1] - log_root) * other.dof
        wishart = wishart + (trace - self.size) * halves[..., 0]
        gap = whitener @ np.subtract(self.mean, other.mean)[..., None]
        distance = (gap * gap).sum((-2, -1)) * self.dof * other.strength
        ratio = np.divide(other.strength, self.strength)
        return float(wishart.sum()) + _normal_kl(self.size, ratio, distance)

    def pooled(self, prior: Self) -> Self:
        """This posterior, had its means shared one precision."""
        gained = np.reshape(self.scatter - prior.scatter, (-1, self.size, self.size)).sum(0)
        dof = prior.dof + np.sum(self.dof - prior.dof)
        return replace(self, dof=dof, scatter=prior.scatter + gained)

    def sample(self, random_state: Any = None) -> Any:
        """Draw the mean and the covariance, by Bartlett's decomposition."""
        rng = np.random.default_rng(random_state)
        dofs = np.asarray(self.dof)[..., None] - np.arange(self.size)
        bartlett = np.tril(rng.standard_normal(np.shape(self.scatter)), -1)
        bartlett += np.sqrt(rng.chisquare(dofs))[..., None] * np.eye(self.size)
        root = np.linalg.cholesky(self.scatter) @ np.linalg.inv(bartlett).mT
        noise = (root @ rng.standard_normal((*np.shape(self.mean), 1)))[..., 0]
        return self.mean + noise / np.sqrt(self.strength)[..., None], root @ root.mT

    def check(self) -> None:
        mean, _, dof, scatter = super().natural()
        self._check_positive("strength", "dof")
        if scatter.ndim < 2 or scatter.shape[-2:] != mean.shape[-1:] * 2:
            raise ValueError("The scatter of a NormalWishart must be square, as wide as its mean.")
        if not (np.isfinite(mean).all() and np.all(dof > self.size - 1)):
            raise ValueError(f"A NormalWishart needs a finite mean and dof above {self.size - 1}.")
        sd = np.sqrt(abs(scatter.diagonal(0, -2, -1)))
        if whiten(scatter) is None or not (abs(scatter - scatter.mT) <= 1e-8 * outer(sd, sd)).all():
            raise ValueError("The scatter of a NormalWishart must be symmetric positive definite.")
