"""What `GaussianMixture` and `Mixture` share: the fit."""

import math
import warnings
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from vbcore._blocks import serial_blas, thread_count
from vbcore._validation import (
    check_choice,
    check_integer,
    check_memory,
    check_number,
    check_sample_weight,
)
from vbcore.families import Dirichlet, Gaussian
from vbcore.families.terms import Array
from vbcore.inference.driver import Run, climb, warn_unconverged
from vbcore.models.mixture.columns import column_names
from vbcore.models.mixture.density import Group, MixtureDensity, generator
from vbcore.models.mixture.flatness import measure_slimness, refuse_flat
from vbcore.models.mixture.parts import GaussianPart, LinearPart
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


class BaseMixture(MixtureDensity):
    n_components: int
    method: str
    weight_concentration_prior: float
    reg_covar: float
    n_init: int
    tol: float
    max_iter: int
    accelerate: bool
    warm_start: bool
    verbose: bool

    @abstractmethod
    def _training_tables(self, X: Any, sample_weight: Any) -> tuple[list[Any], list[Any], Array]:
        """Learn X's layout. Give each group's family and checked columns, and the weights."""

    @abstractmethod
    def _is_as_fitted(self, X: Any) -> bool:
        """Whether the settings still ask for the fitted families."""

    @abstractmethod
    def _prior(self, index: int, default: Any) -> Any:
        """The prior of one group."""

    @abstractmethod
    def _keep(self, groups: list[Group], priors: list[Any]) -> None:
        """Set the fitted attributes that `_groups` reads."""

    def _column_names(self, index: int) -> list[Any]:
        """Those of one group."""
        return column_names(self)

    def _given_start(self, problem: Problem, starts: Starts) -> Array | None:
        return None

    @property
    def default_criterion(self) -> str:
        """What `vbcore.select` compares."""
        return "bound" if self.method == "vb" else "bic"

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
                "values, a plane or too few rows, so the likelihood overstates the fit. Use fewer "
                "components or a discrete family for rounded columns, or drop redundant columns.",
                CollapseWarning,
                stacklevel=2,
            )
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Any:
        """`fit`, then `predict`."""
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def _fit(self, X: Any, sample_weight: Any) -> None:
        n_components = check_integer(self.n_components, "n_components")
        check_integer(self.max_iter, "max_iter")
        check_choice(self.method, "method", ("em", "vb"))
        thread_count(self.n_jobs)
        if is_warm := bool(self.warm_start) and hasattr(self, "weights_"):
            if len(self.weights_) != n_components or not self._is_as_fitted(X):
                raise ValueError(
                    "warm_start needs the same n_components, and the same covariance_type or "
                    "family, as the last fit."
                )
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
        drawn = self._starts(starts) if given is None else [(given, 0)]
        for attempt, (start, n_spent) in enumerate(drawn, 1):
            run = self._climb(problem, start, self.max_iter - n_spent)
            if n_spent:
                run = replace(run, history=np.pad(run.history, (n_spent, 0), "edge"))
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
            if isinstance(part, GaussianPart):
                slimness = measure_slimness(part, weights, self.n_jobs)
                if self.n_components > 1 and len(weights) > 1:
                    refuse_flat(part, slimness, self._column_names(index))
                default = part.family.prior_for(part.scales, slimness)
            else:
                default = part.default_prior
            part.use_prior(self._prior(index, default))
        name = "weight_concentration_prior"
        concentration = check_number(self.weight_concentration_prior, name, low=1e-100, high=1e10)
        return Problem(parts, weights, concentration, self.n_jobs)

    def _starts(self, starts: Starts) -> Iterator[tuple[Array, int]]:
        n_init = check_integer(self.n_init, "n_init")
        rng = generator(self.random_state)
        for attempt in range(1 if self.n_components == 1 else n_init + _SPARE_STARTS):
            yield starts.draw(rng, attempt % 2 == 0, self.max_iter)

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
        shares = problem.shares(state)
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
        self.n_occupied_ = max(int(np.count_nonzero(problem.occupied(state))), 1)
        if problem.concentration is None:
            self.weights_, self.log_likelihood_ = shares.copy(), run.objective
            return
        self.weight_concentration_ = problem.concentration + counts
        self.weights_ = Dirichlet(self.weight_concentration_).mean()
        self.lower_bound_, self.parameter_kl_ = run.objective, model.kl
        self.log_labellings_ = math.log(math.perm(len(shares), self.n_occupied_))
