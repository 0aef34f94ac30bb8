import itertools
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, sparse, stats

from vbcore import families as f

SCALAR = {
    "bernoulli": (f.Bernoulli(), 0.3, stats.bernoulli.logpmf, f.Beta(2, 3)),
    "binomial": (f.Binomial(7), 0.3, lambda x, p: stats.binom.logpmf(x, 7, p), f.Beta(2, 3)),
    "poisson": (f.Poisson(), 2.5, stats.poisson.logpmf, f.Gamma(2, 3)),
    "exponential": (
        f.Exponential(),
        2.5,
        lambda x, rate: stats.expon.logpdf(x, scale=1 / rate),
        f.Gamma(2, 3),
    ),
}
COVARIANCE = np.array([[2.0, 0.6], [0.6, 1.0]])
WISHART = f.NormalWishart(np.array([0.5, -1]), 0.7, 4.0, COVARIANCE)
CASES = {
    **{name: (case[0], np.array([case[1], 0.6]), case[3]) for name, case in SCALAR.items()},
    "multinomial": (f.Multinomial(5), np.array([0.2, 0.3, 0.5]), f.Dirichlet([1, 2, 0.5])),
    "categorical": (
        f.Categorical((3, 2)),
        np.array([[0.2, 0.3, 0.5], [0.9, 0.1, 0]]),
        f.Dirichlet(2),
    ),
    "full": (f.Gaussian(), f.Normal(np.array([1.0, 2]), COVARIANCE), WISHART),
    "tied": (f.Gaussian("tied"), f.Normal(np.array([1.0, 2]), COVARIANCE), WISHART),
    "diag": (
        f.Gaussian("diag"),
        f.Normal(np.array([1.0, 2]), [2, 0.5]),
        f.NormalGamma(0, 0.5, 3, 2),
    ),
    "spherical": (
        f.Gaussian("spherical"),
        f.Normal(np.array([1.0, 2]), 2),
        f.NormalGamma(0, 0.5, 3, 2),
    ),
}
scalar = pytest.mark.parametrize("case", SCALAR.values(), ids=SCALAR)
every = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def frozen(prior):
    if isinstance(prior, f.Beta):
        return stats.beta(prior.a, prior.b)
    return stats.gamma(prior.shape, scale=1 / prior.rate)


def fitted(case, n_rows=12):
    family, parameters, prior = case
    X = family.sample(parameters, n_rows, 0)
    prior = family.checked_prior(prior, X.shape[1])
    return family, X, prior, family.update(prior, family.statistics(X))


def draw(family, posterior, rng):
    theta = posterior.sample(rng)
    if not isinstance(family, f.Gaussian):
        return theta
    return f.Normal(theta[0], theta[1][0] if family.covariance_type == "spherical" else theta[1])


@scalar
def test_densities_are_scipys_and_have_the_exponential_form(case, isa):
    family, theta, reference, _ = case
    x = family.sample(theta, 9, 0)[:, 0].astype(float)
    assert_allclose(family.log_density(x, theta), reference(x, theta))
    form = family.log_base(x) + family.natural_parameters(theta) * x - family.log_normaliser(theta)
    assert_allclose(form, reference(x, theta))


@scalar
def test_the_evidence_and_kl_equal_quadrature(case):
    family, theta, reference, prior = case
    x = family.sample(theta, 6, 0)
    p = frozen(prior)
    area = integrate.quad(
        lambda t: np.exp(reference(x, t).sum() + p.logpdf(t)), *p.support(), epsabs=0
    )
    assert family.log_evidence(x, prior) == pytest.approx(np.log(area[0]))
    posterior = family.update(prior, family.statistics(x))
    q = frozen(posterior.from_natural(*(part[0] for part in posterior.natural())))
    assert posterior.kl(prior) == pytest.approx(q.expect(lambda t: q.logpdf(t) - p.logpdf(t)))


@pytest.mark.parametrize("kind", ["full", "diag", "spherical"])
def test_gaussian_densities_are_scipys_with_missing_values_marginalised(kind, isa):
    family, normal, _ = CASES[kind]
    covariance = normal.covariance if kind == "full" else np.eye(2) * normal.covariance
    joint = stats.multivariate_normal(normal.mean, covariance).logpdf([0.3, 4])
    second = stats.norm(2, covariance[1, 1] ** 0.5).logpdf(4)
    X = [[0.3, 4], [np.nan, 4], [np.nan, np.nan]]
    assert_allclose(family.log_density(X, normal), [joint, second, 0], atol=1e-12)
    x, (linear, quadratic) = np.array(X[0]), family.natural_parameters(normal)
    squares = np.outer(x, x) if kind == "full" else x**2
    assert linear @ x + (quadratic * squares).sum() - family.log_normaliser(
        normal
    ) == pytest.approx(joint)


def test_vector_densities_and_predictives_are_scipys():
    family, X, _, posterior = fitted(CASES["multinomial"])
    p = CASES["multinomial"][1]
    for table in X, sparse.csr_array(X):
        assert_allclose(family.log_density(table, p), stats.multinomial.logpmf(X, 5, p))
        expected = stats.dirichlet_multinomial.logpmf(X, posterior.alpha, 5)
        assert_allclose(family.log_predictive(table, posterior), expected)
    family, p, _ = CASES["categorical"]
    assert_allclose(np.exp(family.log_density([[2, 1], [np.nan, 0]], p)), [0.05, 0.9])
    family, X, _, q = fitted(CASES["full"])
    shape = q.scatter * (q.strength + 1) / q.strength / (q.dof - 1)
    assert_allclose(
        family.log_predictive(X, q), stats.multivariate_t(q.mean, shape, q.dof - 1).logpdf(X)
    )


@pytest.mark.parametrize("name", ["full", "diag", "spherical", "poisson"])
def test_the_predictive_of_an_incomplete_row_is_the_marginal_of_the_whole_one(name):
    family, _, _, posterior = fitted(CASES[name])
    grid = np.arange(60.0) if name == "poisson" else np.linspace(-60, 60, 2401)
    joint = np.exp(family.log_predictive(np.c_[grid, np.ones(len(grid))], posterior))
    marginal = np.exp(family.log_predictive([[np.nan, 1]], posterior))
    assert marginal[0] == pytest.approx(joint.sum() * (grid[1] - grid[0]))


@every
def test_the_evidence_is_the_product_of_successive_predictions(case):
    family, X, prior, _ = fitted(case)
    total, belief = 0, prior
    for row in X[:, None]:
        total += family.log_predictive(row, belief)[0]
        belief = family.update(belief, family.statistics(row))
    assert family.log_evidence(X, prior) == pytest.approx(total)


@every
def test_expectations_and_kl_agree_with_draws_from_the_posterior(case):
    family, X, prior, posterior = fitted(case)
    rng = np.random.default_rng(0)
    draws = [draw(family, posterior, rng) for _ in range(600)]

    def assert_mean(values, expected):
        values = np.array(
            [
                np.concatenate(np.atleast_1d(*v), axis=None) if isinstance(v, tuple) else v
                for v in values
            ]
        )
        expected = np.concatenate(expected, axis=None) if isinstance(expected, tuple) else expected
        assert np.all(abs(values.mean(0) - expected) <= 4 * values.std(0) / 600**0.5 + 1e-9)

    assert_mean(
        map(family.natural_parameters, draws), family.expected_natural_parameters(posterior)
    )
    assert_mean(map(family.log_normaliser, draws), family.expected_log_normaliser(posterior))
    # The bound is tight at the exact posterior.
    fits = [family.log_density(X, theta).sum() for theta in draws]
    assert_mean(fits, family.log_evidence(X, prior) + posterior.kl(prior))


@pytest.mark.parametrize("name", ["full", "diag"])
def test_the_gaussian_kl_equals_the_natural_form(name):
    _, _, prior, posterior = fitted(CASES[name])
    assert posterior.kl(prior) == pytest.approx(f.Conjugate.kl(posterior, prior))


@every
def test_maximum_likelihood_recovers_the_parameters_of_a_large_sample(case):
    family, theta, _ = case
    best = family.maximum_likelihood(family.statistics(family.sample(theta, 40_000, 0)))
    if isinstance(theta, f.Normal):
        assert_allclose(best.covariance, theta.covariance, rtol=0.04)
        best, theta = best.mean, theta.mean
    assert_allclose(best, theta, rtol=0.04)


@pytest.mark.parametrize("name", ["binomial", "multinomial", "categorical"])
def test_predictive_draws_follow_the_predictive_density(name):
    family, _, _, posterior = fitted(CASES[name], 2)
    rows, counts = np.unique(
        family.sample_predictive(posterior, 40_000, 0), axis=0, return_counts=True
    )
    assert_allclose(counts / 40_000, np.exp(family.log_predictive(rows, posterior)), atol=0.006)


@pytest.mark.parametrize("name", ["full", "diag", "spherical"])
def test_gaussian_predictive_draws_have_the_predictive_tails(name):
    family, _, _, posterior = fitted(CASES[name], 2)
    grid = np.linspace(3, 200, 4000)
    tail = np.trapezoid(np.exp(family.log_predictive(np.c_[grid, grid * np.nan], posterior)), grid)
    drawn = family.sample_predictive(posterior, 100_000, 0)
    assert (drawn[:, 0] > 3).mean() == pytest.approx(tail, abs=0.003)


@every
@given(st.lists(st.integers(0, 3), min_size=12, max_size=12), st.integers(1, 11))
def test_statistics_add_and_weights_count_as_copies(case, copies, cut):
    family, X, _, _ = fitted(case)
    whole = family.statistics(np.r_[X, X.repeat(copies, axis=0)])
    weights = np.add(copies, 1)
    halves = family.statistics(X[:cut], weights[:cut]) + family.statistics(X[cut:], weights[cut:])
    for a, b in zip(vars(whole).values(), vars(halves).values(), strict=True):
        assert_allclose(a, b, atol=1e-10)


def test_the_evidence_of_every_possible_data_set_sums_to_one():
    outcomes = itertools.product(range(3), repeat=3)
    total = sum(np.exp(f.Categorical(3).log_evidence(x, f.Dirichlet(0.4))) for x in outcomes)
    assert total == pytest.approx(1)


def test_gaussian_evidence_loses_nothing_far_from_zero():
    family, X, prior, _ = fitted(CASES["full"])
    moved = f.NormalWishart(prior.mean + 1e8, prior.strength, prior.dof, prior.scatter)
    assert family.log_evidence(X + 1e8, moved) == pytest.approx(family.log_evidence(X, prior))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: f.Bernoulli().statistics([[0, 1], [5, 0]]), "5 at row 1, column 0"),
        (lambda: f.Poisson().statistics(sparse.csr_array([[0, 1.5]])), "1.5 at row 0, column 1"),
        (lambda: f.Multinomial().statistics([[1, np.nan]]), "nan at row 0, column 1"),
        (lambda: f.Categorical(3).statistics([-1]), "-1 at row 0"),
        (lambda: f.Exponential().statistics([np.inf]), "inf at row 0"),
        (lambda: f.Gaussian().statistics([1, np.nan]), "no sufficient statistics"),
        (lambda: f.Gaussian().log_density([[0, 0]], f.Normal([0, 0], np.ones((2, 2)))), "definite"),
        (lambda: f.Poisson().log_density([[1, 2]], [1, 2, 3]), "for 3 columns"),
        (lambda: f.Poisson().log_evidence([1], f.Beta()), "must be a Gamma"),
        (lambda: f.Poisson().log_evidence([1], f.Gamma(0, 1)), "above 0"),
        (lambda: f.Binomial(0), "n_trials"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_families_load_without_the_slow_imports():
    code = (
        "import sys, vbcore.families; sys.exit(bool({'sklearn', 'scipy.stats'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
