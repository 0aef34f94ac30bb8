"""The Student-t estimator."""

import math
import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted

from vbcore._blocks import serial_blas
from vbcore._validation import check_integer, check_memory, check_number, check_sample_weight
from vbcore.inference.driver import Run, warn_unconverged
from vbcore.inference.evidence import Evidence
from vbcore.inference.importance import DEFAULT_DRAWS
from vbcore.models._estimator import EVIDENCE_ADVICE, EVIDENCE_METHODS, FastEMEstimator
from vbcore.models._table import Table, check_finite, column_names, read_table
from vbcore.models.student_t import density
from vbcore.models.student_t.evidence import Integral
from vbcore.models.student_t.fitting import CollapseError, maximise, posterior_mode
from vbcore.models.student_t.prior import Prior, standardised

Array = NDArray[np.float64]

#: Laplace's approximation and sampling hold a matrix of about n_features**4 / 4 entries.
MOST_LAPLACE_FEATURES = 60


class ScaleCollapseWarning(UserWarning):
    """The likelihood grows without limit as the scatter shrinks, so it has no maximum."""


class StudentT(DensityMixin, FastEMEstimator):
    """A location and scatter that outliers cannot drag away: the multivariate Student-t.

    Parameters
    ----------
    df : float, optional
        Degrees of freedom; ``inf`` is the Gaussian. None estimates them, from 0.1 to ``inf``.
    method : {"auto", "em", "fast_em"}, default="auto"
        All reach the same optimum. "auto" is Newton's method in a few dimensions, and the
        fast EM in many.
    prior_scale, prior_df : array_like and float, optional
        The inverse-Wishart prior on the scatter, for ``evidence``. The scale is a matrix, its
        diagonal or a multiple of the identity. By default, each column's squared robust sd,
        and ``n_features + 2``.
    prior_location, prior_strength : array_like, optional, and float, default=0.01
        The location is normal about ``prior_location`` (by default the median), with covariance
        ``scatter / prior_strength``.
    tol : float, default=1e-10
        Stop when at most this many nats are left to gain.
    max_iter : int, default=10000
        The most passes over the data.
    n_jobs : int, optional
        Threads; by default, every usable core. The result does not depend on it.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    df_ : float
    location_ : ndarray of shape (n_features,)
    scale_ : ndarray of shape (n_features, n_features)
        The scatter matrix. For ``df_ > 2``, the covariance is ``df_ / (df_ - 2)`` times it.
    collapsed_ : bool
        True if the likelihood has no maximum, because too many rows coincide or lie in a
        subspace. The fit is then the posterior mode, and ``converged_`` is False.
    log_likelihood_ : float
    history_ : ndarray
        The objective after each pass.
    n_iter_ : int
    converged_ : bool
    """

    _evidence_methods = (*EVIDENCE_METHODS, "reverse_fast_em")

    def __init__(
        self,
        df: float | None = None,
        *,
        method: str = "auto",
        prior_scale: ArrayLike | None = None,
        prior_df: float | None = None,
        prior_location: ArrayLike | None = None,
        prior_strength: float = 0.01,
        tol: float = 1e-10,
        max_iter: int = 10_000,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.df = df
        self.method = method
        self.prior_scale = prior_scale
        self.prior_df = prior_df
        self.prior_location = prior_location
        self.prior_strength = prior_strength
        self.tol = tol
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to ``X``, of shape (n_samples, n_features). A weight counts as copies.

        Warns
        -----
        ScaleCollapseWarning
        """
        options = self._fit_options()
        table = self._standardised(X, sample_weight, self)
        with serial_blas():
            run, collapse = self._maximise(table, self.method, options)
            location, scatter = density.location_and_scatter(run.state.affine)
        centre, inverse_scale = table.frame
        self.location_ = centre + location / inverse_scale
        self.scale_ = scatter / (inverse_scale * inverse_scale[:, None])
        estimate = 1 / run.state.eta if run.state.eta else math.inf
        self.df_ = estimate if self.df is None else float(self.df)
        self._record(run, table.weights.sum() * np.log(inverse_scale).sum())
        self.collapsed_ = collapse is not None
        if collapse is not None:
            self.converged_ = False
            self.log_likelihood_ = float((table.weights * self._log_densities(table.X)).sum())
            message = (
                f"The likelihood has no maximum: the scale collapses to 0, because {collapse}. "
                "The fit is the posterior mode under the prior."
            )
            warnings.warn(message, ScaleCollapseWarning, stacklevel=2)
        if not run.converged:
            warn_unconverged("StudentT", run.n_iter)
        return self

    def _standardised(self, X: Any, sample_weight: Any, estimator: Any) -> Table:
        table, _ = Table.weighted(read_table(X, estimator), sample_weight, self.n_jobs)
        if len(table.X) == 1:
            raise ValueError("X has only 1 sample with weight; a scale needs at least 2.")
        return standardised(table, column_names(X, table.width - 1))

    def _eta(self) -> float | None:
        if self.df is None:
            return None
        is_gaussian = isinstance(self.df, float | np.floating) and self.df == math.inf
        return (
            0.0 if is_gaussian else 1 / check_number(self.df, "df, unless None or inf,", low=1e-3)
        )

    def _prior(self, table: Table) -> Prior:
        return Prior.read(
            table,
            location=self.prior_location,
            strength=self.prior_strength,
            df=self.prior_df,
            scale=self.prior_scale,
        )

    def _maximise(self, table: Table, method: str, options: Any) -> tuple[Run, str | None]:
        """The run and, if the scale collapsed, why."""
        eta, p = self._eta(), table.width - 1
        try:
            run = maximise(table, eta, method, **options)
        except CollapseError:
            share = _largest_tie(table)
        else:
            # On the very edge of collapse, the gain fades before the scale has gone.
            if run.converged and np.abs(run.state.affine).max() < 1e3:
                return run, None
            if (share := _largest_tie(table)) * (1 + p * run.state.eta) < 1 - 1e-12:
                return run, None
        cause = (
            f"{share:.0%} of the rows coincide; try a larger, fixed df"
            if share > 1.5 * table.weights.mean() / table.weights.sum()
            and (eta is None or share * (1 + p * eta) > 1 - 1e-12)
            else "the rows are too few, or too many lie in a subspace, as with collinear columns"
        )
        try:
            return posterior_mode(table, eta, self._prior(table), **options), cause
        except np.linalg.LinAlgError:
            raise ValueError(f"The scatter of X is singular, because {cause}.") from None

    def mahalanobis(self, X: ArrayLike) -> Array:
        """Each row's squared distance from ``location_``, measured by ``scale_``."""
        return self._distances(self._read(X))[0]

    def outlier_scores(self, X: ArrayLike) -> Array:
        """Minus the log chance that a draw from the fit lies farther out than each row.

        For rows that follow the fit, the scores are exponential with mean 1.
        """
        distances = self.mahalanobis(X)
        return -density.log_tail_probabilities(distances, 1 / self.df_, self.n_features_in_)

    def row_weights(self, X: ArrayLike) -> Array:
        """The weight that EM gives each row: about 1 for a typical one, near 0 for an outlier."""
        distances = self.mahalanobis(X)
        return (1 + self.n_features_in_ / self.df_) / (1 + distances / self.df_)

    def score_samples(self, X: ArrayLike) -> Array:
        """The log density of each row."""
        return self._log_densities(self._read(X))

    def score(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> float:
        """The mean log density of the rows."""
        values = self.score_samples(X)
        return float(np.average(values, weights=check_sample_weight(sample_weight, len(values))))

    def bic(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> float:
        """The Bayesian information criterion of the fit. Lower is better."""
        values, p = self.score_samples(X), self.n_features_in_
        weights = check_sample_weight(sample_weight, len(values))
        n_parameters = p * (p + 3) // 2 + (self.df is None)
        return float(n_parameters * math.log(weights.sum()) - 2 * (weights * values).sum())

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Array:
        """Draw rows from the fit."""
        check_is_fitted(self, "scale_")
        n, p = check_integer(n_samples, "n_samples"), self.n_features_in_
        check_memory(24.0 * n * p, f"Drawing {n:,} rows")
        rng = np.random.default_rng(random_state)
        draws = rng.standard_normal((n, p)) @ np.linalg.cholesky(self.scale_).T
        if self.df_ < math.inf:
            draws /= np.sqrt(rng.chisquare(self.df_, (n, 1)) / self.df_)
        return self.location_ + draws

    def _read(self, X: ArrayLike) -> Array:
        check_is_fitted(self, "scale_")
        table = read_table(X, self, reset=False)
        check_finite(table, "X")
        return table

    def _distances(self, X: Array) -> tuple[Array, Array]:
        """Squared distances, and the map that whitens the centred rows."""
        p = X.shape[1]
        table = Table.weighted(X, None, self.n_jobs)[0]
        table = table.framed(self._fitted_array("location_", p), np.ones(p))
        with serial_blas():
            affine = density.whitening(np.zeros(p), self._fitted_array("scale_", p, p))
        return table.squared_norms(affine), affine

    def _log_densities(self, X: Array) -> Array:
        distances, affine = self._distances(X)
        values = density.log_densities(distances, 1 / self.df_, X.shape[1])
        return values + density.log_determinant(affine)

    def evidence(
        self,
        X: ArrayLike,
        y: None = None,
        sample_weight: ArrayLike | None = None,
        *,
        method: str = "direct",
        n_draws: int = DEFAULT_DRAWS,
        random_state: Any = None,
    ) -> Evidence:
        """The log density of ``X``, with location and scatter integrated out. Needs no fit.

        The degrees of freedom are not integrated out: with ``df=None``, they are set to their
        estimate.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.
        method : {"direct", "reverse_fast_em", "reverse_em", "laplace", "sampling"}
            The first three are lower bounds, of which "direct" is the tightest; for ``df=inf``
            they are exact.
            The last two take at most 60 columns.
        n_draws, random_state
            For "sampling".

        Returns
        -------
        Evidence
            For a bound, its ``posterior`` is a `StudentTPosterior`.
        """
        limits = self._evidence_options(method)
        table = self._standardised(X, sample_weight, None)
        if method in ("laplace", "sampling") and table.width - 1 > MOST_LAPLACE_FEATURES:
            raise ValueError(
                f"method={method!r} takes at most {MOST_LAPLACE_FEATURES} columns, "
                f"but X has {table.width - 1}. Use method='direct'."
            )
        with serial_blas():
            if (eta := self._eta()) is None:
                eta = self._maximise(table, "auto", limits)[0].state.eta
            integral = Integral(table, eta, self._prior(table), **limits)
            found = integral.by(method, {"n_draws": n_draws, "random_state": random_state})
        if not found.converged:
            warn_unconverged("StudentT.evidence", found.n_iter, EVIDENCE_ADVICE)
        return found


def _largest_tie(table: Table) -> float:
    """The largest share of the weight that rests on one point."""
    point = np.unique(table.X, axis=0, return_inverse=True)[1].ravel()
    return np.bincount(point, table.weights).max() / table.weights.sum()
