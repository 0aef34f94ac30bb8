import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from sklearn.exceptions import ConvergenceWarning

import vbcore
from tests.models.regression_checks import assert_brackets, failed_estimator_checks, grid_integral
from vbcore import RandomEffects
from vbcore.models.random_effects import CollinearityWarning, UnidentifiedWarning, fitting, grouped

METHODS = ("auto", "em", "fast_em")


def simulate(n_groups=20, sds=(1.0, 0.5), seed=0):
    """X, y, groups and Z, with shuffled groups of 1 to 9 rows and a predictor of whole groups."""
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.repeat(np.arange(n_groups), 1 + np.arange(n_groups) % 9))
    n = len(groups)
    Z = np.column_stack([np.ones(n), rng.standard_normal((n, len(sds) - 1))])
    X = np.column_stack([Z[:, -1] + rng.standard_normal(n), rng.standard_normal(n_groups)[groups]])
    effects = rng.standard_normal((n_groups, len(sds))) * sds
    y = 2 + X @ [1, -1] + (Z * effects[groups]).sum(axis=1) + rng.standard_normal(n)
    return X, y, groups, Z


def with_ones(X):
    return np.column_stack([np.ones(len(X)), X])


def dense_covariance(gamma, groups, Z):
    return np.eye(len(Z)) + (groups[:, None] == groups) * (Z @ gamma @ Z.T)


def dense_likelihood(gamma, X, y, groups, Z, reml):
    """The profiled log likelihood, by the textbook's matrices of n by n."""
    V, X = dense_covariance(gamma, groups, Z), with_ones(X)
    weighted = np.linalg.solve(V, X)
    residuals = y - X @ np.linalg.solve(X.T @ weighted, weighted.T @ y)
    df = len(y) - reml * X.shape[1]
    variance = residuals @ np.linalg.solve(V, residuals) / df
    log_dets = np.linalg.slogdet(V)[1] + reml * np.linalg.slogdet(X.T @ weighted)[1]
    return -(df * (math.log(2 * math.pi * variance) + 1) + log_dets) / 2


@pytest.mark.parametrize("method", METHODS)
class TestPublishedValues:
    def test_dyestuff(self, data_dir, method):
        data = pd.read_csv(data_dir / "tables/Dyestuff.csv")
        ml, reml = (
            RandomEffects(r, method=method).fit(None, data.Yield, data.Batch) for r in (0, 1)
        )
        assert -2 * ml.log_likelihood_ == pytest.approx(327.327060, abs=1e-6)
        assert -2 * reml.log_likelihood_ == pytest.approx(319.654277, abs=1e-6)
        sds = np.sqrt([ml.covariance_[0, 0], ml.noise_variance_])
        assert sds == pytest.approx([37.2603, 49.5101], abs=2e-4)

    @pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
    def test_dyestuff2(self, data_dir, method):
        data = pd.read_csv(data_dir / "tables/Dyestuff2.csv")
        model = RandomEffects(method=method, max_iter=2000).fit(None, data.Yield, data.Batch)
        assert model.converged_ == (method != "em")
        assert -2 * model.log_likelihood_ == pytest.approx(162.873037, abs=1e-6)
        assert (model.covariance_[0, 0], model.singular_) == (0, True)

    def test_sleepstudy(self, data_dir, method):
        data = pd.read_csv(data_dir / "tables/sleepstudy.csv").assign(one=1)
        arguments = data[["Days"]], data.Reaction, data.Subject, data[["one", "Days"]]
        ml, reml = (RandomEffects(r, method=method).fit(*arguments) for r in (False, True))
        assert -2 * ml.log_likelihood_ == pytest.approx(1751.939344, abs=1e-6)
        assert -2 * reml.log_likelihood_ == pytest.approx(1743.628272, abs=1e-6)
        summary = ml.summary()
        assert summary.names == ["intercept", "Days"]
        assert summary.estimates == pytest.approx([251.4051, 10.4673], abs=1e-4)
        assert summary.std_errors == pytest.approx([6.6323, 1.5022], abs=2e-4)
        assert "corr one" in str(summary)


@pytest.mark.parametrize("reml", [False, True])
@pytest.mark.parametrize("p", [1, 2, 3])
def test_the_criterion_and_its_derivatives_match_dense_matrices(isa, p, reml):
    X, y, groups, Z = data = simulate(11, [1] * p)
    reduced = grouped.conditioned(grouped.summarise(X, y, Z, groups, True, 1))[0]
    criterion, constant = reduced.likelihood(reml)
    factor, change = np.random.default_rng(0).standard_normal((2, p, p))
    change = change + change.T

    def dense(step):
        gamma = reduced.z_basis @ (factor @ factor.T + step * change) @ reduced.z_basis.T
        return dense_likelihood(gamma, *data, reml)

    point, h = criterion.at(factor), 3e-5
    bend = fitting._hessian(point, criterion.counts, change.reshape(1, -1))
    assert point.value + constant == pytest.approx(dense(0), abs=1e-10)
    assert (point.gradient * change).sum() == pytest.approx((dense(h) - dense(-h)) / (2 * h), 1e-4)
    assert bend[0, 0] == pytest.approx((dense(h) - 2 * dense(0) + dense(-h)) / h**2, rel=1e-3)


@pytest.mark.parametrize("reml", [False, True])
def test_every_fitted_quantity_matches_dense_matrices(reml):
    X, y, groups, Z = data = simulate()
    model = RandomEffects(reml).fit(*data)
    V = model.noise_variance_ * dense_covariance(
        model.covariance_ / model.noise_variance_, *data[2:]
    )
    precision, residuals = np.linalg.inv(V), y - model.predict(X)
    assert np.allclose(with_ones(X).T @ precision @ residuals, 0)
    assert residuals @ precision @ residuals == pytest.approx(len(y) - 3 * reml)
    assert np.allclose(
        np.linalg.inv(model.coef_covariance_), with_ones(X).T @ precision @ with_ones(X)
    )
    for group in (0, 8):
        link = model.covariance_ @ Z.T * (groups == group)
        assert np.allclose(model.group_effects_[group], link @ precision @ residuals)
        left = model.covariance_ - link @ precision @ link.T
        assert np.allclose(model.group_effects_std_error_[group] ** 2, left.diagonal())
    assert np.allclose(
        y - model.predict(X, groups, Z), model.noise_variance_ * precision @ residuals
    )
    deviance = -2 * stats.multivariate_normal.logpdf(residuals, cov=V)
    assert model.bic(*data) == pytest.approx(deviance + 7 * math.log(len(y)))
    assert model.score(X, y, groups=groups, Z=Z) > model.score(X, y)


@pytest.mark.parametrize("reml", [False, True])
def test_the_methods_meet_and_each_takes_fewer_passes_than_the_last(reml):
    data = simulate(100, (0.4, 0.3))
    newton, plain, fast = (RandomEffects(reml, method=method).fit(*data) for method in METHODS)
    assert newton.n_iter_ < fast.n_iter_ < plain.n_iter_ / 2
    for model in (plain, fast):
        assert model.log_likelihood_ == pytest.approx(newton.log_likelihood_, abs=1e-7)
        assert np.diff(model.history_).min() > -1e-10


@pytest.mark.parametrize("seed", range(12))
def test_no_covariance_beats_the_fit_when_variances_are_near_zero(seed):
    data = simulate(12, (0.3, 0.1), seed)
    model = RandomEffects().fit(*data)

    def loss(entries):
        factor = np.array([[entries[0], 0], entries[1:]])
        return -dense_likelihood(factor @ factor.T, *data, False)

    best = optimize.minimize(loss, [0.5, 0.1, 0.5])
    assert model.log_likelihood_ == pytest.approx(-best.fun, abs=1e-7)
    assert model.singular_ == (min(abs(best.x[[0, 2]])) < 1e-3)


def test_newton_leaves_the_stationary_point_at_zero():
    X, y, groups, Z = simulate()
    reduced, start = grouped.conditioned(grouped.summarise(X, y, Z, groups, True, 1))
    criterion, options = reduced.likelihood(False)[0], {"tol": 1e-10, "max_iter": 99}
    usual, trapped = (
        fitting.maximise(reduced, criterion, first, "auto", **options)
        for first in (start, 0 * start)
    )
    assert trapped.objective == pytest.approx(usual.objective, abs=1e-8)


@pytest.mark.parametrize("method", ["auto", "fast_em"])
def test_equal_group_means_give_a_flagged_variance_of_zero(method):
    noise = np.random.default_rng(0).standard_normal((20, 6))
    y = 5 + noise - noise.mean(axis=1, keepdims=True)
    model = RandomEffects(method=method).fit(None, y.ravel(), np.arange(120) // 6)
    assert model.intercept_ == pytest.approx(5)
    assert (model.covariance_[0, 0], model.singular_, model.converged_) == (0, True, True)
    assert "boundary" in str(model.summary())


@pytest.mark.parametrize("ratio", [1, 1e3, 1e6])
def test_a_balanced_layout_gives_the_anova_estimates_however_large_the_effects(ratio):
    rng = np.random.default_rng(0)
    y = ratio * rng.standard_normal((30, 1)) + rng.standard_normal((30, 5))
    model = RandomEffects(reml=True).fit(None, y.ravel(), np.arange(150) // 5)
    within = y.var(axis=1, ddof=1).mean()
    assert model.noise_variance_ == pytest.approx(within, rel=1e-5)
    assert model.covariance_[0, 0] == pytest.approx(y.mean(axis=1).var(ddof=1) - within / 5, 1e-5)


@given(st.integers(0, 99), st.floats(-8, 8), st.floats(-1e5, 1e5))
def test_units_do_not_change_the_answer(seed, exponent, shift):
    X, y, groups, Z = simulate(seed=seed)
    unit = 10**exponent
    moved = (X + shift) * unit, (y - shift) / unit, groups, Z @ [[1, 365 * shift], [0, 365]]
    plain, other = RandomEffects().fit(X, y, groups, Z), RandomEffects().fit(*moved)
    assert other.log_likelihood_ - len(y) * math.log(unit) == pytest.approx(plain.log_likelihood_)
    predicted = other.predict(moved[0], groups, moved[3]) * unit + shift
    assert np.allclose(predicted, plain.predict(X, groups, Z), atol=1e-4)


def test_threads_do_not_change_a_bit():
    data = simulate(60_000)
    one, three = (RandomEffects(n_jobs=n_jobs).fit(*data) for n_jobs in (1, 3))
    assert np.array_equal(one.group_effects_, three.group_effects_)
    assert np.allclose(one.covariance_, np.diag([1, 0.25]), atol=0.02)


@pytest.mark.parametrize(
    "relabel",
    [
        lambda g: g * -1.5,
        lambda g: [f"school {i}" for i in g],
        lambda g: pd.Series(g.astype(str), dtype="category"),
        lambda g: [(i // 3, "abc"[i % 3]) for i in g.tolist()],
        lambda g: [i // 2 if i % 2 else str(i // 2) for i in g.tolist()],
        lambda g: np.datetime64("2020-01-01") + g,
        lambda g: pd.DataFrame({"id": g + 2**60}),
    ],
)
def test_any_labels_will_do_and_a_new_group_gets_the_population_mean(relabel):
    X, y, groups, _ = simulate()
    model = RandomEffects().fit(X, y, relabel(groups))
    expected = RandomEffects().fit(X, y, groups).predict(X, groups)
    assert np.allclose(model.predict(X[:9], relabel(groups[:9])), expected[:9])
    assert np.allclose(model.predict(X, relabel(groups + 100)), model.predict(X))


@pytest.mark.parametrize("X", [np.empty((93, 0)), pd.DataFrame(index=range(93))])
def test_a_table_with_no_columns_means_no_predictors(X):
    _, y, groups, _ = simulate()
    expected = RandomEffects().fit(None, y, groups).predict(None, groups)
    assert np.array_equal(RandomEffects().fit(X, y, groups).predict(X, groups), expected)


def test_collinear_columns_are_named_and_left_out():
    X, y, groups, Z = simulate()
    wide = pd.DataFrame({"flat": 0.1, "a": X[:, 0], "twice": 2 * X[:, 0] + 1, "b": X[:, 1]})
    with pytest.warns(CollinearityWarning, match="'flat', 'twice'"):
        model = RandomEffects(reml=True).fit(wide, y, groups, Z)
    narrow = RandomEffects(reml=True, fit_intercept=False).fit(with_ones(X), y, groups, Z)
    assert np.allclose(model.coef_, [0, narrow.coef_[1], 0, narrow.coef_[2]])
    assert model.log_likelihood_ == pytest.approx(narrow.log_likelihood_)


def conditional_evidence(gamma, X, y, groups, Z, shape=1.0, scale=None, precision=None):
    """Given Gamma, y follows a multivariate t."""
    X = with_ones(X)
    full = np.hstack([X, *(Z * (groups == group)[:, None] for group in np.unique(groups))])
    fit, _, rank, _ = np.linalg.lstsq(full, y)
    variance = np.square(y - full @ fit).sum() / (len(y) - rank)
    precision = variance * X.T @ X / (y @ y) if precision is None else precision
    spread = dense_covariance(gamma, groups, Z) + X @ np.linalg.solve(precision, X.T)
    return stats.multivariate_t.logpdf(y, shape=spread * (scale or variance) / shape, df=2 * shape)


def every_evidence(model, *data):
    methods = ("direct", "reverse_em", "laplace", "sampling")
    return {method: model.evidence(*data, method=method, random_state=0) for method in methods}


@pytest.mark.parametrize("is_default", [True, False])
def test_with_one_effect_the_evidence_is_exact_and_the_bounds_lie_just_below(is_default):
    data = simulate(12, [1.0])
    df, scale, *rest = (2, 0.25) if is_default else (5, 3, 2.5, 0.7, np.diag([0.1, 1, 2]))
    names = ("df", "scale", "noise_shape", "noise_scale", "coef_precision")
    settings = {f"prior_{n}": v for n, v in zip(names, (df, scale, *rest), strict=False)}
    model = RandomEffects(**({} if is_default else settings))

    @np.vectorize
    def log_joint(log_gamma):
        prior = stats.invgamma.logpdf(math.exp(log_gamma), df / 2, scale=scale / 2) + log_gamma
        return prior + conditional_evidence(np.exp([[log_gamma]]), *data, *rest)

    truth = grid_integral(log_joint, np.arange(-7, 6, 0.2))
    exact = model.evidence(*data, method="exact")
    assert (exact.kind, exact.log_evidence) == ("exact", pytest.approx(truth, abs=1e-8))
    found = every_evidence(model, *data)
    assert_brackets(truth, found, {"direct": 0.02, "reverse_em": 0.8})
    assert found["laplace"].log_evidence == pytest.approx(truth, abs=0.1)


def test_with_two_effects_the_evidence_matches_an_average_over_the_prior():
    X, y, groups, Z = simulate(6, (0.5, 0.3))
    data, scale = (X, y, groups, Z + np.array([0, 1])), np.array([[2, 0.5], [0.5, 1]])
    draws = stats.invwishart.rvs(6, scale, 1500, random_state=0)
    values = np.exp([conditional_evidence(gamma, *data) for gamma in draws])
    found = every_evidence(RandomEffects(prior_df=6, prior_scale=scale), *data)
    truth = found["sampling"].log_evidence
    assert abs(math.exp(truth) - values.mean()) < 4 * stats.sem(values) < 0.1 * values.mean()
    assert_brackets(truth, found, {"direct": 0.25, "reverse_em": 1.5})


def test_with_three_effects_the_direct_bound_is_an_estimate():
    found = every_evidence(RandomEffects(), *simulate(40, (1, 1, 1)))
    direct, truth = found["direct"], found["sampling"].log_evidence
    assert (direct.kind, direct.std_error < 0.01) == ("estimate", True)
    assert found["reverse_em"].log_evidence < truth - 0.2 < direct.log_evidence < truth


@pytest.mark.parametrize(("sd", "winner"), [(0, 0), (1, None)])
def test_select_decides_whether_there_is_a_random_effect(sd, winner):
    X, y, groups, _ = data = simulate(30, [sd])
    found = vbcore.select(RandomEffects(), X, y, groups=groups, prior_scale=[0, None])
    assert found.best_params == {"prior_scale": winner}
    assert found.table[0]["value"] == pytest.approx(conditional_evidence(np.zeros((1, 1)), *data))


@pytest.mark.parametrize("method", METHODS)
def test_stopping_early_is_reported(method):
    with pytest.warns(ConvergenceWarning):
        assert not RandomEffects(method=method, max_iter=2).fit(*simulate()).converged_
    with pytest.warns(ConvergenceWarning):
        assert not RandomEffects(max_iter=2).evidence(*simulate()).converged


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"groups": None}, "groups is required"),
        ({"groups": list("aabbc")}, r"shape \(5,\), but there are 6 rows"),
        ({"groups": ["a", "a", None, "b", "b", "b"]}, "missing label, None, at row 2"),
        ({"groups": np.array([1, 1, 2, np.nan, 2, 1])}, "missing label, nan, at row 3"),
        ({"groups": pd.array(["a", "a", "b", "b", None, "a"], "string")}, "missing.* at row 4"),
        ({"groups": [1] * 6}, "holds 1 label"),
        ({"groups": range(6)}, "Every group has one row"),
        ({"y": [1, 2, 3, 4, np.nan, 6]}, "y holds NaN at row 4"),
        ({"y": [0.1] * 6}, "y is constant"),
        ({"y": [1, 1, 4, 4, 2, 2]}, "noise variance falls to 0"),
        ({"X": [[1], [2], [np.inf], [1], [2], [3]]}, "X holds infinity at row 2, column 0"),
        ({"Z": np.ones((6, 2))}, "Column 1 of Z"),
        ({"Z": np.ones(5)}, "Z has 5 rows"),
        ({"Z": np.ones((6, 41))}, "over the limit of 40"),
    ],
)
def test_bad_data_is_named(change, message):
    data = {"X": None, "y": [1, 3, 2, 7, 5, 4], "groups": list("aabbcc")}
    with pytest.raises(ValueError, match=message):
        RandomEffects().fit(**data | change)


def test_predict_refuses_arguments_unlike_those_of_the_fit():
    X, y, groups, Z = simulate()
    Z = pd.DataFrame(Z, columns=["one", "time"])
    model = RandomEffects().fit(X, y, groups, Z)
    assert np.array_equal(model.predict(X, groups, Z), model.predict(X, groups, Z.to_numpy()))
    for arguments, message in [
        ((groups, None), "given no Z"),
        ((groups, Z[["time", "one"]]), "fitted with Z with columns"),
        ((None, Z), "without groups"),
        ((groups.astype(str), Z), "labels such as '0'"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(X, *arguments)


class FixedGroups(RandomEffects):
    """scikit-learn's checks pass no groups."""

    def fit(self, X, y):
        return super().fit(X, y, None if y is None else np.arange(len(np.asarray(y))) % 2)


def test_scikit_learns_checks_pass_where_they_apply():
    # Two of these fit a y that has no noise, and the other forbids an X with no columns.
    assert set(failed_estimator_checks(FixedGroups())) <= {
        "check_estimators_dtypes",
        "check_regressors_no_decision_function",
        "check_estimators_empty_data_messages",
    }


@pytest.mark.parametrize("ratio", [1e3, 1e6])
@pytest.mark.parametrize("method", METHODS)
def test_a_huge_slope_does_not_swamp_a_small_intercept(method, ratio):
    X, y, groups, Z = simulate(n_groups=30, sds=(1.0, ratio))
    model = RandomEffects(method=method).fit(X, y, groups, Z)
    # With the huge effect first, its direction is already an axis of the working basis.
    easy = RandomEffects().fit(X, y, groups, Z[:, ::-1])
    assert model.converged_
    assert model.log_likelihood_ == pytest.approx(easy.log_likelihood_, abs=1e-7)
    assert model.covariance_ == pytest.approx(easy.covariance_[::-1, ::-1], rel=1e-3)
    assert model.predict(X, groups, Z) == pytest.approx(
        easy.predict(X, groups, Z[:, ::-1]), abs=1e-3
    )
    assert 0.5 < model.covariance_[0, 0] < 2


def test_turning_to_the_axes_of_large_effects_changes_no_result(monkeypatch):
    X, y, groups, Z = simulate(sds=(1.0, 300.0))

    def results():
        model = RandomEffects(reml=True).fit(X, y, groups, Z)
        bound = model.evidence(X, y, groups, Z, method="reverse_em")
        parts = model.group_effects_, model.group_effects_std_error_, bound.posterior.scale
        return np.concatenate([[model.log_likelihood_, bound.log_evidence], *map(np.ravel, parts)])

    turned = results()
    monkeypatch.setattr(fitting, "_SWAMPING_SD", math.inf)
    assert not np.array_equal(turned, plain := results())
    assert turned == pytest.approx(plain, rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("fault", ["trait", "two times", "indicators"])
def test_variances_that_the_data_cannot_determine_are_reported(fault):
    rng, rows = np.random.default_rng(0), np.arange(120)
    groups = rows // (2 if fault == "two times" else 6)
    y = rng.standard_normal(60)[groups] + rng.standard_normal(120)
    X, Z = {
        "trait": (None, with_ones(groups % 2)),
        "two times": (None, with_ones(rows % 2)),
        "indicators": (groups[:, None] == np.arange(1, 20), None),
    }[fault]
    with pytest.warns(UnidentifiedWarning):
        RandomEffects(reml=True).fit(X, y, groups, Z)


def test_a_slope_on_a_trait_with_three_values_is_determined():
    X, y, groups, _ = simulate()
    assert RandomEffects().fit(X, y, groups, with_ones(groups % 3)).converged_


def test_select_can_weigh_no_effect_against_three():
    X, y, groups, Z = simulate(sds=(1.0, 1.0, 1.0))
    found = vbcore.select(RandomEffects(), X, y, groups=groups, Z=Z, prior_scale=[0, None])
    assert found.best_index == 1


def test_the_direct_bound_is_no_looser_than_reversed_em_under_a_dominant_prior():
    data, model = simulate(n_groups=5), RandomEffects(prior_scale=1e4)
    direct, hidden = (model.evidence(*data, method=m) for m in ("direct", "reverse_em"))
    assert direct.log_evidence >= hidden.log_evidence - 1e-9


def test_labels_that_can_match_none_of_the_fit_are_refused_and_others_are_found():
    X, y, groups, _ = simulate()
    times = pd.Timestamp("2020-01-01") + pd.to_timedelta(groups, "D")
    model = RandomEffects().fit(X, y, times)
    assert np.array_equal(model.predict(X, list(times)), model.predict(X, times))
    with pytest.raises(ValueError, match=r"such as datetime\.date"):
        model.predict(X, times.date)
    text = groups.astype(str)
    model = RandomEffects().fit(X, y, text.astype(np.dtypes.StringDType()))
    assert np.array_equal(model.predict(X, text), model.predict(X, list(text)))
    assert not np.allclose(model.predict(X, text), model.predict(X))


def test_a_series_gives_its_name_to_its_effect():
    X, y, groups, Z = simulate()
    model = RandomEffects().fit(X, y, groups, pd.Series(Z[:, 1], name="dose"))
    assert model.effect_names_ == ["dose"]
    assert model.predict(X, groups, Z[:, 1]).shape == y.shape
