"""What every family offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from vbcore._validation import check_memory, check_non_negative, check_sample_weight, checked_csr
from vbcore.families.terms import Array, Rows, Term


class Family(ABC):
    """An exponential family: ``log p(x) = log_base(x) + natural . statistic(x) - log_normaliser``.

    ``X`` is a table with one row an observation, or a vector for one column; NaN marks a missing
    value. Parameters and posteriors may have a leading axis of K components, and densities then
    have shape (n, K).
    """

    #: The values allowed, in words, for error messages.
    support: ClassVar[str] = "the values of its support"
    #: Whether a value may be missing.
    allows_missing: ClassVar[bool] = True

    @abstractmethod
    def in_support(self, x: Array) -> Any:
        """Whether each finite value is allowed."""

    @property
    def keeps_sparse(self) -> bool:
        """Whether zeros may be left out of every sum."""
        return False

    def check(self, X: Any, names: Sequence[Any] | None = None) -> Any:
        """``X`` in float64. A value outside the support is an error that says where it is."""
        if not sparse.issparse(X):
            X = np.asarray(X, dtype=np.float64)
            X = X[:, None] if X.ndim == 1 else X
        elif self.keeps_sparse:
            X = checked_csr(X, "X").astype(np.float64, copy=False)
        else:
            check_memory(8 * X.shape[0] * X.shape[1], f"A dense copy of X for {self!r}")
            X = checked_csr(X, "X").toarray().astype(np.float64, copy=False)
        if X.ndim != 2 or X.shape[1] == 0:
            raise ValueError(f"X must be a table with columns, but its shape is {X.shape}.")
        values = X if isinstance(X, np.ndarray) else X.data
        with np.errstate(invalid="ignore"):
            legal = np.isfinite(values) & self.in_support(values)
        if not legal.all() and not (legal := legal | np.isnan(values) & self.allows_missing).all():
            index = int(np.argmin(legal))
            if values is X:
                row, column = divmod(index, X.shape[1])
            else:
                row, column = int(np.searchsorted(X.indptr, index, "right")) - 1, X.indices[index]
            value = values.flat[index]
            raise ValueError(
                f"{'Negative values in data: ' if -np.inf < value < 0 else ''}"
                f"X holds {value:.15g} at row {row}, "
                f"column {int(column) if names is None else names[column]!r}, "
                f"but {type(self).__name__} takes {self.support}."
            )
        return X

    @abstractmethod
    def rows(self, X: Any) -> Rows:
        """Checked data, as the kernels read them."""

    @abstractmethod
    def statistics(self, X: Any, sample_weight: ArrayLike | None = None) -> Any:
        """Sufficient statistics, which add with ``+``. Weights of shape (n, K) give K sets."""

    @abstractmethod
    def row_log_base(self, X: Any) -> Array:
        """The part of each checked row's log density that no parameter touches."""

    @abstractmethod
    def natural_parameters(self, parameters: Any) -> Any:
        """What the statistics multiply in the log density."""

    @abstractmethod
    def log_normaliser(self, parameters: Any) -> Any:
        """What is taken from the log density to make it integrate to 1."""

    @abstractmethod
    def log_density(self, X: Any, parameters: Any) -> Array:
        """The log density of each row."""

    @abstractmethod
    def sample(self, parameters: Any, n_samples: int = 1, random_state: Any = None) -> Array:
        """Draw rows from one set of parameters."""

    @abstractmethod
    def maximum_likelihood(self, statistics: Any) -> Any:
        """The parameters that fit the statistics best."""

    @abstractmethod
    def n_parameters(self, n_columns: int, n_components: int = 1) -> int:
        """The number of free parameters."""

    @abstractmethod
    def default_prior(self, X: Any, sample_weight: ArrayLike | None = None) -> Any:
        """A weak prior on the scale of the data."""

    @abstractmethod
    def checked_prior(self, prior: Any, n_columns: int) -> Any:
        """One component's prior with its parameters at full shape, or an error."""

    @abstractmethod
    def update(self, prior: Any, statistics: Any) -> Any:
        """The posterior."""

    @abstractmethod
    def expected_natural_parameters(self, posterior: Any) -> Any:
        """The posterior mean of `natural_parameters`."""

    @abstractmethod
    def expected_log_normaliser(self, posterior: Any) -> Any:
        """The posterior mean of `log_normaliser`."""

    @abstractmethod
    def log_predictive(self, X: Any, posterior: Any) -> Array:
        """The log density of each row, with the parameters integrated out under the posterior."""

    @abstractmethod
    def sample_predictive(self, posterior: Any, n_samples: int, random_state: Any = None) -> Array:
        """Draw rows from one component's posterior predictive distribution."""

    @abstractmethod
    def typical(self, posterior: Any) -> Any:
        """The parameters at the posterior's mean."""

    @abstractmethod
    def component(self, fitted: Any, k: int) -> Any:
        """One of K sets of parameters, or of K posteriors."""

    @abstractmethod
    def term(self, parameters: Any) -> Term:
        """`log_density` less `row_log_base`, for the kernels."""

    @abstractmethod
    def expected_term(self, posterior: Any) -> Term:
        """The posterior mean of `term`."""

    def log_evidence(self, X: Any, prior: Any, sample_weight: ArrayLike | None = None) -> float:
        """The exact log marginal likelihood of all the rows."""
        X = self.check(X)
        weights = check_sample_weight(sample_weight, X.shape[0])
        prior = self.checked_prior(prior, X.shape[1])
        posterior = self.update(prior, self.statistics(X, weights))
        gain = np.sum(posterior.log_partition() - prior.log_partition())
        return float(gain + (weights * self.row_log_base(X)).sum())


def checked_shares(sample_weight: ArrayLike | None, n_rows: int) -> Array:
    """Weights of shape (n,) or (n, K)."""
    shares = np.ones(n_rows) if sample_weight is None else np.asarray(sample_weight, np.float64)
    if shares.ndim not in (1, 2) or len(shares) != n_rows:
        raise ValueError(f"sample_weight has shape {shares.shape}, but there are {n_rows} rows.")
    check_non_negative(shares, "sample_weight")
    return shares


def broadcast_prior(prior: Any, kind: type, shapes: Sequence[tuple[int, ...]]) -> Any:
    """``prior``, which must be a ``kind``, with its parameters at the given shapes."""
    if not isinstance(prior, kind):
        raise ValueError(f"The prior must be a {kind.__name__}, not {prior!r}.")
    values = {}
    for (name, value), shape in zip(vars(prior).items(), shapes, strict=True):
        try:
            values[name] = np.full(shape, value, dtype=np.float64)
        except (ValueError, TypeError):
            message = f"The prior's {name} must be numbers of shape {shape}, not {value!r}."
            raise ValueError(message) from None
    result: Any = kind(**values)
    result.check()
    return result
