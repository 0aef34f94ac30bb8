import math

import mpmath
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats
from sklearn.exceptions import ConvergenceWarning

import vbcore
from tests.models.regression_checks import assert_brackets, failed_estimator_checks, grid_integral
from vbcore import Probit, _kernels
from vbcore.models.probit import CollinearityWarning, SeparationWarning

METHODS = ("auto", "em", "fast_em")


def simulate(n=300, d=3, size=1.0, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d))
    return X, 0.3 + size * X.sum(axis=1) / math.sqrt(d) > rng.standard_normal(n)


def signed_design(X, y):
    return np.column_stack([np.ones(len(X)), stats.zscore(X)]) * np.where(y, 1, -1)[:, None]


def link(u, variance=None):
    """The kernel's log Phi, slope and curvature for one row."""
    noise = None if variance is None else np.array([variance], dtype=float)
    one, empty = np.ones(1), np.empty((2, 0))
    value, slope, bend = _kernels.probit.expand(
        empty[:1], empty, one, one.astype(np.int8), u * one, noise, True
    )
    return value, slope[0], bend[0, 0]


@pytest.mark.parametrize("u", [-1e7, -900, -40, -6.3, -1, -1e-9, 0, 0.4, 2, 8, 30])
def test_the_link_is_accurate_in_both_tails(isa, u):
    with mpmath.workdps(60):
        ratio = mpmath.npdf(u) / mpmath.ncdf(u)
        exact = [float(x) for x in (mpmath.log(mpmath.ncdf(u)), ratio, ratio * (ratio + u))]
    value, slope, bend = link(u)
    assert value == pytest.approx(exact[0], rel=1e-14, abs=2e-16)
    assert slope == pytest.approx(exact[1], rel=1e-12, abs=0)
    assert bend == pytest.approx(exact[2], rel=1e-9, abs=0)


@pytest.mark.parametrize(("u", "sd"), [(0.5, 0.01), (-1, 1), (3, 5), (10, 60)])
def test_the_averaged_link_is_accurate_however_wide_the_normal(isa, u, sd):
    z = np.linspace(-10, 10, 40001)
    exact = np.trapezoid(stats.norm.pdf(z) * special.log_ndtr(u + sd * z), z)
    assert link(u, sd**2)[0] == pytest.approx(exact, rel=1e-10)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("n", "d"), [(1, 1), (17, 2), (160, 4), (499, 6), (700, 13)])
def test_the_kernels_match_numpy(isa, n, d, order):
    rng = np.random.default_rng(n)
    X, frame = np.asarray(rng.standard_normal((n, d)), order=order), rng.random((2, d))
    weights, beta = rng.random(n), rng.standard_normal(d + 1)
    signs = rng.choice(np.int8([-1, 1]), n)
    rows = np.column_stack([np.ones(n), (X - frame[0]) * frame[1]])
    u = signs * (rows @ beta)
    ratio = np.exp(stats.norm.logpdf(u) - special.log_ndtr(u))

    value, gradient, curvature = _kernels.probit.expand(X, frame, weights, signs, beta, None, True)
    assert value == pytest.approx(weights @ special.log_ndtr(u), rel=1e-12)
    assert np.allclose(gradient, (weights * signs * ratio) @ rows, rtol=1e-11)
    assert np.allclose(curvature, (rows.T * weights * ratio * (ratio + u)) @ rows, rtol=1e-11)
    assert np.allclose(_kernels.probit.log_likelihoods(X, frame, weights, signs, beta[None]), value)
    assert np.allclose(_kernels.table.moments(X, frame, weights), (rows.T * weights) @ rows)
    for first in (0, 1):
        affine, norms = np.tril(rng.random((d + 1, d + 1)))[first:], np.empty(n)
        _kernels.table.squared_norms(X, frame, affine, norms)
        assert np.allclose(norms, np.square(rows @ affine.T).sum(axis=1))


@pytest.mark.parametrize("method", METHODS)
def test_spector_and_mazzeo_is_reproduced(data_dir, method):
    data = pd.read_csv(data_dir / "tables/ProgramEffectiveness.csv")
    X = data[["average", "testscore"]].assign(participation=data.participation == "yes")
    model = Probit(method=method).fit(X, data.grade)
    digits = 1e-6 if method == "auto" else 1e-4
    assert model.log_likelihood_ == pytest.approx(-12.818803, abs=2e-6)
    assert model.coef_[0] == pytest.approx([1.625810, 0.051729, 1.426332], abs=digits)
    assert model.intercept_[0] == pytest.approx(-7.452320, abs=digits)
    assert model.summary().names == ["intercept", *X.columns]
    assert "P(y = increase)" in str(model.summary())


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("n", [300, 20_000])
def test_estimates_and_tests_match_statsmodels(n, fit_intercept):
    peer = pytest.importorskip("statsmodels.discrete.discrete_model")
    X, y = simulate(n)
    X += 0.5
    theirs = peer.Probit(y, np.column_stack([np.ones(n), X]) if fit_intercept else X).fit(disp=0)
    model = Probit(fit_intercept=fit_intercept).fit(X, y)
    summary = model.summary(0.9)
    assert model.log_likelihood_ == pytest.approx(theirs.llf, abs=1e-9)
    assert model.bic(X, y) == pytest.approx(theirs.bic)
    assert np.allclose(summary.std_errors, theirs.bse, rtol=1e-5, atol=0)
    assert np.allclose(summary.p_values, theirs.pvalues)
    assert np.allclose(summary.intervals, theirs.conf_int(0.1), atol=1e-5)
    assert np.allclose(model.predict_proba(X)[:, 1], theirs.predict(), atol=1e-6)


@pytest.mark.parametrize("prior_scale", [None, 0.5])
def test_the_methods_meet_and_each_takes_fewer_passes_than_the_last(prior_scale):
    X, y = simulate(500, 5, size=3)
    newton, plain, fast = (Probit(method=m, prior_scale=prior_scale).fit(X, y) for m in METHODS)
    assert newton.n_iter_ < fast.n_iter_ < plain.n_iter_ / 2
    for model in (plain, fast):
        assert model.history_[-1] == pytest.approx(newton.history_[-1], abs=1e-8)
        assert np.diff(model.history_).min() > -1e-11
        assert np.allclose(model.coef_std_error_, newton.coef_std_error_, rtol=1e-4)


@given(st.integers(0, 99), st.floats(-8, 8), st.floats(-1e6, 1e6))
def test_units_do_not_change_the_answer(seed, exponent, shift):
    X, y = simulate(80, 2, size=0.5, seed=seed)
    moved = (X + np.array([shift, 0])) * [10**exponent, 1]
    for prior_scale in (None, 1):
        plain, other = (Probit(prior_scale=prior_scale).fit(data, y) for data in (X, moved))
        assert np.allclose(other.predict_proba(moved), plain.predict_proba(X), atol=1e-7)
        assert np.allclose(other.coef_std_error_ * [10**exponent, 1], plain.coef_std_error_)


def test_a_weight_counts_as_copies():
    X, y = simulate(60)
    weights = np.arange(60) % 4
    copies = np.repeat(X, weights, axis=0), np.repeat(y, weights)
    weighted, repeated = Probit().fit(X, y, weights), Probit().fit(*copies)
    assert np.allclose(weighted.coef_covariance_, repeated.coef_covariance_)
    assert weighted.bic(X, y, weights) == pytest.approx(repeated.bic(*copies))
    for method in ("direct", "reverse_em", "laplace"):
        found = (Probit().evidence(*data, method=method) for data in ((X, y, weights), copies))
        assert np.subtract(*(f.log_evidence for f in found)) == pytest.approx(0, abs=1e-7)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("weight", [1e-15, 1e15])
def test_the_size_of_equal_weights_only_scales_the_fit(method, weight):
    X, y = simulate()
    plain, scaled = Probit().fit(X, y), Probit(method=method).fit(X, y, np.full(300, weight))
    assert np.allclose(scaled.coef_, plain.coef_, rtol=1e-4)
    assert np.allclose(scaled.coef_covariance_ * weight, plain.coef_covariance_, atol=1e-6)
    assert scaled.log_likelihood_ / weight == pytest.approx(plain.log_likelihood_)


def test_threads_do_not_change_a_bit():
    X, y = simulate(60_000, 20)
    one, three = (Probit(n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 3))
    assert np.array_equal(one.coef_, three.coef_)
    assert np.array_equal(one.coef_covariance_, three.coef_covariance_)


def test_log_probabilities_reach_far_into_the_tail():
    model = Probit().fit(*simulate(d=1))
    far = (-40 - model.intercept_) / model.coef_
    assert model.predict_log_proba(far)[0, 1] == pytest.approx(-804.608, abs=1e-3)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("is_complete", [True, False])
def test_separation_is_named_and_the_fit_stays_finite(method, is_complete):
    X, y = simulate(200)
    culprit = y + X[:, 0] / 10 if is_complete else y & (np.arange(200) < 9)
    X = pd.DataFrame(X, columns=list("abc")).assign(leak=culprit)
    with pytest.warns(SeparationWarning, match="separated by ('a', )?'leak', so"):
        model = Probit(method=method).fit(X, y)
    assert (model.separated_, model.converged_) == (True, False)
    assert np.allclose(model.coef_, Probit(prior_scale=2.5).fit(X, y).coef_, atol=1e-3)
    assert "separated" in str(model.summary())


@pytest.mark.filterwarnings("ignore::vbcore.models.probit.SeparationWarning")
@given(st.integers(0, 9999))
def test_separation_is_flagged_exactly_when_a_linear_programme_finds_it(seed):
    X, y = simulate(25, 3, size=3, seed=seed)
    rows = signed_design(X, y)
    best = optimize.linprog(-rows.sum(axis=0), -rows, np.zeros(25), bounds=(-1, 1))
    assert Probit().fit(X, y).separated_ == (best.fun < -1e-7)


def test_a_rare_column_does_not_mislead_the_start_from_a_sample():
    X, y = simulate(20_000)
    X[:, 0] = 0
    X[[0, 17, 34, 5], 0], y[[0, 17, 34, 5]] = 1, [True, True, True, False]
    model = Probit().fit(X, y)
    assert (model.converged_, model.separated_) == (True, False)
    assert model.log_likelihood_ == pytest.approx(Probit(method="em").fit(X, y).log_likelihood_)


@pytest.mark.parametrize("n", [300, 20_000])
def test_a_huge_value_is_fitted_or_named_but_never_passes_for_convergence(n):
    X, y = simulate(n)
    X[0, 1], y[0] = 1e8, True
    assert np.allclose(Probit().fit(X, y).coef_, Probit().fit(X[1:], y[1:]).coef_, atol=1e-4)
    X[0, 1] = 1e12
    with pytest.raises(ValueError, match=r"Column 1 of X holds 1e\+12"):
        Probit().fit(X, y)


def test_collinear_columns_are_named_and_left_out():
    X, y = simulate()
    wide = pd.DataFrame(X, columns=list("abc")).assign(flat=0.1, total=X[:, 0] - 3 * X[:, 2] + 1)
    with pytest.warns(CollinearityWarning, match="'flat', 'total'"):
        model = Probit().fit(wide, y)
    assert np.allclose(model.coef_[0], [*Probit().fit(X, y).coef_[0], 0, 0])
    assert model.collinear_.tolist() == [False] * 3 + [True] * 2
    assert model.bic(wide, y) == pytest.approx(Probit().fit(X, y).bic(X, y))
    assert not Probit(prior_scale=1).fit(wide, y).collinear_.any()


def test_with_a_prior_probabilities_average_over_the_posterior():
    X, y = simulate(30, 2)
    model = Probit(prior_scale=2).fit(X, y)
    mode = np.append(model.intercept_, model.coef_)
    draws = np.random.default_rng(0).multivariate_normal(mode, model.coef_covariance_, 200_000)
    averaged = special.ndtr(draws @ [1, 3, 1]).mean()
    assert model.predict_proba([[3, 1]])[0, 1] == pytest.approx(averaged, abs=1e-3)
    assert special.ndtr(mode @ [1, 3, 1]) > averaged + 0.01
    margins = np.where(y, 1, -1) * (X @ mode[1:] + mode[0])
    assert model.log_likelihood_ == pytest.approx(special.log_ndtr(margins).sum())


def every_evidence(model, *data):
    methods = ("direct", "reverse_em", "laplace", "sampling")
    return {method: model.evidence(*data, method=method, random_state=0) for method in methods}


@pytest.mark.parametrize(("n", "size", "gap"), [(60, 1, 0.01), (20, 1e6, 0.15)])
def test_the_bounds_lie_just_below_the_integral_on_a_grid(n, size, gap):
    X, y = simulate(n, 1, size)
    rows = signed_design(X, y)

    def log_joint(a, b):
        likelihood = sum(special.log_ndtr(a * u + b * v) for u, v in rows)
        return likelihood + stats.norm.logpdf([a, b], scale=2.5).sum(axis=0)

    truth = grid_integral(log_joint, np.arange(-6, 8, 0.1), np.arange(-2, 16, 0.1))
    found = every_evidence(Probit(), X, y)
    assert_brackets(truth, found, {"direct": gap, "reverse_em": 3.5})
    assert found["laplace"].log_evidence == pytest.approx(truth, abs=0.1)


def test_two_rows_give_the_orthant_probability():
    X, y, scales = np.array([[0.0], [1.0]]), np.array([0, 1]), np.array([0.7, 1.5])
    rows = signed_design(X, y) * scales
    covariance = np.eye(2) + rows @ rows.T
    truth = math.log(0.25 + math.asin(covariance[0, 1] / covariance[0, 0]) / (2 * math.pi))
    found = every_evidence(Probit(prior_scale=scales), X, y)
    assert_brackets(truth, found, {"direct": 0.02, "reverse_em": 0.8})


@pytest.mark.parametrize("method", METHODS)
def test_stopping_early_is_reported(method):
    with pytest.warns(ConvergenceWarning):
        assert not Probit(method=method, max_iter=2).fit(*simulate()).converged_
    with pytest.warns(ConvergenceWarning):
        assert not Probit(max_iter=1).evidence(*simulate()).converged


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ([[0, 1], [2, np.nan], [1, 1]], [0, 1, 0], "NaN at row 1, column 1"),
        ([[0], [1], [2]], [0, 1, 5], "row 2 holds 5"),
        ([[0], [1], [2]], [0, np.nan, 1], "NaN at row 1"),
        ([[0], [1], [2]], np.array(["a", "b", None]), "None at row 2"),
        ([[0], [1], [2]], [1, 1, 1], "only one class"),
        ([[0], [1], [2]], [0, 1], "2 labels, but X has 3 rows"),
        ([[0], [1e200], [2]], [0, 1, 0], "too large"),
    ],
)
def test_bad_data_is_named(X, y, message):
    with pytest.raises(ValueError, match=message):
        Probit().fit(X, y)


@pytest.mark.parametrize("setting", [{"prior_scale": 0}, {"prior_scale": [1, 2]}, {"method": "x"}])
def test_bad_settings_are_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        Probit(**setting).fit(*simulate())


def test_select_finds_the_scale_of_the_coefficients():
    found = vbcore.select(Probit(), *simulate(200, 8), prior_scale=[0.03, 0.4, 10])
    assert (found.criterion, found.best_params) == ("evidence", {"prior_scale": 0.4})


@pytest.mark.parametrize("prior_scale", [None, 2.5])
def test_scikit_learns_checks_pass(prior_scale):
    assert not failed_estimator_checks(Probit(prior_scale=prior_scale))
