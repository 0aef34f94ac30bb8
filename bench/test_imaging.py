"""PoissonImaging and FactorAnalysis, through each entry point."""

import numpy as np
import pytest
from scipy import signal, sparse

from vbcore import FactorAnalysis, PoissonImaging

EVIDENCE = ["reverse_em", "direct", "laplace", "sampling"]


def exposure(shape, size):
    rng = np.random.default_rng(0)
    offsets = np.indices((size,) * len(shape)) - size // 2
    psf = (1 + np.square(offsets).sum(axis=0) / (size / 5) ** 2) ** -2.5
    psf /= psf.sum()
    return psf, rng.poisson(signal.convolve(rng.gamma(0.5, 100, shape), psf, "same") + 1)


def factor_rows(n, p, k, missing=0.0):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, k)) @ rng.normal(size=(k, p)) + rng.normal(size=(n, p))
    return np.where(rng.random(X.shape) < missing, np.nan, X)


@pytest.mark.parametrize(
    ("shape", "size"),
    [((2000,), 21), ((64, 64), 7), ((512, 512), 15), ((256, 256), 63), ((32, 64, 64), 7)],
    ids=str,
)
def test_deconvolve(benchmark, shape, size):
    psf, counts = exposure(shape, size)
    assert benchmark(PoissonImaging(psf, background=1).fit, counts).converged_


@pytest.mark.parametrize("n_pixels", [30, 3000])
def test_poisson_maximum(benchmark, n_pixels):
    A = sparse.random_array((4 * n_pixels, n_pixels), density=8 / n_pixels, random_state=0)
    counts = np.random.default_rng(0).poisson(A @ np.full(n_pixels, 5.0) + 1)
    model = PoissonImaging(operator=A, background=1, early_stopping=False)
    assert benchmark(model.fit, counts).converged_


@pytest.mark.parametrize(
    ("method", "shape"),
    [(method, (8,)) for method in EVIDENCE]
    + [(method, (24, 24)) for method in ("reverse_fast_em", "direct", "laplace")],
    ids=str,
)
def test_poisson_evidence(benchmark, method, shape):
    psf, counts = exposure(shape, 5)
    model = PoissonImaging(psf, background=1)
    assert benchmark(model.evidence, counts, method=method, random_state=0).converged


@pytest.mark.parametrize(
    "size", [(300, 12, 3), (20_000, 50, 5), (100, 5000, 5), (20_000, 50, 5, 0.05)], ids=str
)
def test_factor_fit(benchmark, size):
    assert benchmark(FactorAnalysis(size[2], rotation="varimax").fit, factor_rows(*size)).converged_


@pytest.mark.parametrize("size", [(300, 12, 3), (20_000, 50, 5, 0.05)], ids=str)
def test_factor_scores(benchmark, size):
    X = factor_rows(*size)
    assert np.isfinite(benchmark(FactorAnalysis(size[2]).fit(X[:1000]).transform, X)).all()


@pytest.mark.parametrize("size", [(100, 6, 2), (2000, 30, 4)], ids=str)
@pytest.mark.parametrize("method", EVIDENCE)
def test_factor_evidence(benchmark, method, size):
    model = FactorAnalysis(size[2], random_state=0)
    assert benchmark(model.evidence, factor_rows(*size), method=method).converged
