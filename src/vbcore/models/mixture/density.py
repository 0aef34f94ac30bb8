"""What a fitted mixture can do: label, score and draw rows."""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import xlogy
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from vbcore._blocks import serial_blas
from vbcore._validation import (
    check_integer,
    check_memory,
    check_non_negative,
    check_sample_weight,
)
from vbcore.families import Dirichlet, Family
from vbcore.families.terms import Array
from vbcore.models.mixture.passes import Components, evaluate, map_rows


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


class MixtureDensity(DensityMixin, BaseEstimator, ABC):
    n_jobs: int | None
    random_state: Any
    weights_: Array

    @abstractmethod
    def _tables(self, X: Any) -> list[Any]:
        """Each fitted group's checked columns."""

    @abstractmethod
    def _groups(self) -> list[Group]: ...

    def _join_columns(self, tables: list[Array]) -> Array:
        return tables[0]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "weights_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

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
        rng = generator(self.random_state if random_state is None else random_state)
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


def generator(random_state: Any) -> np.random.Generator:
    if not isinstance(random_state, int | np.integer | np.random.Generator):
        random_state = check_random_state(random_state).randint(2**31, size=4)
    return np.random.default_rng(random_state)


def _log_sum(joint: Array) -> Array:
    top = joint.max(1)
    return top + np.log(np.exp(joint - top[:, None]).sum(1))


def _weighted_sum(values: Array, sample_weight: Any) -> tuple[float, float]:
    weights = check_sample_weight(sample_weight, len(values))
    return float((weights * values).sum()), float(weights.sum())
