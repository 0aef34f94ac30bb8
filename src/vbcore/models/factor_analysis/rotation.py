"""Picks one of the loadings that give the same covariance."""

import itertools

import numpy as np

from vbcore.models.factor_analysis.complete import Factors
from vbcore.models.factor_analysis.sample import Array

ROTATIONS = ("varimax",)
_MAX_SWEEPS = 1000


def rotated(factors: Factors, rotation: str | None) -> Array:
    """The loadings, with the factor that explains most first and each summing to 0 or more."""
    whitened = factors.loadings * np.exp(-factors.log_noise / 2)[:, None]
    loadings = factors.loadings @ np.linalg.svd(whitened, full_matrices=False)[2].T
    if rotation == "varimax":
        loadings = _varimax(loadings)
    loadings = loadings[:, np.argsort(-np.square(loadings).sum(axis=0), kind="stable")]
    return loadings * np.where(loadings.sum(axis=0) < 0, -1, 1)


def _varimax(loadings: Array) -> Array:
    """Kaiser's method: scale each row to length 1, then turn each pair of factors in turn."""
    lengths = np.linalg.norm(loadings, axis=1)
    columns = loadings.T / np.where(lengths > 0, lengths, 1)
    for _ in range(_MAX_SWEEPS):
        is_settled = True
        for a, b in itertools.combinations(range(len(columns)), 2):
            pair = columns[a] + 1j * columns[b]
            squares = pair**2
            pull = np.square(squares - squares.mean()).mean()
            if max(abs(pull.imag), -pull.real) > 1e-10:
                pair *= np.exp(-1j * np.angle(pull) / 4)
                columns[a], columns[b], is_settled = pair.real, pair.imag, False
        if is_settled:
            break
    return columns.T * lengths[:, None]
