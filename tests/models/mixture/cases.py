"""Data that the mixtures' tests share."""

import numpy as np
import pytest

from vbcore import families as f

KINDS = ("full", "tied", "diag", "spherical")
FAMILIES = {
    **{kind: f.Gaussian(kind) for kind in KINDS},
    "bernoulli": f.Bernoulli(),
    "binomial": f.Binomial(6),
    "poisson": f.Poisson(),
    "exponential": f.Exponential(),
    "multinomial": f.Multinomial(9),
    "categorical": f.Categorical(3),
}
kinds = pytest.mark.parametrize("kind", KINDS)
methods = pytest.mark.parametrize("method", ["em", "vb"])
families = pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)


def blobs(n_rows=300, width=2, n_clusters=3, apart=4.0, seed=0):
    rng = np.random.default_rng(seed)
    centres = rng.normal(0, apart, (n_clusters, width))
    return centres[rng.integers(n_clusters, size=n_rows)] + rng.normal(size=(n_rows, width))


def two_classes(family, n_rows=120, width=5, missing=0.0):
    """Rows of a family from two well-separated classes, the first twice the size of the second."""
    rng = np.random.default_rng(0)
    ramp = np.linspace(0.1, 0.9, width)
    if isinstance(family, f.Gaussian):
        noise = np.ones(family.covariance_shape((), width))
        noise = (np.eye(width) + noise) / 2 if family.is_full else noise
        pair = [f.Normal(5 * r, noise) for r in (ramp, ramp[::-1])]
    elif isinstance(family, f.Categorical):
        pair = [np.tile(p, (width, 1)) for p in ([0.7, 0.2, 0.1], [0.1, 0.2, 0.7])]
    elif isinstance(family, f.Multinomial):
        pair = [r / r.sum() for r in (ramp, ramp[::-1])]
    else:
        pair = [r * (1 if isinstance(family, f.Binomial) else 9) for r in (ramp, ramp[::-1])]
    sizes = n_rows - n_rows // 3, n_rows // 3
    X = np.concatenate([family.sample(*each, rng) for each in zip(pair, sizes, strict=True)])
    return np.where(rng.random(X.shape) < missing * family.allows_missing, np.nan, X)
