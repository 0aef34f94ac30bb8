"""What `GaussianMixture` and `Mixture` share: the fit, and everything that uses it."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import xlogy
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from vbcore._blocks import serial_blas, thread_count
from vbcore._validation import (
    check_choice,
    check_integer,
    check_memory,
    check_non_negative,
    check_number,
    check_sample_weight,
)
from vbcore.families import Dirichlet, Family, Gaussian
from vbcore.families.terms import Array
from vbcore.inference.driver import Run, climb, warn_unconverged
from vbcore.models.mixture.columns import column_names
from vbcore.models.mixture.parts import GaussianPart, LinearPart
from vbcore.models.mixture.passes import Components, evaluate, map_rows
from vbcore.models.mixture.problem import Model, Problem
from vbcore.models.mixture.pruning import prune
from vbcore.models.mixture.starts import Starts, distinct_rows

#: Further starts to try when every one of ``n_init`` has collapsed.
_SPARE_STARTS = 3
#: Steps that Anderson mixing remembers.
_MEMORY = 10
_OF_ONE_METHOD = (
    "log_likelihood_",
    "lower_bound_",
    "parameter_kl_",
    "weight_concentration_",
    "log_labellings_",
)


class CollapseWarning(UserWarning):
    """A component closed in on a point or a flat slice, where the likelihood has no maximum."""


class Decomposition(NamedTuple):
    """``total = bound + kl``, for some responsibilities q.

    Under EM, ``total`` is log p(X). Under VB it is the best bound that the fitted posterior of
    the parameters allows, and ``kl`` is measured from the responsibilities that reach it.
    """

    total: float
    #: L(q).
    bound: float
    #: KL(q || posterior of the labels).
    kl: float


class Group(NamedTuple):
    """A fitted group of columns."""

    family: Family
    parameters: Any
    #: None under EM.
    posterior: Any


class BaseMixture(DensityMixin, BaseEstimator, ABC):
    n_components: int
    method: str
    weight_concentration_prior: float
    reg_covar: float
    n_init: int
    tol: float
    max_iter: int
    accelerate: bool
    warm_start: bool
    n_jobs: int | None
    random_state: Any
    verbose: bool

    @abstractmethod
    def _training_tables(self, X: Any, sample_weight: Any) -> tuple[list[Any], list[Any], Array]:
        """Learn X's layout. Give each group's family and checked columns, and the weights."""

    @abstractmethod
    def _tables(self, X: Any) -> list[Any]:
        """Each fitted group's checked columns."""

    @abstractmethod
    def _prior(self, index: int, default: Any) -> Any:
        """The prior of one group."""

    @abstractmethod
    def _keep(self, groups: list[Group], priors: list[Any]) -> None:
        """Set the fitted attributes that `_groups` reads."""

    @abstractmethod
    def _groups(self) -> list[Group]: ...

    def _column_names(self, index: int) -> list[Any]:
        """Those of one group."""
        return column_names(self)

    def _join_columns(self, tables: list[Array]) -> Array:
        return tables[0]

    def _given_start(self, problem: Problem, starts: Starts) -> Array | None:
        return None

    @property
    def default_criterion(self) -> str:
        """What `vbcore.select` compares."""
        return "bound" if self.method == "vb" else "bic"

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "weights_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the mixture. If that fails, an earlier fit is kept.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
            NaN marks a value that is missing at random.
        y : ignored
        sample_weight : array_like of shape (n_samples,), optional
            A weight of w counts as w copies of the row.
        """
        earlier = vars(self).copy()
        try:
            with serial_blas():
                self._fit(X, sample_weight)
        except BaseException:
            self.__dict__ = earlier
            raise
        if not self.converged_:
            warn_unconverged(type(self).__name__, self.n_iter_)
        if self.collapsed_.any():
            warnings.warn(
                f"Components {np.flatnonzero(self.collapsed_).tolist()} collapsed onto single "
                "values or too few rows, so the likelihood overstates the fit. Use fewer "
                "components, or a discrete family for rounded columns.",
                CollapseWarning,
                stacklevel=2,
            )
        return self

    def _fit(self, X: Any, sample_weight: Any) -> None:
        n_components = check_integer(self.n_components, "n_components")
        check_choice(self.method, "method", ("em", "vb"))
        thread_count(self.n_jobs)
        if is_warm := bool(self.warm_start) and hasattr(self, "weights_"):
            if len(self.weights_) != n_components:
                raise ValueError("warm_start needs the same n_components as the last fit.")
            tables, families = self._tables(X), [group.family for group in self._groups()]
            weights = check_sample_weight(sample_weight, tables[0].shape[0])
        else:
            families, tables, weights = self._training_tables(X, sample_weight)
        problem = self._problem(families, *distinct_rows(families, tables, weights))
        del tables

        starts = Starts(problem, n_components)
        given = problem.expect(self._components())[1] if is_warm else None
        given = self._given_start(problem, starts) if given is None else given
        best = None
        for attempt, start in enumerate(self._starts(starts) if given is None else [given], 1):
            run = self._climb(problem, start, self.max_iter)
            if self.method == "vb":
                run = prune(problem, starts, run, self.max_iter, partial(self._climb, problem))
            state = problem.largest_first(run.state) if given is None else run.state
            model = problem.maximise(state)
            collapsed = problem.collapsed(state, model)
            merit = not collapsed.any(), run.objective
            if best is None or merit > best[0]:
                best = merit, (run, state, model, collapsed)
            if attempt >= self.n_init and best[0][0]:
                break
        assert best is not None
        self._finish(problem, *best[1])

    def _problem(self, families: list[Any], tables: list[Any], weights: Array) -> Problem:
        floor = check_number(self.reg_covar, "reg_covar")
        sizes = (f.n_parameters(t.shape[1]) for f, t in zip(families, tables, strict=True))
        check_memory(
            self.n_components * (200 * sum(sizes) + 24 * min(len(weights), 10_000) + 2200),
            f"A mixture of {self.n_components} components",
        )
        is_gaussian = [isinstance(family, Gaussian) for family in families]
        if self.method == "em" and any(is_gaussian) and self.n_components > len(weights):
            raise ValueError(
                f"n_components={self.n_components} is more than the {len(weights)} distinct rows "
                "of X. Use fewer components, or method='vb'."
            )
        parts = [
            GaussianPart(family, table, weights, floor)
            if gaussian
            else LinearPart(family, table, weights)
            for family, table, gaussian in zip(families, tables, is_gaussian, strict=True)
        ]
        if self.method == "em":
            return Problem(parts, weights, None, self.n_jobs)
        for index, part in enumerate(parts):
            part.use_prior(self._prior(index, part.default_prior))
            if isinstance(part, GaussianPart) and self.n_components > 1 and len(weights) > 1:
                part.refuse_constants(self._column_names(index))
        name = "weight_concentration_prior"
        concentration = check_number(self.weight_concentration_prior, name, low=1e-100, high=1e10)
        return Problem(parts, weights, concentration, self.n_jobs)

    def _starts(self, starts: Starts) -> Iterator[Array]:
        n_init = check_integer(self.n_init, "n_init")
        rng = _generator(self.random_state)
        for attempt in range(1 if self.n_components == 1 else n_init + _SPARE_STARTS):
            yield starts.draw(rng, refine=attempt % 2 == 0)

    def _climb(self, problem: Problem, start: Array, max_iter: int) -> Run:
        # Weights that sum to 1 shrink every gain, and must not end the fit sooner.
        scale = min(1.0, problem.total_weight / len(problem.weights))
        return climb(
            problem.step,
            start,
            tol=check_number(self.tol, "tol") * scale,
            max_iter=max_iter,
            accelerate=self.accelerate,
            project=problem.project,
            noise=problem.noise,
            excuse=problem.worst_rounding,
            memory=_MEMORY,
            verbose=self.verbose,
            label=type(self).__name__,
        )

    def _finish(
        self, problem: Problem, run: Run, state: Array, model: Model, collapsed: Any
    ) -> None:
        for name in _OF_ONE_METHOD:
            self.__dict__.pop(name, None)
        shares = problem.split(state)[0]
        groups = []
        for part, (fitted, *_) in zip(problem.parts, model.estimates, strict=True):
            if part.prior is None:
                groups.append(Group(part.family, fitted, None))
            else:
                groups.append(Group(part.family, part.family.typical(fitted), fitted))
        self._keep(groups, [part.prior for part in problem.parts])
        self.n_iter_, self.converged_, self.history_ = run.n_iter, run.converged, run.history
        self.collapsed_ = collapsed
        counts = shares * problem.total_weight
        self.n_occupied_ = max(int(problem.occupied(state).sum()), 1)
        if problem.concentration is None:
            self.weights_, self.log_likelihood_ = shares.copy(), run.objective
            return
        self.weight_concentration_ = problem.concentration + counts
        self.weights_ = Dirichlet(self.weight_concentration_).mean()
        self.lower_bound_, self.parameter_kl_ = run.objective, model.kl
        self.log_labellings_ = math.log(math.perm(len(shares), self.n_occupied_))

    def _log_weights(self) -> Array:
        weights = np.asarray(self.weights_, dtype=np.float64)
        return np.log(weights + 1e-300)

    def _components(self, plug_in: bool = False) -> Components:
        """The E-step's scores, or with ``plug_in`` those of the point estimates."""
        groups = self._groups()
        if plug_in or groups[0].posterior is None:
            return Components.of(self._log_weights(), [g.family.term(g.parameters) for g in groups])
        (log_weights,) = Dirichlet(self.weight_concentration_).expectations()
        return Components.of(log_weights, [g.family.expected_term(g.posterior) for g in groups])

    def _checked(self, X: Any) -> list[Any]:
        check_is_fitted(self)
        return self._tables(X)

    def _evaluate(self, tables: list[Any], result: str, plug_in: bool = False) -> Any:
        pairs = list(zip(self._groups(), tables, strict=True))
        with serial_blas():
            components = self._components(plug_in)
        out = evaluate(components, [g.family.rows(t) for g, t in pairs], result, self.n_jobs)
        if result in ("log_density", "log_joint"):
            np.add(out.T, sum(g.family.row_log_base(table) for g, table in pairs), out=out.T)
        return out

    def predict(self, X: Any) -> Any:
        """The likeliest component of each row."""
        return self._evaluate(self._checked(X), "labels")

    def fit_predict(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Any:
        """`fit`, then `predict`."""
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def predict_proba(self, X: Any) -> Array:
        """The responsibilities, of shape (n_samples, n_components). Each row sums to 1."""
        return self._evaluate(self._checked(X), "shares")

    def score_samples(self, X: Any) -> Array:
        """The log density of each row; under VB, that of the posterior predictive distribution."""
        tables = self._checked(X)
        groups, log_weights = self._groups(), self._log_weights()
        if groups[0].posterior is None:
            return self._evaluate(tables, "log_density")

        def predictive(rows: list[Any]) -> Array:
            pairs = zip(groups, rows, strict=True)
            joint = log_weights + sum(g.family.log_predictive(t, g.posterior) for g, t in pairs)
            return _log_sum(joint)

        with serial_blas():
            return map_rows(predictive, tables, len(log_weights), self.n_jobs)

    def score(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """The mean of `score_samples`."""
        total, weight = _weighted_sum(self.score_samples(X), sample_weight)
        return total / weight

    def _deviance(self, X: Any, sample_weight: Any) -> tuple[float, int, float]:
        """-2 log likelihood, the number of free parameters, and the weight of the rows."""
        tables = self._checked(X)
        total, weight = _weighted_sum(self._evaluate(tables, "log_density", True), sample_weight)
        size = len(self.weights_)
        pairs = zip(self._groups(), tables, strict=True)
        return (
            -2 * total,
            size - 1 + sum(g.family.n_parameters(t.shape[1], size) for g, t in pairs),
            weight,
        )

    def bic(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """The Bayesian information criterion at the point estimates. Lower is better."""
        deviance, n_parameters, weight = self._deviance(X, sample_weight)
        return deviance + n_parameters * math.log(weight)

    def aic(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """Akaike's information criterion at the point estimates. Lower is better."""
        deviance, n_parameters, _ = self._deviance(X, sample_weight)
        return deviance + 2 * n_parameters

    def decompose(
        self, X: Any, responsibilities: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Decomposition:
        """Split log p(X) into L(q) + KL(q || posterior), for any responsibilities q.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
        responsibilities : array_like of shape (n_samples, n_components)
            Each row sums to 1. Those of `predict_proba` make the KL divergence 0.
        sample_weight : array_like of shape (n_samples,), optional
        """
        joint = self._evaluate(self._checked(X), "log_joint")
        q = np.asarray(responsibilities, dtype=np.float64)
        if q.shape != joint.shape:
            raise ValueError(f"responsibilities must have shape {joint.shape}, not {q.shape}.")
        check_non_negative(q, "responsibilities")
        if (errors := abs(q.sum(1) - 1)).max() > 1e-6:
            raise ValueError(f"Row {errors.argmax()} of responsibilities does not sum to 1.")
        q = q / q.sum(1, keepdims=True)
        each, q_log_q = _log_sum(joint), xlogy(q, q)
        rows = each, (q * joint - q_log_q).sum(1), (q_log_q - q * (joint - each[:, None])).sum(1)
        total, bound, kl = (_weighted_sum(values, sample_weight)[0] for values in rows)
        paid = getattr(self, "parameter_kl_", 0.0)
        return Decomposition(total - paid, bound - paid, kl)

    def sample(self, n_samples: int = 1, random_state: Any = None) -> tuple[Array, Any]:
        """Draw rows from the density of `score_samples`, and return them with their components.

        ``random_state`` defaults to the estimator's.
        """
        check_is_fitted(self)
        n_samples = check_integer(n_samples, "n_samples")
        check_memory(24 * n_samples * self.n_features_in_, f"A sample of {n_samples} rows")
        rng = _generator(self.random_state if random_state is None else random_state)
        labels = rng.choice(len(self.weights_), n_samples, p=self.weights_)
        sizes = np.bincount(labels, minlength=len(self.weights_))
        rank = np.argsort(np.argsort(labels, kind="stable"))
        tables = []
        for family, parameters, posterior in self._groups():
            draw = family.sample if posterior is None else family.sample_predictive
            fitted = parameters if posterior is None else posterior
            drawn = [draw(family.component(fitted, k), n, rng) for k, n in enumerate(sizes)]
            tables.append(np.concatenate(drawn)[rank])
        return self._join_columns(tables), labels


def _generator(random_state: Any) -> np.random.Generator:
    if not isinstance(random_state, int | np.integer | np.random.Generator):
        random_state = check_random_state(random_state).randint(2**31, size=4)
    return np.random.default_rng(random_state)


def _log_sum(joint: Array) -> Array:
    top = joint.max(1)
    return top + np.log(np.exp(joint - top[:, None]).sum(1))


def _weighted_sum(values: Array, sample_weight: Any) -> tuple[float, float]:
    weights = check_sample_weight(sample_weight, len(values))
    return float((weights * values).sum()), float(weights.sum())
