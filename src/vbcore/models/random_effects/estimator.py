"""The random-effects estimator."""

import math
import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from vbcore._blocks import serial_blas
from vbcore.inference.driver import Run, warn_unconverged
from vbcore.inference.evidence import Evidence
from vbcore.inference.importance import DEFAULT_DRAWS
from vbcore.models._estimator import EVIDENCE_ADVICE, EVIDENCE_METHODS, FastEMEstimator
from vbcore.models._summary import Summary, aligned, coefficient_summary
from vbcore.models._table import (
    column_names,
    fitted_names,
    warn_collinear,
)
from vbcore.models.random_effects import labels
from vbcore.models.random_effects.data import Data, read_data, read_design, read_predictors
from vbcore.models.random_effects.evidence import Settings, integrate
from vbcore.models.random_effects.fitting import maximise, on_principal_axes
from vbcore.models.random_effects.grouped import Grouped, conditioned, inverse, summarise

Array = NDArray[np.float64]


class UnidentifiedWarning(UserWarning):
    """Other variances would fit the data exactly as well."""


class RandomEffects(RegressorMixin, FastEMEstimator):
    """Linear regression in which each group has its own intercept, slopes or both.

    ``y = intercept + X @ coef + Z @ effects[group] + noise``, where the effects are normal with
    mean 0. With no ``Z``, the one effect is an intercept. A given ``Z`` gets no added intercept.

    Parameters
    ----------
    reml : bool, default=False
        Maximise the restricted likelihood, whose variances are less biased, not the likelihood.
    fit_intercept : bool, default=True
    method : {"auto", "em", "fast_em"}, default="auto"
        Newton's method, plain EM or parameter-expanded EM. All reach the same optimum.
    prior_scale, prior_df : array_like and float, optional
        For ``evidence``, the inverse-Wishart prior on the effects' covariance over the noise
        variance. The scale is a matrix, its diagonal or a multiple of the identity; 0 means no
        random effect. By default, ``0.25 / mean(Z**2)`` for each column, and ``n_effects + 1``.
    prior_noise_shape, prior_noise_scale : float, default=1, and float, optional
        The inverse-gamma prior on the noise variance. The default scale, s2, is the residual
        variance of least squares on X and every group's Z.
    prior_coef_precision : array_like, optional
        The coefficients, intercept first, are normal about 0 with this precision over the noise
        variance. By default, ``s2 X'X / y'y``.
    tol : float, default=1e-10
        Stop when at most this many nats are left to gain.
    max_iter : int, default=10000
        The most passes over the groups.
    n_jobs : int, optional
        Threads; by default, every usable core. The result does not depend on it.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    coef_, coef_std_error_ : ndarray of shape (n_features,)
    intercept_, intercept_std_error_ : float
    coef_covariance_ : ndarray of shape (n_features + 1, n_features + 1)
        Of the intercept and then the coefficients, given the fitted variances.
    covariance_, covariance_factor_ : ndarray of shape (n_effects, n_effects)
        The covariance of the random effects, and a matrix F such that it is ``F @ F.T``.
    noise_variance_ : float
    singular_ : bool
        True if ``covariance_`` is on the boundary: a variance is 0, or a correlation is perfect.
    groups_ : ndarray of shape (n_groups,)
    group_effects_, group_effects_std_error_ : ndarray of shape (n_groups, n_effects)
        The mean and sd of each group's effects, given the data and the fitted parameters.
    effect_names_ : list of str, or None if the fit had no ``Z``
    collinear_ : ndarray of bool, shape (n_features,)
        The columns of X that were left out, because earlier ones determine them.
    log_likelihood_ : float
        The restricted one, under ``reml``.
    history_ : ndarray
    n_iter_ : int
    converged_ : bool
    """

    _evidence_methods = (*EVIDENCE_METHODS, "exact")

    def __init__(
        self,
        reml: bool = False,
        *,
        fit_intercept: bool = True,
        method: str = "auto",
        prior_scale: ArrayLike | None = None,
        prior_df: float | None = None,
        prior_noise_shape: float = 1.0,
        prior_noise_scale: float | None = None,
        prior_coef_precision: ArrayLike | None = None,
        tol: float = 1e-10,
        max_iter: int = 10_000,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.reml = reml
        self.fit_intercept = fit_intercept
        self.method = method
        self.prior_scale = prior_scale
        self.prior_df = prior_df
        self.prior_noise_shape = prior_noise_shape
        self.prior_noise_scale = prior_noise_scale
        self.prior_coef_precision = prior_coef_precision
        self.tol = tol
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(
        self,
        X: ArrayLike | None,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        Z: ArrayLike | None = None,
    ) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features), or None for no predictors
        y : array_like of shape (n_samples,)
        groups : array_like of shape (n_samples,)
            Required. Labels of any kind, in any order.
        Z : array_like of shape (n_samples, n_effects), optional

        Warns
        -----
        CollinearityWarning, UnidentifiedWarning
        """
        options = self._fit_options()
        data = read_data(X, y, groups, Z, self, reset=True)
        if len(data.groups) < 2:
            raise ValueError("groups holds 1 label, but a variance between groups needs 2 or more.")
        if len(data.groups) == len(data.y) and (data.Z[0] == data.Z).all():
            raise ValueError(
                "Every group has one row, so its effect cannot be told from the noise."
            )
        with serial_blas():
            grouped, start = self._summarise(data)
            criterion, constant = grouped.likelihood(bool(self.reml))
            run = maximise(grouped, criterion, start, self.method, **options)
            self._keep(grouped, run, criterion.counts[-1])
            is_identified = grouped.is_identified()
        self._record(run, constant)
        self.groups_ = data.groups
        self.effect_names_ = None if Z is None else column_names(Z, grouped.n_effects, "z")
        if self.collinear_.any():
            warn_collinear(np.array(fitted_names(self))[self.collinear_].tolist())
        if not is_identified:
            message = (
                "These data cannot determine all the variances, so covariance_ is one of many that "
                "fit equally well. Does Z have a column that is constant within groups, or as many "
                "columns as a group has rows? Does X have a column for every group?"
            )
            warnings.warn(message, UnidentifiedWarning, stacklevel=2)
        if not run.converged:
            advice = "Raise max_iter. If a variance is near 0, EM crawls: use method='auto'."
            warn_unconverged("RandomEffects", run.n_iter, advice)
        return self

    def _summarise(self, data: Data) -> tuple[Grouped, Array]:
        has_intercept = bool(self.fit_intercept)
        grouped = summarise(*data[:3], data.codes, has_intercept, self.n_jobs)
        return on_principal_axes(*conditioned(grouped))

    def _keep(self, grouped: Grouped, run: Run, df: float) -> None:
        """Carry the fit back to the data's own units."""
        axes, point, n_groups = run.state, run.extra, grouped.n_groups
        # Its last column combines U into the residual; the others whiten the coefficients.
        basis = grouped.raw_basis @ inverse(point.root.T)
        variance = self.noise_variance_ = float(1 / (df * basis[-1, -1] ** 2))
        places = grouped.kept[:-1] + (not self.fit_intercept)
        beta, errors = np.zeros(self.n_features_in_ + 1), np.full(self.n_features_in_ + 1, np.nan)
        factor = np.zeros((len(beta), len(places)))
        beta[places], factor[places] = -basis[:-1, -1] / basis[-1, -1], basis[:-1, :-1]
        self.coef_covariance_ = variance * factor @ factor.T
        errors[places] = np.sqrt(self.coef_covariance_.diagonal()[places])
        self.intercept_, self.coef_ = float(beta[0]), beta[1:]
        self.intercept_std_error_, self.coef_std_error_ = float(errors[0]), errors[1:]
        self.collinear_ = np.isnan(errors[1:])

        factor = grouped.z_basis @ axes.factor
        self.covariance_factor_ = math.sqrt(variance) * factor
        self.covariance_ = variance * (factor @ factor.T)
        self.singular_ = bool((axes.sds == 0).any())
        gain = factor @ axes.factor.T
        self.group_effects_ = point.scores[-1, :, :n_groups].T @ (gain.T / basis[-1, -1])
        information = point.information[:, :, :n_groups].reshape(-1, n_groups)
        learnt = information.T @ (gain[:, :, None] * gain[:, None]).reshape(len(gain), -1).T
        left = np.maximum(self.covariance_.diagonal() - variance * learnt, 0)
        self.group_effects_std_error_ = np.sqrt(left)

    def predict(
        self, X: ArrayLike | None, groups: ArrayLike | None = None, Z: ArrayLike | None = None
    ) -> Array:
        """The mean response: of the population or, with ``groups``, of each row's own group.

        A group that the fit never saw has effects of 0. ``Z`` must come with ``groups`` if it
        did in the fit.
        """
        check_is_fitted(self, "coef_")
        if X is None and groups is None:
            raise ValueError("With X=None, pass groups; the population mean is intercept_.")
        table = read_predictors(X, groups, self, reset=False)
        mean = self._fixed_part(table)
        if groups is None:
            if Z is not None:
                raise ValueError("Z was given without groups, which say whose effects to use.")
            return mean
        distinct, codes = labels.encode(groups, len(table))
        design = self._checked_design(Z, read_design(Z, len(table)))
        effects = self._fitted_array("group_effects_", len(self.groups_), design.shape[1])
        places = labels.find(distinct, self.groups_)
        effects = effects[places] * (places >= 0)[:, None]
        return mean + np.einsum("ij,ij->i", design, effects.take(codes, axis=0))

    def _fixed_part(self, X: Array) -> Array:
        with serial_blas():
            return X @ self._fitted_array("coef_", X.shape[1]) + self.intercept_

    def _checked_design(self, Z: Any, design: Array) -> Array:
        """Refuse a Z that is unlike that of the fit."""
        names = None if Z is None else column_names(Z, design.shape[1], "z")
        fitted = self.effect_names_
        is_unnamed = not hasattr(Z, "columns") or (fitted or [""])[0] == "z0"
        if names != fitted and not (names and fitted and is_unnamed and len(names) == len(fitted)):
            given, wanted = (f"Z with columns {n}" if n else "no Z" for n in (names, fitted))
            raise ValueError(f"The model was fitted with {wanted}, but was now given {given}.")
        return design

    def score(
        self,
        X: ArrayLike | None,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        Z: ArrayLike | None = None,
    ) -> float:
        """The R squared of `predict`."""
        return float(r2_score(y, self.predict(X, groups, Z), sample_weight=sample_weight))

    def bic(
        self,
        X: ArrayLike | None,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        Z: ArrayLike | None = None,
    ) -> float:
        """The Bayesian information criterion of the fit, from the unrestricted likelihood."""
        check_is_fitted(self, "coef_")
        data = read_data(X, y, groups, Z, self, reset=False)
        (n, p), variance = self._checked_design(Z, data.Z).shape, self.noise_variance_
        residuals = data.y - self._fixed_part(data.X)
        with serial_blas():
            grouped = summarise(data.X[:, :0], residuals, data.Z, data.codes, False, self.n_jobs)
            factor = self._fitted_array("covariance_factor_", p, p) / math.sqrt(variance)
            point = grouped.criterion(0, 0).at(inverse(grouped.z_basis) @ factor)
        squares = (point.root[0, 0] / grouped.basis[0, 0]) ** 2
        deviance = n * math.log(2 * math.pi * variance) + squares / variance - 2 * point.value
        n_fixed = np.count_nonzero(~self.collinear_) + bool(self.fit_intercept)
        return float(deviance + (n_fixed + p * (p + 1) // 2 + 1) * math.log(n))

    def summary(self, level: float = 0.95) -> Summary:
        """The variances, and the coefficients with tests and intervals of this coverage."""
        check_is_fitted(self, "coef_")
        sds = np.sqrt(self.covariance_.diagonal())
        names = self.effect_names_ or ["intercept"]
        cells = [["effect", "sd", *(f"corr {name}" for name in names[:-1])]]
        with np.errstate(invalid="ignore"):
            correlations = self.covariance_ / sds / sds[:, None]
        for j, name in enumerate(names):
            row = [f"{value:.3f}" for value in correlations[j, :j]]
            cells.append([name, f"{sds[j]:.6g}", *row, *[""] * (len(names) - 1 - j)])
        cells.append(["noise", f"{math.sqrt(self.noise_variance_):.6g}", *[""] * (len(names) - 1)])
        heading = [
            f"Random-effects regression on {len(self.groups_)} groups, "
            f"by {'REML' if self.reml else 'maximum likelihood'}",
            f"{'Restricted log' if self.reml else 'Log'} likelihood {self.log_likelihood_:.4f}",
            "",
            *aligned(cells),
        ]
        notes = {"The covariance of the effects is singular: on the boundary.": self.singular_}
        return coefficient_summary(self, level, heading, notes)

    def evidence(
        self,
        X: ArrayLike | None,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        Z: ArrayLike | None = None,
        *,
        method: str = "direct",
        n_draws: int = DEFAULT_DRAWS,
        random_state: Any = None,
    ) -> Evidence:
        """The log density of ``y``, with every parameter integrated out. Needs no fit.

        The default priors take their scale from the data, ``X`` and ``Z`` included. Set
        ``prior_noise_scale`` and ``prior_coef_precision`` to compare unlike models.

        Parameters
        ----------
        X, y, groups, Z
            As for `fit`.
        method : {"direct", "reverse_em", "laplace", "sampling", "exact"}, default="direct"
            The first two are lower bounds, of which "direct" is the tighter. With more than two
            effects, "direct" is a Monte Carlo estimate of its bound. "exact" needs one effect.
        n_draws, random_state
            For the estimates.

        Returns
        -------
        Evidence
            For "reverse_em", its ``posterior`` is the inverse Wishart of the effects' covariance
            over the noise variance.
        """
        limits = self._evidence_options(method)
        settings = Settings(
            self.prior_scale,
            self.prior_df,
            self.prior_noise_shape,
            self.prior_noise_scale,
            self.prior_coef_precision,
        )
        sampling = {"n_draws": n_draws, "random_state": random_state}
        data = read_data(X, y, groups, Z, None, reset=True)
        with serial_blas():
            grouped, start = self._summarise(data)
            width = data.X.shape[1] + bool(self.fit_intercept)
            if grouped.n_fixed < width and self.prior_coef_precision is not None:
                raise ValueError("prior_coef_precision needs an X with no collinear columns.")
            found = integrate(grouped, start, settings, method, sampling, self.n_jobs, **limits)
        if not found.converged:
            warn_unconverged("RandomEffects.evidence", found.n_iter, EVIDENCE_ADVICE)
        return found
