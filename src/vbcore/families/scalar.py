"""Families of one number a column."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln

from vbcore._validation import check_integer
from vbcore.families.conjugate import Beta, Gamma
from vbcore.families.linear import ColumnFamily
from vbcore.families.terms import Array

#: Above this, float64 cannot tell whether a number is whole.
LARGEST_COUNT = 2.0**53


def is_count(x: Array) -> Any:
    return (x >= 0) & (x <= LARGEST_COUNT) & (x == np.floor(x))


def log_factorial(x: Array) -> Array:
    """For whole numbers. Small ones are looked up, which is many times quicker."""
    if x.size > 1024 and (largest := x.max()) < 1024:
        return gammaln(np.arange(largest + 1) + 1)[x.astype(np.intp)]
    return gammaln(x + 1)


@dataclass(frozen=True)
class Binomial(ColumnFamily):
    """Successes in ``n_trials`` trials. The parameter is the probability of success."""

    n_trials: int
    conjugate = Beta
    support: ClassVar[str] = "whole numbers from 0 to n_trials"

    def __post_init__(self) -> None:
        check_integer(self.n_trials, "n_trials")

    def in_support(self, x: Array) -> Any:
        return is_count(x) & (x <= self.n_trials)

    def pseudo_counts(self, total: Any, count: Any) -> tuple[Any, ...]:
        return total, self.n_trials * count - total

    def log_base(self, x: Array) -> Any:
        return gammaln(self.n_trials + 1) - log_factorial(x) - log_factorial(self.n_trials - x)

    def draw(self, parameters: Array, rng: np.random.Generator) -> Any:
        return rng.binomial(self.n_trials, parameters)

    def mean(self, parameters: Array) -> Array:
        return self.n_trials * parameters

    def default_prior(self, X: Any, sample_weight: ArrayLike | None = None) -> Beta:
        """The widest Beta with no pole whose mean is the column's. At 1/2 it is uniform.

        A uniform prior on thousands of rare outcomes would leave a mixture one component.
        """
        seen = self.update(Beta(1.0, 1.0), self.statistics(X, sample_weight)).natural()
        return Beta(*(part / np.minimum(*seen) for part in seen))


@dataclass(frozen=True, init=False, repr=False)
class Bernoulli(Binomial):
    """0 or 1. The parameter is the probability of 1."""

    n_trials: ClassVar[int] = 1  # type: ignore[misc]
    support: ClassVar[str] = "only 0 and 1; family='categorical' takes any labels"

    def __init__(self) -> None:
        pass

    def __repr__(self) -> str:
        return "Bernoulli()"

    def in_support(self, x: Array) -> Any:
        return (x == 0) | (x == 1)

    def row_log_base(self, X: Any) -> Array:
        return np.zeros(X.shape[0])


@dataclass(frozen=True)
class Poisson(ColumnFamily):
    """Counts. The parameter is the mean."""

    conjugate = Gamma
    support: ClassVar[str] = "whole numbers from 0 to 2**53"

    def in_support(self, x: Array) -> Any:
        return is_count(x)

    def pseudo_counts(self, total: Any, count: Any) -> tuple[Any, ...]:
        return total, count

    def log_base(self, x: Array) -> Any:
        return -log_factorial(x)

    def draw(self, parameters: Array, rng: np.random.Generator) -> Any:
        return rng.poisson(parameters)

    def mean(self, parameters: Array) -> Array:
        return parameters

    def default_prior(self, X: Any, sample_weight: ArrayLike | None = None) -> Gamma:
        """The exponential distribution whose mean is the column's."""
        return Gamma(1.0, 1 / super().default_prior(X, sample_weight).mean())


@dataclass(frozen=True)
class Exponential(ColumnFamily):
    """Waiting times. The parameter is the rate, one over the mean."""

    conjugate = Gamma
    support: ClassVar[str] = "numbers from 0 to 1e150"
    keeps_sparse = False

    def in_support(self, x: Array) -> Any:
        return (x >= 0) & (x <= 1e150)

    def pseudo_counts(self, total: Any, count: Any) -> tuple[Any, ...]:
        return count, total

    def log_base(self, x: Array) -> Any:
        return 0.0

    def draw(self, parameters: Array, rng: np.random.Generator) -> Any:
        return rng.exponential(1 / parameters)

    def mean(self, parameters: Array) -> Array:
        return 1 / parameters

    def embed(self, statistics: Any) -> Any:
        """Logarithms, whose distances do not depend on the units."""
        return np.log(np.maximum(statistics, _least_positive(statistics)))

    def collapsed(self, parameters: Array, X: Any) -> Any:
        """A component on the zeros alone has a mean far below every other value."""
        return (parameters * _least_positive(X) * (X > 0).any(0) > 100).any(1)


def _least_positive(X: Array) -> Array:
    return X.min(axis=0, where=X > 0, initial=1e150)
