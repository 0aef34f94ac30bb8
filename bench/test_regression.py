"""StudentT, Probit and RandomEffects, through each entry point."""

import pytest

from bench.peers.regression import binary_outcomes, random_slopes, t_draws
from vbcore import Probit, RandomEffects, StudentT

# Each model's estimator, and its data at a given number of rows.
MODELS = {
    "t-1": (StudentT, lambda n: (t_draws(n),)),
    "t-10": (StudentT, lambda n: (t_draws(n, 10),)),
    "probit": (Probit, lambda n: binary_outcomes(n, 20)),
    "random-effects": (RandomEffects, lambda n: random_slopes(n // 10)),
}
SIZES = [500, 50_000]


def case(name, n_rows, **settings):
    estimator, data = MODELS[name]
    return estimator(n_jobs=1, **settings), data(n_rows)


@pytest.mark.parametrize("method", ["auto", "fast_em", "em"])
@pytest.mark.parametrize("n_rows", SIZES)
@pytest.mark.parametrize("name", MODELS)
def test_fit(benchmark, name, n_rows, method):
    model, data = case(name, n_rows, method=method)
    assert benchmark(model.fit, *data).converged_


@pytest.mark.parametrize(
    ("n_rows", "method"),
    [
        *((n, method) for n in (500, 20_000) for method in ("direct", "reverse_em", "laplace")),
        (500, "sampling"),
    ],
)
@pytest.mark.parametrize("name", MODELS)
def test_evidence(benchmark, name, n_rows, method):
    model, data = case(name, n_rows)
    assert benchmark(model.evidence, *data, method=method, random_state=0).converged


@pytest.mark.parametrize("n_rows", SIZES)
@pytest.mark.parametrize(
    ("name", "action"),
    [("t-10", "score_samples"), ("t-10", "outlier_scores"), ("probit", "predict_proba")],
)
def test_score_rows(benchmark, name, action, n_rows):
    model, data = case(name, n_rows)
    assert len(benchmark(getattr(model.fit(*data), action), data[0])) == n_rows


@pytest.mark.parametrize("n_rows", SIZES)
def test_predict_by_group(benchmark, n_rows):
    model, (X, y, groups, Z) = case("random-effects", n_rows)
    assert len(benchmark(model.fit(X, y, groups, Z).predict, X, groups, Z)) == n_rows
