"""Families whose parameters are probabilities that sum to 1."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import gammaln

from vbcore._validation import check_integer
from vbcore.families.conjugate import Dirichlet
from vbcore.families.linear import LinearFamily, map_cells, sum_over_cells
from vbcore.families.scalar import is_count, log_factorial
from vbcore.families.terms import Array, Rows, Statistics


class _Probabilities(LinearFamily):
    conjugate = Dirichlet

    def default_prior(self, X: Any, sample_weight: ArrayLike | None = None) -> Dirichlet:
        """The uniform distribution."""
        return self.checked_prior(Dirichlet(1.0), self.check(X).shape[1])

    def _existing(self, n_columns: int) -> Any:
        return np.ones(self.parameter_shape(n_columns), dtype=bool)

    def checked_prior(self, prior: Any, n_columns: int) -> Any:
        alpha, existing = (
            super().checked_prior(prior, n_columns).natural()[0],
            self._existing(n_columns),
        )
        if not alpha[existing].all():
            raise ValueError("The prior's alpha must be above 0 for every outcome.")
        return Dirichlet(alpha * existing)


@dataclass(frozen=True)
class Multinomial(_Probabilities):
    """Each row counts outcomes, one a column; its total is taken as given.

    The parameters are the probabilities of the columns. ``n_trials`` is the total of sampled rows.
    """

    n_trials: int = 1
    support: ClassVar[str] = "whole numbers from 0 to 2**53, and no NaN"
    allows_missing = False
    keeps_sparse = True

    def __post_init__(self) -> None:
        check_integer(self.n_trials, "n_trials")

    def in_support(self, x: Array) -> Any:
        return is_count(x)

    def parameter_shape(self, n_columns: int) -> tuple[int, ...]:
        return (n_columns,)

    def n_parameters(self, n_columns: int, n_components: int = 1) -> int:
        return (n_columns - 1) * n_components

    def rows(self, X: Any) -> Rows:
        return Rows.of(X)

    def row_log_base(self, X: Any) -> Array:
        return log_factorial(X.sum(axis=1)) - map_cells(log_factorial, X).sum(axis=1)

    def increments(self, statistics: Statistics) -> tuple[Any, ...]:
        return (statistics.total,)

    def coefficients(self, features: tuple[Any, ...]) -> tuple[Array, Array]:
        return features[0], np.zeros(features[0].shape)

    def embed(self, statistics: Any) -> Any:
        """Roots of proportions, whose distances do not depend on the rows' totals."""
        return super().embed(sparse.diags_array(1 / np.maximum(statistics.sum(1), 1)) @ statistics)

    def mean(self, parameters: Array) -> Array:
        return self.n_trials * parameters

    def log_predictive(self, X: Any, posterior: Any) -> Array:
        X = self.check(X)
        alpha = posterior.alpha + np.zeros(X.shape[1])
        cells = sum_over_cells(lambda j, x: gammaln(alpha[..., j] + x) - gammaln(alpha[..., j]), X)
        whole = alpha.sum(-1)
        rows = gammaln(np.add.outer(X.sum(axis=1), whole)) - gammaln(whole)
        return ((cells - rows).T + self.row_log_base(X)).T

    def sample(self, parameters: Any, n_samples: int = 1, random_state: Any = None) -> Any:
        return np.random.default_rng(random_state).multinomial(self.n_trials, parameters, n_samples)

    def sample_predictive(self, posterior: Any, n_samples: int, random_state: Any = None) -> Any:
        rng = np.random.default_rng(random_state)
        return rng.multinomial(self.n_trials, rng.dirichlet(posterior.alpha, n_samples))


@dataclass(frozen=True)
class Categorical(_Probabilities):
    """Each column holds one of the codes 0 to ``n_levels - 1``.

    ``n_levels`` is one number, or one a column. A `Mixture` given None takes any labels and finds
    the levels itself. The parameters have shape (columns, most levels), padded with zeros; the
    statistics and natural parameters are that table, flattened.
    """

    n_levels: int | tuple[int, ...] | None = None
    support: ClassVar[str] = "the codes 0 to n_levels - 1"

    def __post_init__(self) -> None:
        if self.n_levels is not None:
            levels = [check_integer(n, "n_levels") for n in np.ravel(self.n_levels).tolist()]
            object.__setattr__(
                self, "n_levels", tuple(levels) if np.ndim(self.n_levels) else levels[0]
            )

    def _levels(self, n_columns: int) -> Any:
        if self.n_levels is None or np.shape(self.n_levels) not in ((), (n_columns,)):
            raise ValueError(f"n_levels must be one number or {n_columns}, not {self.n_levels}.")
        return np.full(n_columns, self.n_levels)

    def _existing(self, n_columns: int) -> Any:
        levels = self._levels(n_columns)
        return np.arange(levels.max()) < levels[:, None]

    def in_support(self, x: Array) -> Any:
        return is_count(x) & (x < self._levels(x.shape[-1]))

    def parameter_shape(self, n_columns: int) -> tuple[int, ...]:
        return n_columns, int(self._levels(n_columns).max())

    def n_parameters(self, n_columns: int, n_components: int = 1) -> int:
        return int((self._levels(n_columns) - 1).sum()) * n_components

    def rows(self, X: Any) -> Rows:
        """One indicator for each level, and none for a missing value."""
        n_columns, most = self.parameter_shape(X.shape[1])
        seen = ~np.isnan(X)
        columns = (X + most * np.arange(n_columns))[seen].astype(np.intc)
        csr = np.ones(len(columns)), columns, np.append(0, seen.sum(1).cumsum())
        return Rows(sparse.csr_array(csr, shape=(len(X), n_columns * most)), False)

    def row_log_base(self, X: Any) -> Array:
        return np.zeros(len(X))

    def increments(self, statistics: Statistics) -> tuple[Any, ...]:
        total = statistics.total
        return (total.reshape(*total.shape[:-1], -1, int(np.max(self.n_levels or 1))),)

    def coefficients(self, features: tuple[Any, ...]) -> tuple[Array, Array]:
        slopes = features[0].reshape(*features[0].shape[:-2], -1)
        return slopes, np.zeros(slopes.shape)

    def log_predictive(self, X: Any, posterior: Any) -> Array:
        return self.log_density(X, posterior.mean())

    def sample(self, parameters: Any, n_samples: int = 1, random_state: Any = None) -> Any:
        rng = np.random.default_rng(random_state)
        return np.transpose([rng.choice(len(p), n_samples, p=p) for p in np.atleast_2d(parameters)])

    def sample_predictive(self, posterior: Any, n_samples: int, random_state: Any = None) -> Any:
        return self.sample(posterior.mean(), n_samples, random_state)
