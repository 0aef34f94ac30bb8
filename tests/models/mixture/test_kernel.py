import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special, stats
from sklearn.cluster import KMeans

from vbcore import _kernels
from vbcore.families.scales import column_scales
from vbcore.families.terms import DiagonalTerm, FullTerm, LinearTerm, Rows
from vbcore.models.mixture.passes import Components, block_sums, evaluate

SIZES = [(1, 1, 1), (37, 2, 3), (300, 3, 2), (65, 4, 5), (290, 7, 9), (270, 18, 6)]
cases = pytest.mark.parametrize(("n", "d", "size"), SIZES)
gaps = pytest.mark.parametrize("missing", [0, 0.2])


def problem(n, d, size, missing):
    rng = np.random.default_rng(n)
    means = rng.normal(0, 1 if d < 7 else 4, (size, d))
    X = means[rng.integers(size, size=n)] + rng.normal(size=(n, d))
    X[rng.random((n, d)) < missing] = np.nan
    return rng, X, means, np.log(rng.dirichlet(np.ones(size))), rng.random(n)


def check_pass(term, X, log_weights, weights, joint):
    """Compare a pass with the log densities `joint`; return its statistics and the true shares."""
    components, data = Components.of(log_weights, [term]), [Rows.of(X)]
    joint = joint + log_weights
    shares, totals = special.softmax(joint, axis=1), special.logsumexp(joint, axis=1)
    assert_allclose(evaluate(components, data, "log_joint", 1), joint, rtol=1e-10, atol=1e-10)
    assert_allclose(evaluate(components, data, "shares", 1), shares, atol=1e-11)
    assert_allclose(evaluate(components, data, "log_density", 1), totals, atol=1e-10)
    assert_array_equal(evaluate(components, data, "labels", 1), joint.argmax(1))
    total, counts, sums = block_sums(components, data, weights, slice(0, len(weights)))
    assert total == pytest.approx(weights @ totals)
    assert_allclose(counts, weights @ shares, atol=1e-10)
    return term.statistics(data[0], sums, counts), shares * weights[:, None]


@cases
@gaps
@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_linear_terms_match_numpy(n, d, size, missing, form, isa):
    rng, X, slopes, log_weights, weights = problem(n, d, size, missing)
    X[rng.random(X.shape) < 0.3] = 0
    constants, seen, filled = rng.normal(size=slopes.shape), ~np.isnan(X), np.nan_to_num(X)
    joint = filled @ slopes.T + seen @ constants.T
    found, shares = check_pass(LinearTerm(slopes, constants), form(X), log_weights, weights, joint)
    assert_allclose(found.total, shares.T @ filled, atol=1e-9)
    assert_allclose(found.count + 0 * found.total, shares.T @ seen, atol=1e-9)


@cases
@gaps
def test_diagonal_terms_match_numpy(n, d, size, missing, isa):
    rng, X, means, log_weights, weights = problem(n, d, size, missing)
    sd = rng.uniform(0.5, 2, means.shape)
    joint = np.nansum(stats.norm.logpdf(X[:, None], means, sd), axis=2)
    found, shares = check_pass(DiagonalTerm(means, 1 / sd), X, log_weights, weights, joint)
    assert_allclose(found.count * found.mean, shares.T @ np.nan_to_num(X), atol=1e-9)
    assert_allclose(found.scatter_about(0), shares.T @ np.nan_to_num(X) ** 2, atol=1e-8)


@cases
@gaps
def test_full_terms_match_conditional_gaussians(n, d, size, missing, isa):
    rng, X, means, log_weights, weights = problem(n, d, size, missing)
    roots = rng.normal(size=(size, d, 2 * d + 1))
    covariances = roots @ roots.mT / d
    joint, filled = np.zeros((n, size)), np.zeros((n, size, d))
    spread = np.zeros((n, size, d, d))
    for i, seen in enumerate(~np.isnan(X)):
        block, gap = covariances[:, seen][:, :, seen], (X[i] - means)[:, seen, None]
        precision, cross = np.linalg.inv(block), covariances[:, :, seen]
        joint[i] = (
            -((gap.mT @ precision @ gap).ravel() + np.linalg.slogdet(2 * np.pi * block)[1]) / 2
        )
        filled[i] = means + (cross @ precision @ gap)[..., 0]
        spread[i] = covariances - cross @ precision @ cross.mT
    term = FullTerm(means, np.tril(np.linalg.inv(np.linalg.cholesky(covariances))))
    found, shares = check_pass(term, X, log_weights, weights, joint)
    second = spread + filled[..., None] * filled[..., None, :]
    assert_allclose(found.count * found.mean, np.einsum("nk,nki->ki", shares, filled), atol=1e-9)
    assert_allclose(found.scatter_about(0), np.einsum("nk,nkij->kij", shares, second), atol=1e-7)


def test_responsibilities_keep_their_digits_far_into_the_tails(isa):
    x = np.linspace(-680, 0, 5001)
    components = Components.of(np.zeros(2), [LinearTerm(np.array([[1.0], [0]]), np.zeros((2, 1)))])
    shares = evaluate(components, [Rows.of(x[:, None])], "shares", 1)[:, 0]
    assert np.all(abs(shares / special.expit(x) - 1) < 1e-15 + 2e-16 * abs(x))


@cases
@pytest.mark.parametrize("is_full", [False, True])
def test_weighted_moments_match_numpy(n, d, size, is_full, isa):
    rng, X, *_ = problem(n, d, size, 0 if is_full or n == 1 else 0.2)
    shares = rng.random((n, size)) * (rng.random((n, size)) < 0.9)
    count, mean, scatter = _kernels.moments.moments(X, shares, is_full)
    assert_allclose(count + 0 * mean, shares.T @ ~np.isnan(X))
    assert_allclose(count * mean, shares.T @ np.nan_to_num(X), atol=1e-10)
    gap = np.nan_to_num(X[:, None] - mean)
    products = np.einsum("nk,nki,nkj->kij", shares, gap, gap)
    assert_allclose(scatter, products if is_full else products.diagonal(0, 1, 2), atol=1e-9)


def test_column_scales_see_past_gaps_ties_and_outliers(isa):
    X = np.c_[np.arange(640) // 2 / 4, np.full(640, 3.3), np.arange(640.0)]
    X[5], X[-1, 2] = np.nan, 1e9
    scales = column_scales(X, np.ones(640))
    assert_allclose(scales.mean, np.nanmean(X, 0))
    assert_allclose(scales.sd, np.nanstd(X, 0) + np.array([0, 1, 0]))
    assert_allclose(scales.centre, [40, 3.3, 320])
    assert_allclose(scales.resolution, [0.25, 0, 1])
    assert_allclose(scales.spread, [scales.sd[0], 1, 639 / 3])


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_k_means_matches_numpys_seeds_and_scikit_learns_steps(form, isa):
    rng, X, _, _, weights = problem(700, 3, 5, 0)
    X[rng.random(X.shape) < 0.2] = 0
    draws, nearest, expected = rng.random((5, 3)), np.full(len(X), np.inf), []
    for k, row in enumerate(draws):
        chance = np.cumsum(weights * nearest if k else weights)
        tried = X[chance.searchsorted((row if k else row[:1]) * chance[-1])]
        distances = np.minimum(np.square(X - tried[:, None]).sum(2), nearest)
        best = np.argmin(distances @ weights)
        nearest, expected = distances[best], [*expected, tried[best]]
    points = _kernels.kmeans.Points(form(X), weights)
    assert_array_equal(centres := points.seed(draws), expected)
    peer = KMeans(5, init=centres.copy(), max_iter=4, tol=0).fit(X, sample_weight=weights)
    assert_array_equal(points.cluster(centres, 4, 0), peer.labels_)
    assert_allclose(centres, peer.cluster_centers_)
