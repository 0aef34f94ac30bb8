import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import signal

from tests.models.poisson_imaging.scenes import gaussian_psf, log_likelihood
from vbcore import _kernels
from vbcore.models.poisson_imaging import operators
from vbcore.models.poisson_imaging.operators import Blur

SIZES = st.lists(st.tuples(st.integers(1, 11), st.integers(1, 7)), min_size=1, max_size=3)


@pytest.mark.parametrize("fft_cost", [0, 10**9], ids=["fft", "direct"])
@given(sizes=SIZES, is_open=st.booleans())
def test_blur_is_scipys_convolution_with_its_exact_adjoint(
    isa, monkeypatch, fft_cost, sizes, is_open
):
    monkeypatch.setattr(operators, "_FFT_COST", fft_cost)
    shape, psf_shape = zip(*sizes, strict=True)
    rng = np.random.default_rng(0)
    psf = rng.random(psf_shape) * (rng.random(psf_shape) < 0.7)
    psf.flat[psf.size // 2] = 1
    blur = Blur(psf, shape, is_open, 1)
    image, bins = rng.random(blur.image_shape), rng.random(shape).ravel()
    expected = signal.convolve(image, psf, "valid" if is_open else "same", method="direct").ravel()
    assert_allclose(blur.forward(image.ravel()), expected, atol=1e-12)
    assert_allclose(blur.adjoint(bins) @ image.ravel(), bins @ expected, atol=1e-12)
    assert_allclose(blur.row_sums(), blur.forward(np.ones(image.size)), atol=1e-12)
    assert_allclose(blur.column_sums(), blur.adjoint(np.ones(bins.size)), atol=1e-12)
    assert blur.frame(image.ravel()).shape == shape


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 1e-13), (np.float32, 3e-6)])
@pytest.mark.parametrize("n_taps", [1, 4, 8, 9, 15, 16, 17, 37])
def test_long_lines_keep_their_relative_accuracy(isa, dtype, rtol, n_taps):
    rng = np.random.default_rng(n_taps)
    psf = rng.random((2, n_taps))[[0, 1, 0]] * [[1], [1], [3]]
    image = rng.random((5, 203)) * np.logspace(-20, 10, 203)
    result = Blur(psf, image.shape, False, 1).forward(image.astype(dtype).ravel())
    assert result.dtype == dtype
    assert_allclose(result, signal.convolve(image, psf, "same", method="direct").ravel(), rtol=rtol)


def test_a_separable_psf_costs_its_sides_and_not_its_area():
    assert Blur(gaussian_psf(2.5, 15), (64, 64), False, 1).forward.cost == 15 + 2 * 15


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 1e-12), (np.float32, 1e-5)])
def test_the_bin_kernels_match_numpy(isa, dtype, rtol):
    rng = np.random.default_rng(0)
    counts = (rng.poisson(1.0, 1003) * rng.exponential(20, 1003)).astype(dtype)
    counts[::7] = -1
    blurred, background, other = rng.exponential(20, (3, 1003)).astype(dtype)
    mean, ratio, seen = blurred.copy(), np.empty_like(blurred), counts >= 0
    value = _kernels.photons.compare(counts, background, 0, mean, ratio)
    value += _kernels.photons.saturated(counts.astype(float))
    assert_allclose(mean, blurred + background)
    assert_allclose(ratio, counts.clip(0) / mean, rtol=rtol)
    assert_allclose(value, log_likelihood(*np.array([counts, mean], float)[:, seen]), rtol=rtol)
    nudge = other - counts
    sums = np.square(counts - mean)[seen].sum(), nudge @ (blurred - mean), nudge @ nudge
    assert_allclose(_kernels.photons.misfit(counts, mean, other, blurred), sums, rtol=rtol)


@pytest.mark.parametrize("count", [0.25, 15.0, 16.0, 1e3, 1e12])
def test_the_saturated_likelihood_keeps_its_digits(isa, count):
    with mpmath.workdps(40):
        exact = count * mpmath.log(count) - count - mpmath.loggamma(count + 1)
    assert _kernels.photons.saturated(np.array([count])) == pytest.approx(float(exact), abs=1e-13)
