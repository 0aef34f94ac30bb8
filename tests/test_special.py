import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special as scipy_special

from vbcore import _kernels, special

pytestmark = pytest.mark.usefixtures("isa")
precisions = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def kernel(name, x):
    out = np.empty_like(x)
    _kernels.special.apply(name, x, out)
    return out


def positive_values(dtype):
    rng = np.random.default_rng(0)
    return np.r_[10 ** rng.uniform(-30, 30, 300), rng.uniform(0.02, 12, 701)].astype(dtype)


def exactly(function, x):
    with mpmath.workdps(40):
        return np.array([float(function(mpmath.mpf(float(value)))) for value in x])


@precisions
def test_digamma_is_within_its_stated_error(dtype):
    x = positive_values(dtype)
    truth = exactly(mpmath.digamma, x)
    error = np.abs(special.digamma(x) - truth) / np.maximum(np.abs(truth), 1)
    assert error.max() < 10 * np.finfo(dtype).eps


@precisions
def test_exp_digamma_is_within_its_stated_error(dtype):
    x = positive_values(dtype)
    x = x[x > 0.02]
    truth = exactly(lambda value: mpmath.exp(mpmath.digamma(value)), x)
    error = np.abs(special.exp_digamma(x) / truth - 1) / np.maximum(1 / x, 1)
    assert error.max() < 10 * np.finfo(dtype).eps


@precisions
@pytest.mark.parametrize(
    ("name", "function", "floor", "ulps"),
    [("log", mpmath.log, 0, 3), ("log1p", mpmath.log1p, 0, 3), ("lgamma", mpmath.loggamma, 1, 64)],
)
def test_the_other_vector_functions_are_accurate(dtype, name, function, floor, ulps):
    x = positive_values(dtype)
    truth = exactly(function, x)
    error = np.abs(kernel(name, x) - truth) / np.maximum(np.abs(truth), floor)
    assert error.max() < ulps * np.finfo(dtype).eps


@pytest.mark.parametrize(
    ("dtype", "low", "high"), [(np.float32, -86.1, 88.72), (np.float64, -707.6, 709.78)]
)
def test_exp_is_accurate_over_its_whole_range(dtype, low, high):
    x = np.linspace(low, high, 1001).astype(dtype)
    assert_allclose(kernel("exp", x), exactly(mpmath.exp, x), rtol=2 * np.finfo(dtype).eps)


@precisions
def test_limits_and_nan_are_exact(dtype):
    inf, nan, info = np.inf, np.nan, np.finfo(dtype)
    x = np.array([0, inf, nan], dtype)
    assert_array_equal(special.digamma(x), [-inf, inf, nan])
    assert_array_equal(special.exp_digamma(x), [0, inf, nan])
    assert_array_equal(kernel("log", np.r_[x, dtype(-1)]), [-inf, inf, nan, nan])
    assert_array_equal(kernel("exp", np.r_[x, -x[1:2], dtype(800)]), [1, inf, nan, 0, inf])
    extremes = np.array([info.smallest_subnormal, info.tiny, info.max], dtype)
    assert_allclose(kernel("log", extremes), np.log(extremes), rtol=2 * info.eps)


@precisions
@pytest.mark.parametrize("shape", [(1,), (7,), (130, 3), (2, 5, 33), (0, 4)])
def test_dirichlet_expectation_matches_scipy(dtype, shape):
    alpha = np.random.default_rng(1).gamma(1, 3, shape).astype(dtype)
    wide = alpha.astype(float)
    truth = scipy_special.digamma(wide) - scipy_special.digamma(wide.sum(-1, keepdims=True))
    result = special.dirichlet_expectation(alpha)
    assert result.dtype == dtype
    assert_allclose(result, truth, rtol=20 * np.finfo(dtype).eps, atol=20 * np.finfo(dtype).eps)


def test_scalars_integers_and_strided_arrays_are_accepted():
    assert special.digamma(1) == pytest.approx(-np.euler_gamma, abs=1e-15)
    x = np.arange(1, 25).reshape(4, 6).T[::2]
    assert_allclose(special.digamma(x), scipy_special.digamma(x), atol=1e-14)


def test_a_negative_argument_is_refused():
    with pytest.raises(ValueError, match=r"negative argument.*-2\.5"):
        special.digamma([1, np.nan, -2.5])
