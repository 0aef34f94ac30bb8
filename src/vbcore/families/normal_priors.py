"""The conjugate priors of a Gaussian whose mean and precision are both unknown.

The features are ``P m``, ``-P / 2``, ``-m' P m / 2`` and ``log det P / 2``, for mean m and
precision P. A precision may be shared by several means; it then counts once in every total.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import digamma, multigammaln

from vbcore.families.conjugate import Conjugate, Gamma

LOG_2PI = float(np.log(2 * np.pi))


def outer(a: Any, b: Any) -> Any:
    return a[..., :, None] * b[..., None, :]


def _normal_kl(size: int, ratio: Any, distance: Any) -> float:
    """The expected KL of the means, given the ratio of the strengths and the scaled distance."""
    return float(np.sum(size * (ratio - 1 - np.log(ratio)) + distance) / 2)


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

    def log_determinant_bias(self) -> Any:
        """``E log det P - log det E P``."""
        halves = (np.asarray(self.dof)[..., None] - np.arange(self.size)) / 2
        return digamma(halves).sum(-1) - self.size * np.log(np.divide(self.dof, 2))

    def _wishart_partition(self) -> Any:
        half_dof = np.divide(self.dof, 2)
        log_determinant = np.linalg.slogdet(np.divide(self.scatter, 2))[1]
        return multigammaln(half_dof, self.size) - half_dof * log_determinant

    def log_partition(self) -> Any:
        means = self.size * (LOG_2PI - np.log(self.strength)) / 2
        return np.sum(means) + np.sum(self._wishart_partition())

    def _mean_precision(self) -> tuple[Any, Any]:
        """``E P`` and ``E log det P``."""
        # On the scale of correlations, so that the columns' units cost no accuracy.
        sd = np.sqrt(np.diagonal(self.scatter, axis1=-2, axis2=-1))
        inverse = np.linalg.inv(self.scatter / outer(sd, sd)) / outer(sd, sd)
        precision = np.asarray(self.dof)[..., None, None] * inverse
        log_determinant = self.size * np.log(self.dof) - np.linalg.slogdet(self.scatter)[1]
        return precision, log_determinant + self.log_determinant_bias()

    def expectations(self) -> tuple[Any, ...]:
        precision, mean_log = self._mean_precision()
        pull = (precision @ np.asarray(self.mean)[..., None])[..., 0]
        square = (pull * self.mean).sum(-1) + np.divide(self.size, self.strength)
        return pull, -precision / 2, -square / 2, mean_log / 2

    def kl(self, other: Self) -> float:
        # Not the natural form, whose terms cancel when the means are far from 0.
        precision, mean_log = self._mean_precision()
        trace = (precision * np.subtract(other.scatter, self.scatter)).sum((-2, -1))
        linear = (trace + np.subtract(self.dof, other.dof) * mean_log) / 2
        wishart = np.sum(linear + other._wishart_partition() - self._wishart_partition())
        gap = np.subtract(self.mean, other.mean)
        distance = other.strength * (precision * outer(gap, gap)).sum((-2, -1))
        ratio = np.divide(other.strength, self.strength)
        return float(wishart) + _normal_kl(self.size, ratio, distance)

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
        try:
            sd = np.linalg.norm(np.linalg.cholesky(scatter), axis=-1)
        except np.linalg.LinAlgError:
            sd = np.full(self.size, np.nan)
        if not np.all(abs(scatter - scatter.mT) <= 1e-8 * outer(sd, sd)):
            raise ValueError("The scatter of a NormalWishart must be symmetric positive definite.")
