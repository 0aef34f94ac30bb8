"""The Gaussian family, with each kind of covariance."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln

from vbcore import _kernels
from vbcore._validation import check_choice, check_sample_weight
from vbcore.families.base import Family, broadcast_prior, checked_shares
from vbcore.families.normal_priors import LOG_2PI, NormalGamma, NormalWishart, outer, whiten
from vbcore.families.scales import Scales, Slimness, column_scales, slimness
from vbcore.families.terms import Array, DiagonalTerm, FullTerm, Moments, Rows, log_densities


@dataclass(frozen=True, eq=False)
class Normal:
    """The parameters of a `Gaussian`.

    Attributes
    ----------
    mean : ndarray of shape (..., d)
    covariance : ndarray
        Of shape (..., d, d) if full, (d, d) if tied, (..., d) if diagonal and (...) if spherical.
    whitener : ndarray, optional
        The inverse of the covariance's lower Cholesky factor. If given, densities use it.
    """

    mean: Any
    covariance: Any
    whitener: Any = None


@dataclass(frozen=True)
class Gaussian(Family):
    """Real vectors. The parameters are a `Normal`.

    ``covariance_type`` is "full", "diag", "spherical" or, for one full covariance that all
    components share, "tied". The first and last have a `NormalWishart` prior, and the others a
    `NormalGamma`. The statistics are x and its products, or its squares if the columns are
    independent, so the natural parameters are the pair ``P mean`` and ``-P / 2`` for precision P.
    """

    covariance_type: str = "full"
    support: ClassVar[str] = "finite numbers of size up to 1e150"

    def __post_init__(self) -> None:
        check_choice(self.covariance_type, "covariance_type", ("full", "tied", "diag", "spherical"))

    @property
    def is_full(self) -> bool:
        return self.covariance_type in ("full", "tied")

    def covariance_shape(self, batch: tuple[int, ...], size: int) -> tuple[int, ...]:
        square = (size, size)
        shapes = {
            "full": batch + square,
            "tied": square,
            "diag": (*batch, size),
            "spherical": batch,
        }
        return shapes[self.covariance_type]

    def in_support(self, x: Array) -> Any:
        return abs(x) <= 1e150

    def rows(self, X: Any) -> Rows:
        return Rows.of(X)

    def row_log_base(self, X: Any) -> Array:
        """Zero: the constant ``log(2 pi) / 2`` a value is part of the log normaliser."""
        return np.zeros(len(X))

    def n_parameters(self, n_columns: int, n_components: int = 1) -> int:
        entries = math.prod(self.covariance_shape((n_components,), n_columns))
        free = entries // n_columns * (n_columns + 1) // 2 if self.is_full else entries
        return n_components * n_columns + free

    def statistics(self, X: Any, sample_weight: ArrayLike | None = None) -> Moments:
        X = self.check(X)
        shares = checked_shares(sample_weight, len(X))
        if self.is_full and np.isnan(X).any():
            raise ValueError(
                "With missing values, a full covariance has no sufficient statistics. "
                "Fit GaussianMixture(1), which integrates them out."
            )
        moments = self.raw_statistics(X, shares if shares.ndim == 2 else shares[:, None])
        return moments if shares.ndim == 2 else Moments(*(x[0] for x in vars(moments).values()))

    def raw_statistics(self, X: Array, shares: Array) -> Moments:
        """`statistics`, for weights of shape (n, K), unchecked."""
        return Moments(*_kernels.moments.moments(np.ascontiguousarray(X), shares, self.is_full))

    def maximum_likelihood(self, statistics: Moments) -> Normal:
        count, scatter = statistics.count, statistics.scatter
        if self.covariance_type == "spherical":
            return Normal(statistics.mean, scatter.sum(-1) / count.sum(-1))
        if not self.is_full:
            return Normal(statistics.mean, scatter / count)
        covariance = np.array(scatter, dtype=np.float64, order="C")
        stack, is_tied = covariance.reshape(-1, *scatter.shape[-2:]), self.covariance_type == "tied"
        counts = np.array(count, dtype=np.float64).reshape(len(stack))
        _kernels.mixture.divide_scatters(counts, stack, is_tied)
        return Normal(statistics.mean, stack[0] if is_tied else covariance)

    def whitened(self, parameters: Normal) -> Normal:
        """The parameters as arrays of checked shapes, with their whitener."""
        mean = np.atleast_1d(np.asarray(parameters.mean, dtype=np.float64))
        given = parameters.covariance if parameters.whitener is None else parameters.whitener
        given = np.asarray(given, dtype=np.float64)
        shape = self.covariance_shape(mean.shape[:-1], mean.shape[-1])
        if (
            mean.ndim > 2
            or 0 in mean.shape
            or (given.shape != shape and mean.size * given.size > 1)
        ):
            raise ValueError(
                f"Means of shape {mean.shape} need covariances of shape {shape}, not {given.shape}."
            )
        whitener: Any = given.reshape(shape)
        if parameters.whitener is None and (whitener := whiten(whitener, self.is_full)) is None:
            raise ValueError("A covariance is not positive definite.")
        return Normal(mean, parameters.covariance, whitener)

    def raw_term(self, means: Array, whiteners: Array, bias: Any = 0.0) -> DiagonalTerm | FullTerm:
        """`term`, for K means and their whiteners, unchecked."""
        if self.is_full:
            return FullTerm(means, whiteners, bias)
        return DiagonalTerm(means, whiteners.reshape(len(means), -1), bias)

    def term(self, parameters: Normal) -> DiagonalTerm | FullTerm:
        parameters = self.whitened(parameters)
        return self.raw_term(np.atleast_2d(parameters.mean), parameters.whitener)

    def typical(self, posterior: Any) -> Normal:
        """The posterior mean of the mean, and the inverse of that of the precision."""
        if self.is_full:
            covariance = posterior.scatter / np.asarray(posterior.dof)[..., None, None]
        else:
            covariance = np.divide(posterior.rate, posterior.shape)
            if self.covariance_type == "spherical":
                covariance = covariance.reshape(np.shape(posterior.mean)[:-1])
        return self.whitened(Normal(posterior.mean, covariance))

    def component(self, fitted: Any, k: int) -> Any:
        shared = ("covariance", "whitener", "dof", "scatter") * (self.covariance_type == "tied")
        own = {n: v[k] for n, v in vars(fitted).items() if n not in shared and v is not None}
        return replace(fitted, **own)

    def _bias(self, posterior: Any) -> Any:
        """The expected log density, less the log density at the `typical` parameters."""
        if self.is_full:
            return (posterior.log_determinant_bias() - posterior.size / posterior.strength) / 2
        spread = posterior.precision.expectations()[0] - np.log(posterior.precision.mean())
        return (spread - 1 / posterior.strength) / 2

    def expected_term(self, posterior: Any) -> DiagonalTerm | FullTerm:
        typical = self.typical(posterior)
        return self.raw_term(np.atleast_2d(typical.mean), typical.whitener, self._bias(posterior))

    def natural_parameters(self, parameters: Normal) -> tuple[Array, Array]:
        term = self.term(parameters)
        if isinstance(term, FullTerm):
            precision, pull = term.precisions, (term.precisions @ term.means[..., None])[..., 0]
        else:
            precision, pull = term.whiteners**2, term.whiteners**2 * term.means
        index = slice(None) if np.ndim(parameters.mean) == 2 else 0
        return pull[index], -precision[index] / 2

    def log_normaliser(self, parameters: Normal) -> Any:
        return -self.log_density(np.zeros((1, self.term(parameters).width)), parameters)[0]

    def expected_natural_parameters(self, posterior: Any) -> tuple[Array, Array]:
        return self.natural_parameters(self.typical(posterior))

    def expected_log_normaliser(self, posterior: Any) -> Any:
        term = self.expected_term(posterior)
        at_zero = log_densities(term, Rows.of(np.zeros((1, term.width))))[0]
        return -at_zero.reshape(np.shape(posterior.mean)[:-1])

    def log_density(self, X: Any, parameters: Normal) -> Array:
        out = log_densities(self.term(parameters), Rows.of(self.check(X)))
        return out if np.ndim(parameters.mean) == 2 else out[:, 0]

    def default_prior(self, X: Any, sample_weight: ArrayLike | None = None) -> Any:
        X = self.check(X)
        weights = check_sample_weight(sample_weight, len(X))
        scales, slim = column_scales(X, weights), None
        if self.is_full and not np.isnan(X).any():
            scatter = self.statistics(X, weights / weights.sum()).scatter
            slim = slimness(scatter / outer(scales.spread, scales.spread), X, weights)
        return self.prior_for(scales, slim)

    def prior_for(self, scales: Scales, slim: Slimness | None) -> NormalGamma | NormalWishart:
        """The weakest prior whose mean covariance is the data's local spread.

        The prior of the mean is about three times as wide as the data.
        """
        variance, whole = scales.spread**2, scales.sd**2
        if self.is_full:
            shape = np.eye(len(variance)) if slim is None else slim.shape
            scatter = shape * outer(scales.spread, scales.spread)
            strength = 0.1 * (variance / whole).min()
            return NormalWishart(scales.mean, strength, len(variance) + 2.0, scatter)
        if self.covariance_type == "spherical":
            variance, whole = (np.array(scales.pooled(part)) for part in (variance, whole))
        return NormalGamma(scales.mean, 0.1 * variance / whole, 1.5, variance / 2)

    def checked_prior(self, prior: Any, n_columns: int) -> NormalGamma | NormalWishart:
        each = (n_columns,)
        if self.is_full:
            if isinstance(prior, NormalWishart) and np.ndim(prior.scatter) == 0:
                prior = replace(prior, scatter=prior.scatter * np.eye(n_columns))
            return broadcast_prior(prior, NormalWishart, [each, (), (), each + each])
        precisions = (1,) if self.covariance_type == "spherical" else each
        return broadcast_prior(prior, NormalGamma, [each, each, precisions, precisions])

    def update(self, prior: Any, statistics: Moments) -> NormalGamma | NormalWishart:
        count, mean = statistics.count, statistics.mean
        strength = np.asarray(prior.strength)[..., None] if self.is_full else prior.strength
        # The natural form cancels least when measured from the posterior mean.
        origin = mean + (prior.mean - mean) * (strength / (strength + count))
        n = count[..., 0] if self.is_full else count
        moved = replace(prior, mean=prior.mean - origin)
        posterior = moved.update(count * (mean - origin), statistics.scatter_about(origin), n, n)
        if self.covariance_type in ("tied", "spherical"):
            posterior = posterior.pooled(prior)
        return replace(posterior, mean=origin)

    def log_evidence(self, X: Any, prior: Any, sample_weight: ArrayLike | None = None) -> float:
        X = self.check(X)
        n_values = (check_sample_weight(sample_weight, len(X)) * (~np.isnan(X)).sum(1)).sum()
        return super().log_evidence(X, prior, sample_weight) - n_values * LOG_2PI / 2

    def _predictive(self, posterior: Any) -> tuple[DiagonalTerm | FullTerm, Array]:
        """The Student-t's location and scale as a term, and its degrees of freedom."""
        typical = self.typical(posterior)
        means = np.atleast_2d(typical.mean)
        narrowing = np.sqrt(posterior.strength / (np.asarray(posterior.strength) + 1))
        if self.is_full:
            dof = np.full(len(means), posterior.dof + 1 - posterior.size)
            factor = (narrowing * np.sqrt(dof / posterior.dof))[:, None, None]
            return FullTerm(means, factor * typical.whitener), dof
        whiteners = narrowing * typical.whitener.reshape(len(means), -1)
        return DiagonalTerm(means, whiteners), np.full(means.shape, 2 * posterior.shape)

    def log_predictive(self, X: Any, posterior: Any) -> Array:
        rows = Rows.of(self.check(X))
        term, dof = self._predictive(posterior)
        if self.covariance_type == "diag":
            out = _independent_t(rows, term, dof)
        else:
            out = _joint_t(rows, term, dof if self.is_full else dof[:, 0])
        return out if np.ndim(posterior.mean) == 2 else out[:, 0]

    def sample(self, parameters: Normal, n_samples: int = 1, random_state: Any = None) -> Array:
        term = self.term(parameters)
        return term.means[0] + _noise(term, n_samples, np.random.default_rng(random_state))

    def sample_predictive(self, posterior: Any, n_samples: int, random_state: Any = None) -> Array:
        rng = np.random.default_rng(random_state)
        term, dof = self._predictive(posterior)
        dof = dof.ravel() if self.covariance_type == "diag" else dof.ravel()[:1]
        stretch = np.sqrt(dof / rng.chisquare(dof, (n_samples, len(dof))))
        return term.means[0] + stretch * _noise(term, n_samples, rng)


def _noise(term: DiagonalTerm | FullTerm, n_samples: int, rng: np.random.Generator) -> Array:
    white = rng.standard_normal((n_samples, term.width))
    if isinstance(term, FullTerm):
        return white @ np.linalg.inv(term.whiteners[0]).T
    return white / term.whiteners[0]


def _t_constant(dof: Any, size: Any) -> Any:
    """The log of a Student-t's density at its centre, less that of a Gaussian of its scale."""
    return gammaln((dof + size) / 2) - gammaln(dof / 2) - size / 2 * np.log(dof / 2)


def _joint_t(rows: Rows, term: DiagonalTerm | FullTerm, dof: Array) -> Array:
    peak, n_seen = term.offsets, term.width
    constant = _t_constant(dof, n_seen)
    if rows.has_missing:
        n_seen = (~np.isnan(rows.values)).sum(1)
        constant = _t_constant(dof, np.arange(term.width + 1)[:, None])[n_seen]
        # The same gaps, in rows that lie at every mean.
        centred = type(term)(np.zeros(term.means.shape), term.whiteners)
        peak, n_seen = log_densities(centred, Rows(rows.values * 0, True)), n_seen[:, None]
    distance = np.maximum(peak - log_densities(term, rows), 0)
    return peak + constant - (dof + n_seen) / 2 * _log1p(distance * (2 / dof))


def _independent_t(rows: Rows, term: DiagonalTerm | FullTerm, dof: Array) -> Array:
    assert isinstance(term, DiagonalTerm)
    seen = ~np.isnan(rows.values)
    out = seen @ (term.constants + _t_constant(dof, 1)).T
    for k, (mean, whitener) in enumerate(zip(term.means, term.whiteners, strict=True)):
        scaled = (rows.values - mean) * (whitener / np.sqrt(dof[k]))
        if rows.has_missing:
            scaled[~seen] = 0
        out[:, k] -= _log1p(np.square(scaled, out=scaled)) @ ((dof[k] + 1) / 2)
    return out


def _log1p(x: Array) -> Array:
    """In place."""
    _kernels.special.apply("log1p", x.reshape(-1), x.reshape(-1))
    return x
