"""Digamma and its kin, vectorised.

float32 input gives float32; anything else is computed in float64. NaN gives NaN, and a negative
argument is an error. ``docs/special.md`` has the method and the measured errors.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vbcore import _kernels

__all__ = ["digamma", "dirichlet_expectation", "exp_digamma"]


def digamma(x: ArrayLike) -> NDArray[np.floating]:
    """The derivative of log Gamma, for ``x >= 0``. It is ``-inf`` at 0."""
    return _apply("digamma", x)


def exp_digamma(x: ArrayLike) -> NDArray[np.floating]:
    """``exp(digamma(x))``, for ``x >= 0``.

    It underflows to 0 below about 1/85 in float32 and 1/700 in float64.
    """
    return _apply("exp_digamma", x)


def dirichlet_expectation(alpha: ArrayLike) -> NDArray[np.floating]:
    """``E log w`` for ``w ~ Dirichlet(alpha)``, along the last axis."""
    values = _non_negative(alpha, "dirichlet_expectation")
    if values.ndim == 0:
        raise ValueError("dirichlet_expectation needs a vector of parameters, not one number.")
    out = np.empty_like(values)
    if values.size:
        rows = (-1, values.shape[-1])
        _kernels.special.dirichlet_expectation(values.reshape(rows), out.reshape(rows))
    return out


def _apply(name: str, x: ArrayLike) -> NDArray[np.floating]:
    values = _non_negative(x, name)
    out = np.empty_like(values)
    _kernels.special.apply(name, values.reshape(-1), out.reshape(-1))
    return out[()]


def _non_negative(x: ArrayLike, function: str) -> NDArray[np.floating]:
    values = np.asarray(x)
    if values.dtype.kind == "c":
        raise ValueError(f"{function} takes real numbers, not complex ones.")
    dtype = np.float32 if values.dtype == np.float32 else np.float64
    values = np.asarray(values, dtype=dtype, order="C")
    if values.size and (lowest := np.fmin.reduce(values, axis=None)) < 0:
        raise ValueError(f"{function} takes no negative argument, but was given {lowest}.")
    return values
