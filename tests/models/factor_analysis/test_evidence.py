import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from tests.models.factor_analysis.simulate import factor_rows, with_gaps
from vbcore import FactorAnalysis, select
from vbcore.models.factor_analysis.collapsed import Joint
from vbcore.models.factor_analysis.complete import first_factors
from vbcore.models.factor_analysis.sample import Scatter
from vbcore.models.factor_analysis.variational import FactorPrior

METHODS = ["reverse_em", "direct", "laplace", "sampling"]
PRIOR = FactorPrior(noise_shape=4, noise_scale=2, loading_precision=1.5, mean_precision=0.3)
SETTINGS = {f"prior_{name}": value for name, value in PRIOR._asdict().items()}


def averaged_over_the_prior(X, k, prior, n_draws=200_000):
    """The evidence by its definition, which is feasible for a few rows; and its standard error."""
    rng, (n, p) = np.random.default_rng(0), X.shape
    noise = prior.noise_scale / rng.gamma(prior.noise_shape, size=(n_draws, p, 1))
    loadings = rng.normal(size=(n_draws, p, k)) * np.sqrt(noise / prior.loading_precision)
    covariance = loadings @ loadings.mT + noise * np.eye(p)
    # Sharing a random mean correlates the rows.
    between = np.eye(n) + 1 / prior.mean_precision
    Y = stats.zscore(X)
    values = (np.linalg.inv(covariance) * (Y.T @ np.linalg.solve(between, Y))).sum(axis=(1, 2))
    values += n * np.linalg.slogdet(2 * np.pi * covariance)[1] + p * np.linalg.slogdet(between)[1]
    weights = special.softmax(-values / 2)
    truth = special.logsumexp(-values / 2) - np.log(n_draws) - n * np.log(X.std(axis=0)).sum()
    return truth, weights.std() * np.sqrt(n_draws)


@pytest.mark.parametrize(("p", "k"), [(3, 1), (4, 2), (4, 3)])
def test_every_method_stands_where_it_should_against_the_definition(p, k):
    X = 3 * factor_rows(8, p, k) + 5
    truth, error = averaged_over_the_prior(X, k, PRIOR)
    model = FactorAnalysis(k, random_state=0, **SETTINGS)
    bound, direct, laplace, drawn = (model.evidence(X, method=method) for method in METHODS)
    assert [result.kind for result in (bound, direct, laplace, drawn)] == [
        "lower_bound", "estimate", "approximation", "estimate",
    ]  # fmt: skip
    assert abs(drawn.log_evidence - truth) < 4 * np.hypot(error, drawn.std_error) < 0.25
    assert bound.log_evidence < truth
    assert truth - 1.5 < direct.log_evidence < truth
    assert laplace.log_evidence == pytest.approx(truth, abs=2)


@pytest.mark.parametrize(
    ("p", "k", "least_gain"), [(6, 1, 0.69), (6, 2, 3), (8, 3, 3.8), (14, 6, 8)]
)
def test_the_bounds_are_ordered_and_symmetry_helps(p, k, least_gain):
    X, model = factor_rows(300, p, k, noise=0.5), FactorAnalysis(k, random_state=0)
    bound, direct, drawn = (
        model.evidence(X, method=method) for method in ("reverse_em", "direct", "sampling")
    )
    assert bound.posterior.symmetry_gain > least_gain
    assert bound.log_evidence < direct.log_evidence < drawn.log_evidence < direct.log_evidence + 1.5
    assert 0 < direct.std_error < 0.02


def test_the_plain_bound_is_that_of_its_posterior():
    X, k, rng = stats.zscore(factor_rows(20, 5, 2)), 2, np.random.default_rng(0)
    result = FactorAnalysis(k, tol=1e-10, **SETTINGS).evidence(X, method="reverse_em")
    q, normal = result.posterior, stats.multivariate_normal
    weighted = q.loadings.T * q.noise_shape / q.noise_scale
    covariance = np.linalg.inv(np.eye(k) + weighted @ q.loadings + 5 * q.spread)
    of_noise = stats.invgamma(q.noise_shape, scale=q.noise_scale)
    noise = of_noise.rvs((20_000, 5), random_state=rng)
    sd = np.sqrt(noise)[..., None]
    loadings = q.loadings + sd * normal(cov=q.spread).rvs((20_000, 5), random_state=rng)
    factors = X @ weighted.T @ covariance + normal(cov=covariance).rvs((20_000, 20), rng)
    terms = (
        stats.norm.logpdf(X.T, loadings @ factors.mT, sd).sum(axis=(1, 2))
        + stats.norm.logpdf(factors).sum(axis=(1, 2))
        + stats.norm.logpdf((loadings / sd), 0, PRIOR.loading_precision**-0.5).sum(axis=(1, 2))
        + stats.invgamma.logpdf(noise, PRIOR.noise_shape, scale=PRIOR.noise_scale).sum(axis=1)
    )
    expected = terms.mean() + of_noise.entropy().sum() + 5 / 2 * np.log(0.3 / 20.3)
    expected += 5 * normal(cov=q.spread).entropy() + 20 * normal(cov=covariance).entropy()
    plain = result.log_evidence - q.symmetry_gain
    assert plain == pytest.approx(expected, abs=4 * stats.sem(terms))


def test_the_joint_densitys_gradient_is_its_slope():
    scatter = Scatter(np.corrcoef(factor_rows(50, 7, 3).T))
    joint = Joint(scatter, 50, PRIOR, first_factors(scatter, np.full(7, 0.4), 3))
    slope = optimize.approx_fprime(joint.start, lambda x: joint.at(x)[0], 1e-7)
    assert_allclose(joint.at(joint.start)[1], slope, atol=1e-3)


@pytest.mark.parametrize("method", METHODS)
def test_units_and_a_covariance_change_only_the_jacobian(method):
    X, model = factor_rows(100, 6, 2), FactorAnalysis(2, random_state=0)
    expected = model.evidence(X, method=method).log_evidence - 100 * np.log(1000)
    X[:, 0] *= 1000
    result = model.evidence(np.cov(X.T, bias=True), n_samples=100, method=method)
    assert result.log_evidence == pytest.approx(expected, abs=1e-4)
    assert not hasattr(model, "n_features_in_")


@pytest.mark.parametrize("method", METHODS)
def test_the_prior_keeps_a_heywood_case_finite(method):
    correlation = np.array([[1, 0.8, 0.8], [0.8, 1, 0.5], [0.8, 0.5, 1]])
    model = FactorAnalysis(1, random_state=0).fit(correlation, n_samples=100)
    result = model.evidence(correlation, n_samples=100, method=method)
    assert model.log_likelihood_ - 40 < result.log_evidence < model.log_likelihood_


def test_select_by_evidence_finds_the_number_of_factors():
    X, model = factor_rows(200, 9, 2), FactorAnalysis(random_state=0)
    assert select(model, X, n_components=[1, 2, 3], criterion="evidence").best.n_components == 2


def test_what_is_out_of_range_is_refused():
    with pytest.raises(ValueError, match="needs complete rows"):
        FactorAnalysis(1).evidence(with_gaps(factor_rows(50, 5, 1)))
    with pytest.raises(ValueError, match="limited to 1,000 parameters"):
        FactorAnalysis(3).evidence(factor_rows(20, 400, 1))
    with pytest.raises(ValueError, match="noise_scale must be"):
        FactorAnalysis(prior_noise_scale=0).evidence(factor_rows(50, 5, 1))


@pytest.mark.parametrize("method", ["reverse_em", "laplace", "direct", "sampling"])
def test_the_evidence_covers_the_peak_with_more_mass(method, monkeypatch):
    X = factor_rows(500, 12, 4, seed=2)

    def evidence():
        return FactorAnalysis(2, random_state=0).evidence(X, method=method, n_draws=2000)

    both = evidence()
    monkeypatch.setattr("vbcore.models.factor_analysis.collapsed.higher_peak", lambda *_: None)
    assert both.log_evidence > evidence().log_evidence + 20
