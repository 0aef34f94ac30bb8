"""The public face of factor analysis."""

import math
import warnings
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from vbcore._blocks import serial_blas
from vbcore._validation import check_choice, check_integer, check_number
from vbcore.inference.driver import Run, best_run, warn_unconverged
from vbcore.inference.evidence import Evidence
from vbcore.inference.importance import DEFAULT_DRAWS
from vbcore.models._estimator import EVIDENCE_ADVICE, FastEMEstimator
from vbcore.models.factor_analysis import collapsed, complete, incomplete
from vbcore.models.factor_analysis.complete import Factors
from vbcore.models.factor_analysis.peaks import higher_peak
from vbcore.models.factor_analysis.rotation import ROTATIONS, rotated
from vbcore.models.factor_analysis.sample import (
    Array,
    Sample,
    Scatter,
    check_finite,
    from_covariance,
    from_rows,
)
from vbcore.models.factor_analysis.variational import FactorPrior


class ChiSquareTest(NamedTuple):
    """The likelihood-ratio test against an unrestricted covariance, with Bartlett's correction."""

    statistic: float
    df: int
    p_value: float


class FactorAnalysis(ClassNamePrefixFeaturesOutMixin, TransformerMixin, FastEMEstimator):
    """Explain correlated columns by a few hidden factors, by maximum likelihood.

    Rows are normal with covariance ``components_.T @ components_ + diag(noise_variance_)``.
    NaN marks a missing value, and the likelihood is that of the values present.

    Parameters
    ----------
    n_components : int
        The number of factors.
    method : {"auto", "em", "fast_em"}
        "fast_em" is EM with parameter expansion. "auto" solves for the loadings and searches over
        the noise alone.
    rotation : {"varimax"}, optional
        Applied to the standardised loadings, with Kaiser's normalisation.
    prior_noise_shape, prior_noise_scale : float
        For `evidence`, whose priors are on columns scaled to mean 0 and variance 1: each noise
        variance psi is inverse gamma with these.
    prior_loading_precision : float
        Each loading is normal with mean 0 and variance ``psi / prior_loading_precision``.
    prior_mean_precision : float
        The mean is normal about 0, with the rows' covariance over this.
    n_init : int or "auto"
        Starts to try. The first is fixed and the rest are random. "auto" tries more than one only
        where the likelihood is apt to have several peaks.
    tol : float
        Stop when at most this many nats are left to gain.
    max_iter : int
        The most passes from each start.
    random_state : int or Generator, optional
        For the starts after the first, which repeat even with None, and for `evidence`.
    n_jobs : int, optional
        Threads; by default every usable core. The result does not depend on it.
    verbose : bool
        Show a progress bar.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The loadings, in the data's units. The factor that explains most comes first.
    noise_variance_ : ndarray of shape (n_features,)
    mean_ : ndarray of shape (n_features,)
        Zero after a fit to a covariance.
    loadings_ : ndarray of shape (n_features, n_components)
        Standardised: the correlation of each column with each factor.
    uniquenesses_ : ndarray of shape (n_features,)
        The share of each column's variance that is noise.
    heywood_ : ndarray of bool, of shape (n_features,)
        The columns whose noise variance goes to 0. It is kept to at least 1e-6 of their variance.
    n_samples_ : int
        Rows with at least one value.
    log_likelihood_ : float
    n_iter_ : int
    converged_ : bool
    history_ : ndarray
        The log likelihood after each pass.
    """

    default_criterion = "bic"

    def __init__(
        self,
        n_components: int = 1,
        *,
        method: str = "auto",
        rotation: str | None = None,
        prior_noise_shape: float = 1.0,
        prior_noise_scale: float = 0.2,
        prior_loading_precision: float = 0.5,
        prior_mean_precision: float = 0.01,
        n_init: int | str = "auto",
        tol: float = 1e-6,
        max_iter: int = 10_000,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.method = method
        self.rotation = rotation
        self.prior_noise_shape = prior_noise_shape
        self.prior_noise_scale = prior_noise_scale
        self.prior_loading_precision = prior_loading_precision
        self.prior_mean_precision = prior_mean_precision
        self.n_init = n_init
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: ArrayLike, y: None = None, *, n_samples: int | None = None) -> Self:
        """Fit the model to rows, or to their covariance.

        Parameters
        ----------
        X : array_like of shape (n_rows, n_features)
            With ``n_samples``, a covariance or correlation matrix instead, taken to have the
            divisor ``n_samples``.
        y : None
            Unused.
        n_samples : int, optional
            The number of rows behind a covariance.

        Returns
        -------
        self
        """
        options = self._fit_options()
        if self.rotation is not None:
            check_choice(self.rotation, "rotation", ROTATIONS)
        with serial_blas():
            sample = self._sample(X, n_samples, reset=True)
            p, k = len(sample.scale), self._checked_size(sample)
            if _degrees_of_freedom(p, k) < 0:
                warnings.warn(
                    f"{k} factors are too many for {p} columns: the loadings are not identified.",
                    stacklevel=2,
                )
            run = self._maximise(sample, k, options)
            mean, factors = run.state
            loadings, noise = rotated(factors, self.rotation), factors.noise
            self.heywood_ = complete.heywood_cases(run.extra, factors)
            self._discrepancy = _discrepancy(sample, run.objective)
        self._record(run, sample.offset)
        self.n_samples_ = sample.n
        self.mean_ = sample.centre + mean * sample.scale
        self.components_ = np.ascontiguousarray(loadings.T * sample.scale)
        self.noise_variance_ = noise * sample.scale**2
        variance = np.square(loadings).sum(axis=1) + noise
        self.loadings_, self.uniquenesses_ = loadings / np.sqrt(variance)[:, None], noise / variance
        if not run.converged:
            warn_unconverged("FactorAnalysis", run.n_iter)
        return self

    def _maximise(self, sample: Sample, k: int, options: dict[str, Any]) -> Run:
        """The run's state is the mean and factors, and its extra the covariance that they fit."""
        has_gaps = len(sample.partial) > 0
        scatter = incomplete.first_scatter(sample, self.n_jobs) if has_gaps else sample.scatter

        def run_from(start: Factors) -> Run:
            if has_gaps:
                run = incomplete.maximise(sample, start, self.method, self.n_jobs, **options)
                return replace(run, extra=Scatter(run.extra))
            run = complete.maximise(scatter, sample.n, start, self.method, **options)
            return replace(run, state=(0.0, run.state), extra=scatter)

        is_auto = isinstance(self.n_init, str) and self.n_init == "auto"
        n_more = None if is_auto else check_integer(self.n_init, "n_init, unless 'auto',") - 1
        first = run_from(complete.first_factors(scatter, complete.first_noise(scatter, k), k))
        seed = 0 if self.random_state is None else self.random_state
        rival = higher_peak(first.extra, sample.n, first.state[1], n_more, seed)
        return first if rival is None else best_run([first, run_from(rival)])

    def transform(self, X: ArrayLike) -> Array:
        """The factor scores: each row's expected factors, given the values that it has."""
        return self._condition(X)[0]

    def inverse_transform(self, X: ArrayLike) -> Array:
        """The rows that are expected from these factor scores."""
        mean, components, _ = self._parameters()
        scores = check_array(X, dtype=np.float64)
        if scores.shape[1] != len(components):
            raise ValueError(
                f"X has {scores.shape[1]} columns, not {len(components)} scores a row."
            )
        return mean + scores @ components

    def score_samples(self, X: ArrayLike) -> Array:
        """The log density of the values that each row has."""
        return self._condition(X)[1]

    def score(self, X: ArrayLike, y: None = None) -> float:
        """The mean of `score_samples`."""
        return float(self.score_samples(X).mean())

    def get_covariance(self) -> Array:
        """The fitted covariance of the rows."""
        _, components, noise = self._parameters()
        return components.T @ components + np.diag(noise)

    def bic(self, X: ArrayLike, y: None = None, *, n_samples: int | None = None) -> float:
        """The Bayesian information criterion on data given as to `fit`. Lower is better."""
        _, components, noise = self._parameters()
        k, p = components.shape
        if n_samples is None:
            rows = self._rows(X, reset=False)
            value, n = self._conditioned(rows)[1].sum(), int((~np.isnan(rows)).any(axis=1).sum())
        else:
            sample = self._sample(X, n_samples, reset=False)
            factors = Factors((components / sample.scale).T, np.log(noise / sample.scale**2))
            value, n = complete.log_likelihood(sample.scatter, sample.n, factors), sample.n
            value += sample.offset
        n_parameters = p * (p + 3) // 2 - _degrees_of_freedom(p, k)
        return float(n_parameters * math.log(max(n, 1)) - 2 * value)

    def chi_square_test(self, X: ArrayLike | None = None) -> ChiSquareTest:
        """Test that this many factors are enough. A small p-value says that they are not.

        Parameters
        ----------
        X : array_like, optional
            The training rows. Needed only if some values were missing, since the unrestricted
            model must then be fitted too.

        Returns
        -------
        ChiSquareTest
            ``statistic``, ``df`` and ``p_value``.
        """
        k, p = self._parameters()[1].shape
        n, df, discrepancy = self.n_samples_, _degrees_of_freedom(p, k), self._discrepancy
        if df <= 0:
            raise ValueError(f"There is no test: {k} factors of {p} columns leave {df} d.f.")
        if discrepancy is None:
            if X is None:
                raise ValueError(
                    "Some values were missing, so the test needs the training rows, X."
                )
            with serial_blas():
                sample = self._sample(X, None, reset=False)
                if sample.n != n or not len(sample.partial):
                    raise ValueError("X must be the rows that the model was fitted to.")
                run = incomplete.saturated(sample, self.n_jobs, **self._limits())
            if not run.converged:
                warn_unconverged("The unrestricted fit", run.n_iter)
            discrepancy = 2 * (run.objective + sample.offset - self.score_samples(X).sum()) / n
        if discrepancy == math.inf:
            raise ValueError("There is no test: the data's covariance is singular.")
        statistic = float(max((n - 1 - (2 * p + 5) / 6 - 2 * k / 3) * discrepancy, 0))
        return ChiSquareTest(statistic, df, float(special.chdtrc(df, statistic)))

    def evidence(
        self,
        X: ArrayLike,
        y: None = None,
        *,
        n_samples: int | None = None,
        method: str = "direct",
        n_draws: int = DEFAULT_DRAWS,
        random_state: Any = None,
    ) -> Evidence:
        """The log marginal likelihood, with the mean, loadings and noise integrated out.

        Parameters
        ----------
        X, y, n_samples
            As for `fit`, which need not have been called, but with no missing value.
        method : {"direct", "reverse_em", "laplace", "sampling"}
            "reverse_em" is a lower bound, and a loose one. "direct" is a far tighter bound in
            expectation only, so it is an estimate with a standard error. All but "reverse_em"
            take up to 1,000 loadings and noise variances.
        n_draws : int
            For "direct" and "sampling".
        random_state : int or Generator, optional
            For the draws. By default the estimator's.

        Returns
        -------
        Evidence
        """
        limits = self._evidence_options(method)
        names = [f"prior_{name}" for name in FactorPrior._fields]
        prior = FactorPrior(*(check_number(getattr(self, n), n, low=1e-100) for n in names))
        seed = self.random_state if random_state is None else random_state
        with serial_blas():
            sample = clone(self)._sample(X, n_samples, reset=True)
            if len(sample.partial):
                raise ValueError(
                    f"The evidence needs complete rows, but {len(sample.partial)} have missing "
                    "values. Drop them, or compare fits by bic."
                )
            k = self._checked_size(sample)
            result = collapsed.evidence(sample, k, prior, method, n_draws, seed, **limits)
        if not result.converged:
            warn_unconverged(f"The evidence by {method!r}", result.n_iter, EVIDENCE_ADVICE)
        value = float(result.log_evidence + sample.offset)
        return replace(result, log_evidence=value, converged=bool(result.converged))

    def _rows(self, X: ArrayLike, *, reset: bool, **checks: Any) -> Array:
        return validate_data(self, X, reset=reset, dtype=float, ensure_all_finite=False, **checks)

    def _sample(self, X: ArrayLike, n_samples: int | None, *, reset: bool) -> Sample:
        rows = self._rows(X, reset=reset, ensure_min_samples=2 if n_samples is None else 1)
        names = getattr(self, "feature_names_in_", None)
        if n_samples is None:
            _refuse_covariance(rows)
            return from_rows(rows, names, self.n_jobs)
        return from_covariance(rows, check_integer(n_samples, "n_samples", low=2), names)

    def _checked_size(self, sample: Sample) -> int:
        k, p = check_integer(self.n_components, "n_components"), len(sample.scale)
        if k > min(p, sample.n - 1):
            raise ValueError(
                f"n_components={k} is too many for n_features={p} and n_samples={sample.n}."
            )
        return k

    def _parameters(self) -> tuple[Array, Array, Array]:
        check_is_fitted(self, "components_")
        p, k = self.n_features_in_, max(len(self.components_), 1)
        noise = self._fitted_array("noise_variance_", p)
        if not (noise > 0).all():
            raise ValueError("noise_variance_ must be positive.")
        return self._fitted_array("mean_", p), self._fitted_array("components_", k, p), noise

    def _condition(self, X: ArrayLike) -> tuple[Array, Array]:
        check_is_fitted(self, "components_")
        return self._conditioned(self._rows(X, reset=False))

    def _conditioned(self, rows: Array) -> tuple[Array, Array]:
        mean, components, noise = self._parameters()
        rows = np.ascontiguousarray(rows)
        scores, log_density = incomplete.condition(rows, mean, components, noise, self.n_jobs)
        if not np.isfinite(log_density).all():
            check_finite(rows, getattr(self, "feature_names_in_", None))
        return scores, log_density

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _refuse_covariance(rows: Array) -> None:
    if 2 < len(rows) == rows.shape[1] and np.allclose(rows, rows.T, rtol=1e-6, atol=0):
        raise ValueError(
            "X is square and symmetric, like a covariance. If it is one, pass n_samples, the "
            "number of rows behind it. If it holds rows, put them in another order."
        )


def _degrees_of_freedom(p: int, k: int) -> int:
    return ((p - k) ** 2 - p - k) // 2


def _discrepancy(sample: Sample, log_likelihood: float) -> float | None:
    """Twice the nats a row by which any covariance beats the fit. None where there are gaps."""
    if len(sample.partial):
        return None
    if (whitener := sample.scatter.whitener) is None:
        return math.inf
    best = np.log(whitener.diagonal()).sum() - len(whitener) / 2 * math.log(2 * math.pi * math.e)
    return float(2 * (best - log_likelihood / sample.n))
