"""The probit classifier."""

import math
import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from vbcore._blocks import serial_blas
from vbcore._validation import check_sample_weight
from vbcore.inference.driver import Run, warn_unconverged
from vbcore.inference.evidence import Evidence
from vbcore.inference.gaussian import Gaussian
from vbcore.inference.importance import DEFAULT_DRAWS
from vbcore.models._estimator import EVIDENCE_ADVICE, FastEMEstimator
from vbcore.models._summary import Summary, coefficient_summary
from vbcore.models._table import (
    Table,
    check_finite,
    fitted_names,
    in_units,
    independent_columns,
    quoted,
    read_table,
    warn_collinear,
)
from vbcore.models.probit.design import DEFAULT_PRIOR_SCALE, Design, read_labels, split_classes
from vbcore.models.probit.evidence import integrate
from vbcore.models.probit.fitting import fit_em, fit_newton
from vbcore.models.probit.separation import separating_columns

Array = NDArray[np.float64]


class SeparationWarning(UserWarning):
    """A plane separates the classes, so no maximum-likelihood estimate exists."""


class Probit(ClassifierMixin, FastEMEstimator):
    """Binary regression with ``P(second class) = Phi(intercept + x @ coef)``.

    Parameters
    ----------
    prior_scale : float or array_like, optional
        The sd of a zero-mean normal prior on the coefficients of the standardised predictors:
        one number, or one a coefficient with the intercept first. With a prior, ``fit`` finds
        the posterior mode and probabilities allow for the uncertainty about it. With None,
        ``fit`` maximises the likelihood and ``evidence`` uses 2.5.
    fit_intercept : bool, default=True
    method : {"auto", "em", "fast_em"}, default="auto"
        Newton's method, plain EM or parameter-expanded EM. All reach the same optimum.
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
    classes_ : ndarray of shape (2,)
    coef_, coef_std_error_ : ndarray of shape (1, n_features)
        Standard errors come from the observed information, plus the prior's if there is one.
    intercept_, intercept_std_error_ : ndarray of shape (1,)
    coef_covariance_ : ndarray of shape (n_features + 1, n_features + 1)
        Of the intercept and then the coefficients.
    centre_ : ndarray of shape (n_features,)
    predictive_factor_ : ndarray or None
        With a prior, the linear predictor has sd ``norm([1, *(x - centre_)] @ this)``.
    collinear_ : ndarray of bool, shape (n_features,)
        The columns left out of a maximum-likelihood fit, because earlier ones determine them.
    separated_ : bool
        True if no maximum-likelihood estimate exists. The fit is then the posterior mode for
        ``prior_scale=2.5``, and ``converged_`` is False.
    log_likelihood_ : float
    history_ : ndarray
        The objective after each pass: the log likelihood, less the prior's penalty.
    n_iter_ : int
    converged_ : bool
    """

    def __init__(
        self,
        *,
        prior_scale: ArrayLike | None = None,
        fit_intercept: bool = True,
        method: str = "auto",
        tol: float = 1e-10,
        max_iter: int = 10_000,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.prior_scale = prior_scale
        self.fit_intercept = fit_intercept
        self.method = method
        self.tol = tol
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to rows ``X`` with two kinds of label in ``y``. A weight counts as copies.

        Warns
        -----
        SeparationWarning, CollinearityWarning
            Each names the columns at fault.
        """
        options = self._fit_options()
        classes, whole = self._design(read_table(X, self), y, sample_weight)
        if len(classes) < 2:
            raise ValueError(f"y holds only one class, {classes[0]}, in the rows that have weight.")
        with serial_blas():
            table, unit = whole.table.normalised()
            whole = replace(whole, table=table, gram=whole.gram / unit)
            design, run, separating = self._maximise(whole, unit, options)
            self._keep_coefficients(design, run.state, unit * run.extra.curvature)
        self._record(in_units(run, unit))
        self.log_likelihood_ += unit * float(design.precision @ run.state**2) / 2
        self.classes_ = classes
        self.separated_ = separating is not None
        if self.collinear_.any():
            warn_collinear(np.array(fitted_names(self))[self.collinear_].tolist())
        if separating is not None:
            self.converged_ = False
            names = fitted_names(self)
            message = (
                f"The classes are separated by {quoted(names[j - 1] for j in separating if j)}, "
                "so no maximum-likelihood estimate exists. The fit is the posterior mode for "
                f"prior_scale={DEFAULT_PRIOR_SCALE}. Set prior_scale, or drop or merge columns."
            )
            warnings.warn(message, SeparationWarning, stacklevel=2)
        if not run.converged:
            warn_unconverged("Probit", run.n_iter)
        return self

    def _design(self, X: Array, y: Any, sample_weight: Any) -> tuple[NDArray[Any], Design]:
        table, kept = Table.weighted(X, sample_weight, self.n_jobs)
        classes, signs = split_classes(read_labels(y, len(X))[kept])
        return classes, Design.standardised(table, signs, bool(self.fit_intercept))

    def _maximise(
        self, whole: Design, unit: float, options: dict[str, Any]
    ) -> tuple[Design, Run, Any]:
        """The problem that was solved, its run, and the separating columns if there are any."""
        separating = None
        if self.prior_scale is None:
            kept = independent_columns(whole.gram)
            if not len(kept):
                raise ValueError("X is all zeros and there is no intercept: nothing can be fitted.")
            design = whole if len(kept) == len(whole.active) else whole.columns(kept)
            # EM would crawl for ever on separated classes, so Newton's method looks first.
            is_newton = self.method == "auto"
            run = fit_newton(design, **(options if is_newton else {"tol": 1e-10, "max_iter": 100}))
            separating = separating_columns(design, run)
            if separating is None and is_newton:
                return design, run, None
        if self.prior_scale is not None or separating is not None:
            design = whole.with_prior(self.prior_scale)
            design = replace(design, precision=design.precision / unit)
        if self.method == "auto":
            return design, fit_newton(design, **options), separating
        return design, fit_em(design, expanded=self.method == "fast_em", **options), separating

    def _keep_coefficients(self, design: Design, mode: Array, curvature: Array) -> None:
        """Carry the fit back to the data's own units."""
        self.centre_, inverse_scale = design.table.frame
        units = np.concatenate([[1.0], inverse_scale])
        posterior = Gaussian.from_precision(mode, curvature)
        beta = design.widened(mode) * units
        factor = (design.widened(posterior.factor.T) * units).T
        self.predictive_factor_ = factor.copy() if design.has_prior else None
        beta[0] -= self.centre_ @ beta[1:]
        factor[0] -= self.centre_ @ factor[1:]
        self.coef_covariance_ = factor @ factor.T
        errors = np.full(len(beta), np.nan)
        errors[design.active] = np.sqrt(self.coef_covariance_.diagonal()[design.active])
        self.intercept_, self.coef_ = beta[:1], beta[None, 1:]
        self.intercept_std_error_, self.coef_std_error_ = errors[:1], errors[None, 1:]
        self.collinear_ = np.isnan(errors[1:])

    def decision_function(self, X: ArrayLike) -> Array:
        """The z for which the second class has probability ``Phi(z)``.

        It is the linear predictor, shrunk by its posterior uncertainty if there is a prior.
        """
        table, z = self._linear_predictor(X)
        if self.predictive_factor_ is None:
            return z
        factor, centre = self.predictive_factor_, self._fitted_array("centre_", table.shape[1])
        with serial_blas():
            spread = (table - centre) @ factor[1:] + factor[0]
        return z / np.sqrt(1 + np.einsum("ij,ij->i", spread, spread))

    def _linear_predictor(self, X: ArrayLike) -> tuple[Array, Array]:
        check_is_fitted(self, "coef_")
        table = read_table(X, self, reset=False)
        check_finite(table, "X")
        coef = self._fitted_array("coef_", 1, table.shape[1])
        with serial_blas():
            return table, table @ coef[0] + self._fitted_array("intercept_", 1)

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """The more probable class of each row."""
        is_second = self._linear_predictor(X)[1] > 0
        return self.classes_[is_second.astype(np.intp)]

    def predict_proba(self, X: ArrayLike) -> Array:
        """The probability of each class, in the order of ``classes_``."""
        return special.ndtr(self.decision_function(X)[:, None] * [-1, 1])

    def predict_log_proba(self, X: ArrayLike) -> Array:
        """The log of `predict_proba`, accurate far into the tails."""
        return special.log_ndtr(self.decision_function(X)[:, None] * [-1, 1])

    def bic(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The Bayesian information criterion of the fitted coefficients. Lower is better."""
        z = self._linear_predictor(X)[1]
        labels, weights = read_labels(y, len(z)), check_sample_weight(sample_weight, len(z))
        if not (known := np.isin(labels, self.classes_) | (weights == 0)).all():
            row = known.argmin()
            raise ValueError(f"y holds {labels[row]} at row {row}, which is not a fitted class.")
        total = (weights * special.log_ndtr(np.where(labels == self.classes_[1], z, -z))).sum()
        n_parameters = np.count_nonzero(~self.collinear_) + bool(self.fit_intercept)
        return float(n_parameters * math.log(weights.sum()) - 2 * total)

    def summary(self, level: float = 0.95) -> Summary:
        """The coefficients with their standard errors, tests and intervals of this coverage."""
        check_is_fitted(self, "coef_")
        has_prior = self.predictive_factor_ is not None
        heading = [
            f"Probit regression of P(y = {self.classes_[1]}), "
            f"by {'posterior mode' if has_prior else 'maximum likelihood'}",
            f"Log likelihood {self.log_likelihood_:.4f}",
        ]
        notes = {"The classes are separated, so the prior was needed.": self.separated_}
        return coefficient_summary(self, level, heading, notes)

    def evidence(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        method: str = "direct",
        n_draws: int = DEFAULT_DRAWS,
        random_state: Any = None,
    ) -> Evidence:
        """The log probability of ``y``, with the coefficients integrated out. Needs no fit.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.
        method : {"direct", "reverse_em", "laplace", "sampling"}, default="direct"
            The first two are lower bounds, of which "direct" is the tighter.
        n_draws, random_state
            For "sampling".

        Returns
        -------
        Evidence
            Its ``posterior`` is a Gaussian over the standardised coefficients, intercept first.
        """
        limits = self._evidence_options(method)
        design = self._design(read_table(X), y, sample_weight)[1].with_prior(self.prior_scale)
        sampling = {"n_draws": n_draws, "random_state": random_state}
        with serial_blas():
            found = integrate(design, method, sampling, **limits)
        if not found.converged:
            warn_unconverged("Probit.evidence", found.n_iter, EVIDENCE_ADVICE)
        return found
