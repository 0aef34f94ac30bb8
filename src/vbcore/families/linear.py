"""Families whose log density is linear in statistics that can be tabulated once."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from vbcore.families.base import Family, broadcast_prior, checked_shares
from vbcore.families.conjugate import SimpleConjugate
from vbcore.families.terms import Array, LinearTerm, Rows, Statistics, log_densities


class LinearFamily(Family):
    """A family with one parameter array, whose data add linearly to a `SimpleConjugate` prior."""

    conjugate: ClassVar[type[SimpleConjugate]]

    @abstractmethod
    def parameter_shape(self, n_columns: int) -> tuple[int, ...]:
        """The shape of one component's parameters."""

    @abstractmethod
    def increments(self, statistics: Statistics) -> tuple[Any, ...]:
        """What the statistics add to the prior's natural parameters."""

    @abstractmethod
    def coefficients(self, features: tuple[Any, ...]) -> tuple[Array, Array]:
        """The natural parameters and log normaliser, given the features of the prior."""

    def embed(self, statistics: Any) -> Any:
        """Points whose distances guide the start of a mixture. Counts take their square roots."""
        if sparse.issparse(statistics):
            return abs(statistics).sqrt()
        return np.sign(statistics) * np.sqrt(abs(statistics))

    def collapsed(self, parameters: Array, X: Any) -> Any:
        """Whether each component has closed in on one value, where the likelihood is unbounded."""
        return False

    def statistics(self, X: Any, sample_weight: ArrayLike | None = None) -> Statistics:
        table = self.rows(self.check(X))
        shares = checked_shares(sample_weight, table.values.shape[0])
        if not table.has_missing:
            total = (table.values.T @ shares).T
            return Statistics(total, shares.sum(0)[..., None] + np.zeros(total.shape))
        total = (map_cells(np.nan_to_num, table.values).T @ shares).T
        missing = (map_cells(np.isnan, table.values).T @ shares).T
        return Statistics(total, np.maximum(shares.sum(0)[..., None] - missing, 0))

    def _features(self, parameters: Any) -> tuple[Any, ...]:
        return self.conjugate.features(np.atleast_1d(np.asarray(parameters, dtype=np.float64)))

    def natural_parameters(self, parameters: Any) -> Array:
        return self.coefficients(self._features(parameters))[0]

    def log_normaliser(self, parameters: Any) -> Array:
        return self.coefficients(self._features(parameters))[1]

    def expected_natural_parameters(self, posterior: SimpleConjugate) -> Array:
        return self.coefficients(posterior.expectations())[0]

    def expected_log_normaliser(self, posterior: SimpleConjugate) -> Array:
        return self.coefficients(posterior.expectations())[1]

    def typical(self, posterior: SimpleConjugate) -> Array:
        return posterior.mean()

    def component(self, fitted: Any, k: int) -> Any:
        if isinstance(fitted, SimpleConjugate):
            return fitted.from_natural(*(part[k] for part in fitted.natural()))
        return fitted[k]

    def _term(self, features: tuple[Any, ...]) -> LinearTerm:
        slopes, normalisers = np.atleast_2d(*self.coefficients(features))
        return LinearTerm(slopes, -normalisers)

    def term(self, parameters: Any) -> LinearTerm:
        return self._term(self._features(parameters))

    def expected_term(self, posterior: SimpleConjugate) -> LinearTerm:
        return self._term(posterior.expectations())

    def log_density(self, X: Any, parameters: Any) -> Array:
        X = self.check(X)
        out = log_densities(self.term(parameters), self.rows(X)) + self.row_log_base(X)[:, None]
        return out if np.ndim(parameters) > len(self.parameter_shape(X.shape[1])) else out[:, 0]

    def maximum_likelihood(self, statistics: Statistics) -> Array:
        return self.conjugate.from_natural(*self._legal_increments(statistics)).mean()

    def update(self, prior: SimpleConjugate, statistics: Statistics) -> SimpleConjugate:
        return prior.update(*self._legal_increments(statistics))

    def _legal_increments(self, statistics: Statistics) -> list[Array]:
        # A difference such as count - total can round to just below 0.
        parts = self.increments(statistics)
        zeros = np.zeros(np.broadcast(*parts).shape)
        return [np.maximum(part, zeros) for part in parts]

    def checked_prior(self, prior: Any, n_columns: int) -> SimpleConjugate:
        n_fields = len(vars(prior)) if isinstance(prior, self.conjugate) else 0
        return broadcast_prior(prior, self.conjugate, [self.parameter_shape(n_columns)] * n_fields)


class ColumnFamily(LinearFamily):
    """Independent columns with one parameter and one statistic each. Subclass it to add a family.

    Set ``conjugate`` and ``support``, and write `in_support`, `pseudo_counts`, `log_base` and
    `draw`. Everything else follows, mixtures by EM and VB included.
    """

    @abstractmethod
    def pseudo_counts(self, total: Any, count: Any) -> tuple[Any, ...]:
        """What ``count`` values whose statistics sum to ``total`` add to the prior's parameters.

        It must be linear. These are the multipliers of the prior's features in the likelihood.
        """

    @abstractmethod
    def log_base(self, x: Array) -> Any:
        """The part of each value's log density that the parameter does not touch."""

    @abstractmethod
    def draw(self, parameters: Array, rng: np.random.Generator) -> Any:
        """One random value for each entry of ``parameters``."""

    def statistic(self, x: Array) -> Array:
        """The sufficient statistic of each value. By default, the value itself."""
        return x

    def mean(self, parameters: Array) -> Array:
        """The mean of each column. Optional: only `Mixture.means_` needs it."""
        raise AttributeError(f"{type(self).__name__} does not define its mean.")

    @property
    def keeps_sparse(self) -> bool:
        zero = np.zeros(1)
        return bool(np.all(self.in_support(zero))) and not (
            np.any(self.statistic(zero)) or np.any(self.log_base(zero))
        )

    def parameter_shape(self, n_columns: int) -> tuple[int, ...]:
        return (n_columns,)

    def n_parameters(self, n_columns: int, n_components: int = 1) -> int:
        return n_columns * n_components

    def rows(self, X: Any) -> Rows:
        if type(self).statistic is ColumnFamily.statistic:
            return Rows.of(X)
        return Rows.of(map_cells(lambda x: _where_observed(self.statistic, x, np.nan), X))

    def row_log_base(self, X: Any) -> Array:
        return map_cells(lambda x: _where_observed(self.log_base, x, 0.0), X).sum(axis=1)

    def increments(self, statistics: Statistics) -> tuple[Any, ...]:
        return self.pseudo_counts(statistics.total, statistics.count)

    def coefficients(self, features: tuple[Any, ...]) -> tuple[Array, Array]:
        slope, constant = (
            sum(a * b for a, b in zip(self.pseudo_counts(*unit), features, strict=True))
            for unit in ((1.0, 0.0), (0.0, 1.0))
        )
        return np.asarray(slope), -np.asarray(constant)

    def default_prior(self, X: Any, sample_weight: ArrayLike | None = None) -> SimpleConjugate:
        """As much as one average value tells, in each column."""
        seen = self.statistics(X, sample_weight)
        average = self.pseudo_counts(seen.total / np.maximum(seen.count, 1e-300), 1.0)
        parts = np.broadcast_arrays(*average)
        return self.conjugate.from_natural(*(np.where(part > 0, part, 1.0) for part in parts))

    def log_predictive(self, X: Any, posterior: SimpleConjugate) -> Array:
        X = self.check(X)
        natural = np.broadcast_arrays(*posterior.natural(), np.empty(X.shape[1]))[:-1]

        def gain(columns: Any, x: Array) -> Array:
            before = posterior.from_natural(*(part[..., columns] for part in natural))
            after = before.update(*self.pseudo_counts(np.nan_to_num(x), 1.0))
            return (after.log_partition() - before.log_partition()) * ~np.isnan(x)

        return (sum_over_cells(gain, self.rows(X).values).T + self.row_log_base(X)).T

    def sample(self, parameters: Any, n_samples: int = 1, random_state: Any = None) -> Array:
        each = np.tile(np.asarray(parameters, dtype=np.float64), (n_samples, 1))
        return self.draw(each, np.random.default_rng(random_state))

    def sample_predictive(self, posterior: Any, n_samples: int, random_state: Any = None) -> Array:
        rng = np.random.default_rng(random_state)
        each = (np.tile(part, (n_samples, 1)) for part in np.broadcast_arrays(*posterior.natural()))
        return self.draw(posterior.from_natural(*each).sample(rng), rng)


def map_cells(function: Callable[[Array], Any], table: Any) -> Any:
    """Apply a function that keeps 0 at 0 to each value of a dense or CSR table."""
    if isinstance(table, np.ndarray):
        return np.asarray(function(table), dtype=np.float64)
    values = np.asarray(function(table.data), dtype=np.float64)
    return sparse.csr_array((values, table.indices, table.indptr), shape=table.shape)


def _where_observed(function: Callable[[Array], Any], x: Array, fill: float) -> Array:
    missing = np.isnan(x)
    if not missing.any():
        return np.broadcast_to(function(x), x.shape)
    out = np.full(x.shape, fill)
    out[~missing] = function(x[~missing])
    return out


def sum_over_cells(function: Callable[[Any, Array], Array], table: Any) -> Array:
    """Each row's sum of ``function(column, value)``, called once for each distinct pair."""
    table = sparse.csr_array(table)
    n_rows, width = table.shape
    values, value_ids = np.unique(table.data, return_inverse=True)
    pairs, pair_ids = np.unique(value_ids * width + table.indices, return_inverse=True)
    at_zero = function(np.arange(width), np.zeros(width))
    change = function(pairs % width, values[pairs // width]) - at_zero[..., pairs % width]
    uses = sparse.csr_array((np.ones(table.nnz), pair_ids, table.indptr), (n_rows, len(pairs)))
    return uses @ change.T + at_zero.sum(-1)
