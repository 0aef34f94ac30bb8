"""Conjugate priors, in natural form.

A prior's density is ``exp(natural . features(theta) - log_partition)``, times a base measure that
no update changes. Data add to ``natural``, so the update and the KL divergence are written once.
Parameters may be arrays, which stand for independent distributions side by side.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from scipy.special import betaln, digamma, gammaln

#: The logarithm of a parameter of 0 is taken to be that of this number, so that 0 log 0 is 0.
TINY = 1e-300


class Conjugate(ABC):
    """A conjugate prior or posterior. Subclasses are dataclasses of their parameters."""

    def natural(self) -> tuple[Any, ...]:
        """The natural parameters, to which data add."""
        return tuple(np.asarray(value, dtype=np.float64) for value in vars(self).values())

    @classmethod
    def from_natural(cls, *natural: Any) -> Self:
        """The inverse of `natural`."""
        return cls(*natural)

    @abstractmethod
    def log_partition(self) -> Any:
        """The logarithm of the normalising constant."""

    @abstractmethod
    def expectations(self) -> tuple[Any, ...]:
        """The expected features, which are the gradient of `log_partition`."""

    @abstractmethod
    def sample(self, random_state: Any = None) -> Any:
        """Draw once from each distribution."""

    def update(self, *increments: Any) -> Self:
        """The posterior, after data that add ``increments`` to the natural parameters."""
        return self.from_natural(*(a + b for a, b in zip(self.natural(), increments, strict=True)))

    def kl(self, other: Self) -> float:
        """KL(self || other), summed over the distributions that ``self`` holds."""
        parts = zip(self.natural(), other.natural(), self.expectations(), strict=True)
        linear = sum(((mine - theirs) * mean).sum() for mine, theirs, mean in parts)
        return float(linear + np.subtract(other.log_partition(), self.log_partition()).sum())

    def check(self) -> None:
        """Raise ValueError unless the parameters give a distribution."""
        self._check_positive(*(field.name for field in fields(self)))  # type: ignore[arg-type]

    def _check_positive(self, *names: str) -> None:
        for name in names:
            value = np.asarray(getattr(self, name), dtype=np.float64)
            if not np.all((value > 0) & (value < np.inf)):
                raise ValueError(
                    f"The {name} of a {type(self).__name__} must be finite and above 0."
                )


class SimpleConjugate(Conjugate):
    """A prior on one parameter array, from which a `LinearFamily` derives all that it needs."""

    @staticmethod
    @abstractmethod
    def features(theta: Any) -> tuple[Any, ...]:
        """The functions of the parameter that the natural parameters multiply."""

    @abstractmethod
    def mean(self) -> Any:
        """The mean. Where the natural parameters are the data's alone, it is their best fit."""


@dataclass(frozen=True, eq=False)
class Beta(SimpleConjugate):
    """The Beta distribution of a probability p. Its features are ``log p`` and ``log(1 - p)``."""

    a: Any = 1.0
    b: Any = 1.0

    @staticmethod
    def features(theta: Any) -> tuple[Any, ...]:
        with np.errstate(divide="ignore"):
            return np.log(np.maximum(theta, TINY)), np.maximum(np.log1p(-theta), np.log(TINY))

    def mean(self) -> Any:
        a, b = self.natural()
        return np.minimum(a / (a + b), 1 - 1e-15)

    def log_partition(self) -> Any:
        return betaln(self.a, self.b)

    def expectations(self) -> tuple[Any, ...]:
        both = digamma(np.add(self.a, self.b))
        return digamma(self.a) - both, digamma(self.b) - both

    def sample(self, random_state: Any = None) -> Any:
        return np.random.default_rng(random_state).beta(self.a, self.b)


@dataclass(frozen=True, eq=False)
class Gamma(SimpleConjugate):
    """The Gamma distribution of a positive number r. Its features are ``log r`` and ``-r``."""

    shape: Any = 1.0
    rate: Any = 1.0

    @staticmethod
    def features(theta: Any) -> tuple[Any, ...]:
        return np.log(np.maximum(theta, TINY)), -theta

    def mean(self) -> Any:
        return np.divide(self.shape, self.rate)

    def log_partition(self) -> Any:
        return gammaln(self.shape) - self.shape * np.log(self.rate)

    def expectations(self) -> tuple[Any, ...]:
        return digamma(self.shape) - np.log(self.rate), -self.mean()

    def sample(self, random_state: Any = None) -> Any:
        return np.random.default_rng(random_state).gamma(self.shape, np.divide(1, self.rate))


@dataclass(frozen=True, eq=False)
class Dirichlet(SimpleConjugate):
    """The Dirichlet distribution of probabilities p along the last axis. Its feature is ``log p``.

    An entry of 0 is an outcome that does not exist, so rows of unlike lengths can share an array.
    """

    alpha: Any = 1.0

    @staticmethod
    def features(theta: Any) -> tuple[Any, ...]:
        return (np.log(np.maximum(theta, TINY)),)

    def mean(self) -> Any:
        return self.alpha / np.sum(self.alpha, axis=-1, keepdims=True)

    def log_partition(self) -> Any:
        alpha = np.atleast_1d(self.alpha)
        return gammaln(alpha + (alpha == 0)).sum(-1) - gammaln(alpha.sum(-1))

    def expectations(self) -> tuple[Any, ...]:
        alpha = np.atleast_1d(self.alpha)
        mean_log = digamma(alpha) - digamma(alpha.sum(-1, keepdims=True))
        mean_log[alpha == 0] = math.log(TINY)
        return (mean_log,)

    def sample(self, random_state: Any = None) -> Any:
        draw = np.random.default_rng(random_state).dirichlet
        return np.apply_along_axis(draw, -1, np.asarray(self.alpha))

    def check(self) -> None:
        alpha = np.atleast_1d(np.asarray(self.alpha, dtype=np.float64))
        if not (np.all((alpha >= 0) & (alpha < np.inf)) and alpha.any(-1).all()):
            raise ValueError("The alpha of a Dirichlet must be finite and above 0.")
