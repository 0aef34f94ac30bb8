"""The Gaussian mixture, under scikit-learn's names."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import validate_data

from vbcore._validation import check_non_negative, check_sample_weight
from vbcore.families import Gaussian, Normal
from vbcore.families.terms import Array
from vbcore.models.mixture.base import BaseMixture
from vbcore.models.mixture.columns import check_observed, column_names, masked_as_nan
from vbcore.models.mixture.density import Group
from vbcore.models.mixture.parts import GaussianPart
from vbcore.models.mixture.problem import Problem
from vbcore.models.mixture.starts import Starts


class GaussianMixture(BaseMixture):
    """A mixture of Gaussians, fitted by EM or by variational Bayes.

    Parameters
    ----------
    n_components : int, default=1
        Under VB, those that the data do not need become empty.
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
    method : {"em", "vb"}, default="em"
        Maximum likelihood, or a mean-field posterior with a lower bound on the evidence.
    n_init : int, default=1
        The number of k-means++ starts. The best fit that has not collapsed is kept; if all have,
        up to three more starts are tried.
    tol : float, default=1e-4
        Stop when the estimated remaining gain, in nats over all the data, is below this.
    max_iter : int, default=2000
        The most passes over the data for each start.
    accelerate : bool, default=True
        Extrapolate between passes. The objective still never falls.
    reg_covar : float, default=1e-10
        Under EM, the smallest variance in any direction, relative to the columns' squared spread.
    means_init : array_like of shape (n_components, n_features), optional
        Start here, once, and keep this order of the components.
    weights_init, precisions_init : array_like, optional
        Further parts of the start that ``means_init`` gives.
    weight_concentration_prior : float, default=1.0
        Under VB, the parameter of the weights' symmetric Dirichlet prior.
    mean_prior, mean_precision_prior, degrees_of_freedom_prior, covariance_prior : optional
        Under VB, the Normal-Wishart prior: its mean, how many rows that mean is worth, and the
        degrees of freedom and inverse scale matrix of the precision. Each defaults to a weak
        value on the scale of the data.
    warm_start : bool, default=False
        Start from the last fit, if there is one.
    n_jobs : int, optional
        Threads; by default, every usable core. The result does not depend on it.
    random_state : int or RandomState, optional
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    weights_ : ndarray of shape (n_components,)
        Largest first, unless the start was given. Under VB, the posterior mean.
    means_ : ndarray of shape (n_components, n_features)
    covariances_, precisions_, precisions_cholesky_ : ndarray
        Shaped as in scikit-learn. Under VB, ``precisions_`` is the posterior mean.
    log_likelihood_ : float
        Under EM: the total over the training data, in nats.
    lower_bound_ : float
        Under VB: a lower bound on the log evidence, with every constant.
    parameter_kl_ : float
        Under VB: the KL divergence of the parameters' posterior from their prior.
    log_labellings_ : float
        Under VB: the log of the number of ways to label the occupied components.
    weight_concentration_ : ndarray of shape (n_components,)
        Under VB: the weights' Dirichlet posterior.
    prior_, posterior_ : NormalWishart, NormalGamma or None
        None under EM.
    n_occupied_ : int
        The number of components that hold at least half a row.
    collapsed_ : ndarray of shape (n_components,)
        Which components have closed in on single values or too few rows.
    n_iter_, converged_, history_
        Of the start that won: its passes, whether it converged, and its objective after each.
    """

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        method: str = "em",
        n_init: int = 1,
        tol: float = 1e-4,
        max_iter: int = 2000,
        accelerate: bool = True,
        reg_covar: float = 1e-10,
        means_init: ArrayLike | None = None,
        weights_init: ArrayLike | None = None,
        precisions_init: ArrayLike | None = None,
        weight_concentration_prior: float = 1.0,
        mean_prior: ArrayLike | None = None,
        mean_precision_prior: float | None = None,
        degrees_of_freedom_prior: float | None = None,
        covariance_prior: ArrayLike | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.method = method
        self.n_init = n_init
        self.tol = tol
        self.max_iter = max_iter
        self.accelerate = accelerate
        self.reg_covar = reg_covar
        self.means_init = means_init
        self.weights_init = weights_init
        self.precisions_init = precisions_init
        self.weight_concentration_prior = weight_concentration_prior
        self.mean_prior = mean_prior
        self.mean_precision_prior = mean_precision_prior
        self.degrees_of_freedom_prior = degrees_of_freedom_prior
        self.covariance_prior = covariance_prior
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def _table(self, X: Any, family: Gaussian, reset: bool) -> Array:
        is_ready = type(X) is np.ndarray and X.dtype == np.float64 and X.ndim == 2 and X.size > 0
        if is_ready and reset:
            # All that validate_data would do, in a time that does not show in a small fit.
            self.n_features_in_ = X.shape[1]
            self.__dict__.pop("feature_names_in_", None)
        else:
            options = {"skip_check_array": is_ready, "ensure_all_finite": False}
            X = validate_data(self, masked_as_nan(X), reset=reset, dtype=np.float64, **options)
        return family.check(X, column_names(self))

    def _training_tables(self, X: Any, sample_weight: Any) -> tuple[list[Any], list[Any], Array]:
        family = Gaussian(self.covariance_type)
        table = self._table(X, family, reset=True)
        weights = check_sample_weight(sample_weight, len(table))
        check_observed(table, weights, column_names(self))
        return [family], [table], weights

    def _is_as_fitted(self, X: Any) -> bool:
        return self.covariance_type == self.family_.covariance_type

    def _tables(self, X: Any) -> list[Any]:
        return [self._table(X, self.family_, reset=False)]

    def _prior(self, index: int, default: Any) -> Any:
        dof, scatter = self.degrees_of_freedom_prior, self.covariance_prior
        given = {"mean": self.mean_prior, "strength": self.mean_precision_prior}
        if hasattr(default, "dof"):
            given |= {"dof": dof, "scatter": scatter}
        else:
            halves = (None if x is None else np.asarray(x, dtype=float) / 2 for x in (dof, scatter))
            given |= dict(zip(("shape", "rate"), halves, strict=True))
        return replace(default, **{name: x for name, x in given.items() if x is not None})

    def _given_start(self, problem: Problem, starts: Starts) -> Array | None:
        if self.means_init is None:
            if self.weights_init is None and self.precisions_init is None:
                return None
            raise ValueError("weights_init and precisions_init need means_init as well.")
        (part,) = problem.parts
        assert isinstance(part, GaussianPart)
        shape = self.n_components, part.table.shape[1]
        means = _given(self.means_init, "means_init", shape)
        state = starts.around(part.place(means))
        shares, (stored,) = problem.split(state)
        stored[0][:] = part.place(means)
        if self.weights_init is not None:
            weights = _given(self.weights_init, "weights_init", shape[:1])
            check_non_negative(weights, "weights_init")
            if abs(weights.sum() - 1) > 1e-6:
                raise ValueError(f"weights_init must sum to 1, not {weights.sum()}.")
            # EM cannot raise a weight from 0, and from near 0 it seems to stand still.
            shares[:] = np.maximum(weights, 1e-3 / len(weights))
            shares /= shares.sum()
        if self.precisions_init is not None:
            expected = part.family.covariance_shape(shape[:1], shape[1])
            precisions = _given(self.precisions_init, "precisions_init", expected)
            root = part.family.whitened(Normal(means, precisions)).whitener
            covariance = root.mT @ root if part.family.is_full else root**2
            stored[1][:] = part.scaled(Normal(means, covariance))[1]
        return state

    def _keep(self, groups: list[Group], priors: list[Any]) -> None:
        ((family, normal, self.posterior_),), (self.prior_,) = groups, priors
        assert isinstance(family, Gaussian)
        self.family_, self.means_, self.covariances_ = family, normal.mean, normal.covariance
        root = normal.whitener.mT if family.is_full else normal.whitener
        self.precisions_cholesky_ = np.ascontiguousarray(root)
        self.precisions_ = root @ root.mT if family.is_full else root**2

    def _groups(self) -> list[Group]:
        root = np.asarray(self.precisions_cholesky_)
        normal = Normal(self.means_, self.covariances_, root.mT if self.family_.is_full else root)
        return [Group(self.family_, normal, self.posterior_)]


def _given(value: Any, name: str, shape: tuple[int, ...]) -> Array:
    array = np.asarray(value, dtype=np.float64)
    if array.shape != shape or not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite numbers of shape {shape}; it has {array.shape}.")
    return array
