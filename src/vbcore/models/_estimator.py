"""What the estimators with a plain EM, a fast EM and an evidence have in common."""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from vbcore._blocks import thread_count
from vbcore._validation import check_choice, check_integer, check_number
from vbcore.inference.driver import Run

FIT_METHODS = ("auto", "em", "fast_em")
#: A model whose fast EM hides something else adds "reverse_fast_em".
EVIDENCE_METHODS = ("direct", "reverse_em", "laplace", "sampling")
EVIDENCE_ADVICE = "Raise max_iter or, for sampling, n_draws."


class FastEMEstimator(BaseEstimator):
    """Checks the shared settings and records a run.

    ``fit`` and ``evidence`` call ``warn_unconverged`` themselves, so that the warning points at
    the user's line.
    """

    default_criterion: Any = "evidence"
    _evidence_methods: Collection[str] = EVIDENCE_METHODS

    method: str
    tol: float
    max_iter: int
    n_jobs: int | None
    verbose: bool

    def _limits(self) -> dict[str, Any]:
        """``tol`` and ``max_iter``, as every search takes them, once all settings are checked."""
        check_choice(self.method, "method", FIT_METHODS)
        thread_count(self.n_jobs)
        return {
            "tol": check_number(self.tol, "tol"),
            "max_iter": check_integer(self.max_iter, "max_iter"),
        }

    def _fit_options(self) -> dict[str, Any]:
        """The keywords of `climb`, `lbfgs` and `newton` for a fit."""
        return {**self._limits(), "verbose": self.verbose, "label": type(self).__name__}

    def _evidence_options(self, method: str) -> dict[str, Any]:
        """The keywords of the searches inside ``evidence(method=method)``."""
        check_choice(method, "The evidence method", self._evidence_methods)
        return self._limits()

    def _record(self, run: Run, offset: float = 0.0) -> None:
        """Keep a run's outcome. ``offset`` carries its objective to the data's own units."""
        self.n_iter_ = run.n_iter
        self.converged_ = bool(run.converged)
        self.history_ = run.history + offset
        self.log_likelihood_ = float(run.objective + offset)

    def _fitted_array(self, name: str, *shape: int) -> NDArray[np.float64]:
        """A fitted attribute, checked in case a user or a damaged file has changed it."""
        check_is_fitted(self, name)
        values = np.asarray(getattr(self, name), dtype=np.float64, order="C")
        if values.shape != shape:
            raise ValueError(f"{name} has shape {values.shape}, but this model needs {shape}.")
        return values
