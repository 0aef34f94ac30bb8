import numpy as np
import pytest
from scipy import sparse

import vbcore
from vbcore import families

sizes = pytest.mark.parametrize("n_rows", [300, 30_000])
methods = pytest.mark.parametrize("method", ["em", "vb"])


def clusters(n_rows, width=8):
    rng = np.random.default_rng(0)
    return rng.normal(0, 3, (4, width))[rng.integers(4, size=n_rows)] + rng.normal(
        size=(n_rows, width)
    )


def counts(n_rows, width=30):
    return np.random.default_rng(0).poisson(np.exp(clusters(n_rows, width) / 4 - 1))


@sizes
@methods
@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
def test_gaussian_fit(benchmark, n_rows, method, kind):
    model = vbcore.GaussianMixture(4, covariance_type=kind, method=method, random_state=0)
    assert benchmark(model.fit, clusters(n_rows)).converged_


@sizes
def test_gaussian_fit_with_missing_values(benchmark, n_rows):
    X = clusters(n_rows)
    X[np.random.default_rng(1).random(X.shape) < 0.1] = np.nan
    assert benchmark(vbcore.GaussianMixture(4, random_state=0).fit, X).converged_


@sizes
@methods
@pytest.mark.parametrize("call", ["predict", "predict_proba", "score_samples"])
def test_gaussian_prediction(benchmark, n_rows, method, call):
    X = clusters(n_rows)
    model = vbcore.GaussianMixture(4, method=method, random_state=0).fit(X[:300])
    assert len(benchmark(getattr(model, call), X)) == n_rows


@sizes
@pytest.mark.parametrize("family", ["bernoulli", "categorical", "poisson", "multinomial"])
def test_count_fit(benchmark, n_rows, family):
    X = np.minimum(counts(n_rows), {"bernoulli": 1, "categorical": 3}.get(family, 999))
    X = sparse.csr_array(X) if family == "multinomial" else X
    assert benchmark(vbcore.Mixture(4, family=family, random_state=0).fit, X).converged_


@pytest.mark.parametrize("n_rows", [300, 5000])
def test_select(benchmark, n_rows):
    model = vbcore.GaussianMixture(random_state=0)
    result = benchmark(vbcore.select, model, clusters(n_rows), n_components=range(1, 6))
    assert result.best.n_components > 2


@sizes
def test_dirichlet_fits(benchmark, n_rows):
    X = counts(n_rows)
    mean_log = np.log((X + 1) / (X + 1).sum(1, keepdims=True)).mean(0)
    fits = benchmark(
        lambda: (families.fit_dirichlet(mean_log), families.fit_dirichlet_multinomial(X))
    )
    assert all(fit.converged for fit in fits)


@sizes
def test_family_evidence(benchmark, n_rows):
    X, family = clusters(n_rows), families.Gaussian()
    assert benchmark(family.log_evidence, X, family.default_prior(X)) < 0


@pytest.mark.parametrize("size", [2, 10_000])
@pytest.mark.parametrize("driver", ["em", "mean_field"])
def test_own_model(benchmark, size, driver):
    rates, start = np.linspace(0.5, 0.99, size), np.ones(size)
    if driver == "em":
        run = benchmark(vbcore.em, lambda x: (x, -x @ x), lambda x: rates * x, start)
    else:
        updates = {"x": lambda q: rates * q["x"]}
        run = benchmark(vbcore.mean_field, updates, lambda q: -q["x"] @ q["x"], {"x": start})
    assert run.converged
