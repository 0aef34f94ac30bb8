"""The result of integrating parameters out."""

from dataclasses import dataclass, field
from typing import Any, Literal

Kind = Literal["lower_bound", "approximation", "estimate", "exact"]


@dataclass(frozen=True, eq=False)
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
    posterior: Any = field(default=None, repr=False)
    alpha: Any = field(default=None, repr=False)
    n_iter: Any = 0
    converged: Any = True
