"""The result of integrating parameters out."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

Kind = Literal["lower_bound", "approximation", "estimate", "exact"]


@dataclass(frozen=True, eq=False, repr=False)
class Evidence:
    """A log marginal likelihood, and what kind of number it is.

    For a batch, the numbers are arrays with one entry a problem.

    Attributes
    ----------
    log_evidence : float or ndarray
        In nats, with every constant.
    kind : {"lower_bound", "approximation", "estimate", "exact"}
        A lower bound never exceeds the truth, converged or not. An approximation may err either
        way. An estimate is random, and has a ``std_error``.
    method : str
        The method that gave it.
    std_error : float, ndarray or None
        Of an estimate; otherwise None.
    posterior : object
        The fitted distribution of what was integrated out.
    alpha : ndarray or None
        The Dirichlet prior, where mixture weights were integrated out.
    n_iter : int or ndarray
        Passes over the data.
    converged : bool or ndarray
        False if the search stopped early.
    """

    log_evidence: Any
    kind: Kind
    method: str
    std_error: Any = None
    posterior: Any = None
    alpha: Any = None
    n_iter: Any = 0
    converged: Any = True

    def __repr__(self) -> str:
        n_stopped = np.size(self.converged) - np.count_nonzero(self.converged)
        if np.ndim(self.log_evidence):
            value = f"of {np.size(self.log_evidence):,} problems, {np.sum(self.log_evidence):.4f}"
            value += " nats in all"
            state = f"{n_stopped:,} not converged" if n_stopped else "all converged"
        else:
            error = "" if self.std_error is None else f" +/- {self.std_error:.2g}"
            value = f"{self.log_evidence:.4f}{error} nats"
            state = "not converged" if n_stopped else "converged"
        return f"<Evidence {value}; {self.kind.replace('_', ' ')}, method {self.method}; {state}>"
