"""The three lower bounds for one problem whose L stays sparse."""

from typing import Any

import numpy as np
from scipy import special

from vbcore import _kernels
from vbcore.inference.driver import Run, Step, climb
from vbcore.special import dirichlet_expectation
from vbcore.weights.problems import Array, Problems
from vbcore.weights.rules import lattice_rules
from vbcore.weights.sparse_fit import parts, row_minima


def climb_sparse_bounds(
    problems: Problems, alpha: Array, method: str, tol: float, max_iter: int
) -> tuple[Array, Array]:
    """The summary and the Dirichlet, as a batch of one."""
    table, counts, log_scale = problems.rescaled(0)
    if not len(counts):
        return np.array([[0.0, 0, True, 0.0]]), alpha[None].copy()
    start = alpha + table.T @ (counts / table.sum(axis=1))
    run = _fixed_point(table, counts, np.zeros(len(counts)), alpha, start, tol, max_iter)
    n_iter = run.n_iter
    if method != "reverse_em" and (floors := row_minima(table)).any():
        run = _fixed_point(table, counts, floors, alpha, run.state, tol, max_iter)
        n_iter += run.n_iter
    bound, a, converged = run.objective, run.state, run.converged
    if method == "direct":
        direct, passes, converged = _kernels.weights_bounds.climb_sparse(
            *parts(table), counts, alpha, a, lattice_rules(), tol, max_iter
        )
        bound, n_iter = max(bound, direct), n_iter + passes
    return np.array([[bound + log_scale, n_iter, converged, 0.0]]), a[None]


def _fixed_point(
    table: Any, counts: Array, floors: Array, alpha: Array, start: Array, tol: float, max_iter: int
) -> Run:
    rest = table.copy()
    rest.data -= np.repeat(floors, np.diff(table.indptr))
    rest.eliminate_zeros()
    log_gamma_alpha = special.gammaln(alpha)

    def step(a: Array) -> Step:
        e = dirichlet_expectation(a)
        u = np.exp(e)
        z = floors + rest @ u
        faint = np.flatnonzero(z < 1e-250)
        z[faint] = np.inf
        shares, logs = u * (rest.T @ (counts / z)), np.log(z)
        if faint.size:
            logs[faint], responsibilities = _in_logs(table[faint], e)
            shares += responsibilities.T @ counts[faint]
        divergence = ((a - alpha) * e - special.gammaln(a) + log_gamma_alpha).sum()
        divergence += special.gammaln(a.sum()) - special.gammaln(alpha.sum())
        return Step((counts * logs).sum() - divergence, alpha + shares)

    return climb(
        step,
        start,
        tol=tol,
        max_iter=max_iter,
        project=lambda a: np.maximum(a, alpha),
        # The divergence is a difference of terms that may dwarf the bound.
        rounding=1e-12 * max(1.0, start.sum() / max(abs(step(start).objective), 1.0) / 10),
        label="integrate_weights",
    )


def _in_logs(rows: Any, e: Any) -> tuple[Array, Any]:
    """``log(rows @ exp(e))``, and each entry's share of it, where ``exp(e)`` underflows."""
    terms = np.log(rows.data) + e[rows.indices]
    logs = np.logaddexp.reduceat(terms, rows.indptr[:-1])
    rows.data = np.exp(terms - np.repeat(logs, np.diff(rows.indptr)))
    return logs, rows
