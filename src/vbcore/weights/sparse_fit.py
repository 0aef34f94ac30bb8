"""Maximises the weights of one problem whose L stays sparse."""

import itertools
import math
from typing import Any

import numpy as np
from scipy import sparse

from vbcore import _kernels
from vbcore.inference.driver import Step, climb
from vbcore.weights.problems import Array, Problems

_LONE_SWEEPS = 8


def fit_sparse(
    problems: Problems, method: str, start: Array | None, tol: float, max_iter: int
) -> tuple[Array, Array]:
    """The summary and the weights, as a batch of one."""
    table, counts, log_scale = problems.rescaled(0)
    K, total = problems.n_components, counts.sum()
    start = np.full(K, 1 / K) if start is None else start
    if not total:
        return np.array([[0.0, 0, True, 0.0]]), start[None]
    rows, shares, tol = sparse.csr_array(table), counts / total, max(tol, 1e-14 * total)
    floors = row_minima(rows) if method == "pilla_lindsay" else 0.0
    if method == "coordinate":
        sweeper = _kernels.weights_sparse.Sweeper(parts(rows), parts(rows.tocsc()), shares)
    passes = itertools.count()

    def step(w: Array) -> Step:
        z = rows @ w
        ratios = shares / z
        g = rows.T @ ratios
        value, gap = (counts * np.log(z)).sum(), total * math.log(max(g.max(), 1.0))
        if method == "coordinate":
            w = w.copy()
            # Moving rivals together is dear, so it waits until the easy weights have settled.
            stubborn = (
                max(gap / 1000, tol / 4) / total if next(passes) >= _LONE_SWEEPS else math.inf
            )
            sweeper.sweep(w, z, stubborn)
        else:
            w = w * np.maximum(g - (ratios * floors).sum(), 0)
        return Step(value, w / (w.sum() or 1.0), gap)

    run = climb(
        step,
        start,
        tol=tol,
        max_iter=max_iter,
        accelerate=method == "coordinate",
        project=_onto_simplex,
        label=f"fit_weights({method!r})",
    )
    summary = [run.objective + log_scale, run.n_iter, run.converged, run.gap]
    return np.array([summary]), run.state[None]


def parts(matrix: Any) -> tuple[Any, Any, Array]:
    """A compressed matrix as the kernels take it."""
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.intc), matrix.data


def row_minima(table: Any) -> Array:
    return table.min(axis=1).toarray().ravel()


def _onto_simplex(w: Array) -> Array:
    w = np.maximum(w, 1e-12 / len(w))
    return w / w.sum()
