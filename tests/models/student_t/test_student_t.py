import math

import mpmath
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats
from sklearn.exceptions import ConvergenceWarning

import vbcore
from tests.models.regression_checks import assert_brackets, failed_estimator_checks, grid_integral
from vbcore import StudentT, _kernels
from vbcore.inference.quadrature import LOG_STEP, log_trapezoid
from vbcore.models.student_t import ScaleCollapseWarning, density

METHODS = ("auto", "em", "fast_em")
BOUNDS = ("reverse_em", "reverse_fast_em", "direct")


def simulate(n=200, p=2, df=3.0, seed=0):
    rng = np.random.default_rng(seed)
    return 1 + rng.standard_normal((n, p)) @ np.tri(p) / np.sqrt(rng.chisquare(df, (n, 1)) / df)


@pytest.mark.parametrize("p", [1, 2, 5])
@pytest.mark.parametrize("eta", [1e-12, 1e-4, 0.0299, 0.031, 0.3, 10])
def test_the_terms_in_eta_keep_their_digits_near_the_gaussian(isa, eta, p):
    distances, weights = np.array([0, 1e-3, 0.16, 0.17, 3, 49, 51, 1e5]), np.arange(1.0, 9)

    def exact(eta):
        half = (1 / eta + p) / 2
        constant = mpmath.loggamma(half) - mpmath.loggamma(0.5 / eta)
        constant -= p / 2 * mpmath.log(mpmath.pi / eta)
        return sum(
            w * (constant - half * mpmath.log1p(eta * d))
            for d, w in zip(distances.tolist(), weights.tolist(), strict=True)
        )

    shrunk = np.empty(8)
    sums = _kernels.student_t.tail(distances, weights, eta, shrunk)
    with mpmath.workdps(80):
        value, slope, bend = map(float, mpmath.diffs(exact, mpmath.mpf(eta), 2))
    assert density.eta_terms(sums, 36, eta, p) == pytest.approx((value, slope, -bend), rel=1e-10)
    assert np.allclose(shrunk, weights / (1 + eta * distances))


@pytest.mark.parametrize(("n", "p"), [(3, 1), (170, 2), (333, 5)])
def test_the_kernels_over_rows_match_numpy(isa, n, p):
    rng = np.random.default_rng(n)
    X, frame, weights = simulate(n, p), rng.random((2, p)), rng.random(n)
    affine = rng.random((p, p + 1)) * density.free_entries(p)
    z = np.column_stack([np.ones(n), (X - frame[0]) * frame[1]]) @ affine.T
    u, d = np.column_stack([np.ones(n), z]), np.square(z).sum(axis=1)
    features = np.column_stack([(z[:, :, None] * u[:, None])[:, density.free_entries(p)], p - d])
    shrink, tail = 1 / (1 + 0.3 * d), weights @ np.log1p(0.3 * d) / 0.3

    sums, moments, products = _kernels.student_t.expand(X, frame, weights, affine, 0.3)
    assert sums[0] == pytest.approx(tail)
    assert np.allclose(moments, (u.T * weights * shrink) @ u)
    assert np.allclose(products, (features.T * weights * shrink**2) @ features)
    assert np.allclose(_kernels.student_t.tails(X, frame, weights, affine[None], 0.3), tail)


@pytest.mark.parametrize("distance", [0.3, 1e40])
def test_the_averaged_tail_matches_a_grid_even_for_a_gross_outlier(isa, distance):
    def kernel(distance, count, log_strength):
        slope, nodes = np.empty(1), log_trapezoid(-20 - math.log1p(distance), 4)
        arguments = (0.5, 1, count, math.exp(log_strength), nodes, LOG_STEP, slope)
        sums = _kernels.student_t.averaged_tail(np.array([distance]), np.ones(1), *arguments)
        return sums[0], np.array([slope[0], *sums[1:]])

    def log_term(log_precision, z):
        offset = np.sqrt(distance * np.exp(log_precision)) + z / 2
        law = stats.gamma.logpdf(np.exp(log_precision), 3.5, scale=1 / 3.5) + log_precision
        return np.log(2 * np.log1p(offset**2 / 2)) + law + stats.norm.logpdf(z)

    at = np.array([distance, 7, math.log(4)])
    value, slopes = kernel(*at)
    truth = grid_integral(log_term, np.arange(-12, 4, 0.1), np.arange(-9.01, 9, 0.1))
    assert value == pytest.approx(math.exp(truth), rel=1e-11)
    changes = [(kernel(*(at + h))[0] - kernel(*(at - h))[0]) / 2e-4 for h in np.diag(1e-4 * at)]
    assert np.allclose(slopes * at, changes, atol=1e-7)


@pytest.mark.parametrize("method", METHODS)
def test_the_stackloss_centre_is_reproduced(data_dir, method):
    X = pd.read_csv(data_dir / "tables/stackloss.csv", index_col=0)
    model = StudentT(5, method=method).fit(X)
    centre = [58.951827, 20.788233, 86.052851, 16.069743]
    assert model.location_ == pytest.approx(centre, abs=1e-6 if method == "auto" else 2e-5)
    assert list(model.feature_names_in_) == list(X.columns)


@pytest.mark.parametrize("df", [0.5, 4, 30])
def test_the_fit_is_at_least_as_good_as_scipys(df):
    X = simulate(2000, 1, df)
    model, theirs = StudentT().fit(X), stats.t.fit(X[:, 0])
    ours = model.df_, model.location_[0], math.sqrt(model.scale_[0, 0])
    assert model.log_likelihood_ == pytest.approx(stats.t.logpdf(X, *ours).sum(), rel=1e-12)
    assert model.log_likelihood_ >= stats.t.logpdf(X, *theirs).sum()
    assert ours == pytest.approx(theirs, rel=1e-2)


@pytest.mark.parametrize(("n", "p"), [(200, 1), (200, 3), (2000, 10)])
@pytest.mark.parametrize("df", [None, 1])
def test_the_methods_meet_and_the_fast_em_takes_fewer_passes(n, p, df):
    X = simulate(n, p, 1.5)
    auto, plain, fast = models = [StudentT(df, method=method).fit(X) for method in METHODS]
    assert auto.n_iter_ < plain.n_iter_ > fast.n_iter_
    for model in models:
        law = stats.multivariate_t(model.location_, model.scale_, df=model.df_)
        assert np.allclose(model.score_samples(X), law.logpdf(X))
        assert model.log_likelihood_ == pytest.approx(law.logpdf(X).sum(), rel=1e-12)
        assert model.log_likelihood_ == pytest.approx(auto.log_likelihood_, abs=1e-7)
        assert np.diff(model.history_).min() > -1e-9


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("df", [None, np.inf, 1e15])
def test_light_tails_give_the_gaussian(method, df):
    X = np.random.default_rng(0).random((300, 3))
    model = StudentT(df, method=method).fit(X)
    law = stats.multivariate_normal(X.mean(axis=0), np.cov(X.T, ddof=0))
    assert model.df_ == (df or np.inf)
    assert np.allclose(model.scale_, law.cov)
    assert model.log_likelihood_ == pytest.approx(law.logpdf(X).sum(), abs=1e-9)


@given(st.integers(0, 99), st.floats(-20, 20), st.floats(-1e6, 1e6))
def test_units_do_not_change_the_answer(seed, exponent, shift):
    X, units = simulate(60, seed=seed), np.array([10**exponent, 1])
    plain, moved = StudentT().fit(X), StudentT().fit((X + shift) * units)
    assert 1 / moved.df_ == pytest.approx(1 / plain.df_, abs=1e-6)
    assert np.allclose(moved.scale_ / units / units[:, None], plain.scale_, atol=1e-5)
    assert moved.log_likelihood_ + 60 * math.log(units[0]) == pytest.approx(plain.log_likelihood_)


def test_a_weight_counts_as_copies():
    X, weights = simulate(60), np.arange(60) % 4
    copies = np.repeat(X, weights, axis=0)
    weighted, repeated = StudentT().fit(X, sample_weight=weights), StudentT().fit(copies)
    assert np.allclose(weighted.scale_, repeated.scale_)
    assert weighted.bic(X, sample_weight=weights) == pytest.approx(repeated.bic(copies))
    assert repeated.bic(copies) == pytest.approx(6 * math.log(90) - 2 * repeated.log_likelihood_)
    for method in (*BOUNDS, "laplace"):
        found = StudentT().evidence(X, sample_weight=weights, method=method).log_evidence
        assert found == pytest.approx(StudentT().evidence(copies, method=method).log_evidence)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("weight", [1e-15, 1e15])
def test_the_size_of_equal_weights_only_scales_the_likelihood(method, weight):
    X = simulate()
    plain, scaled = StudentT().fit(X), StudentT(method=method).fit(X, None, np.full(200, weight))
    assert np.allclose(scaled.scale_, plain.scale_, rtol=1e-4)
    assert scaled.log_likelihood_ / weight == pytest.approx(plain.log_likelihood_)


@pytest.mark.parametrize("p", [3, 12])
def test_threads_do_not_change_a_bit(p):
    X = simulate(150_000, p)
    one, three = (StudentT(4, n_jobs=n_jobs).fit(X) for n_jobs in (1, 3))
    assert np.array_equal(one.scale_, three.scale_)


def test_a_gross_outlier_is_ignored_and_scored():
    X = simulate(500)
    clean = StudentT(3).fit(X)
    X[7] = 1e80
    model = StudentT(3).fit(X)
    assert np.allclose(model.location_, clean.location_, atol=0.02)
    assert model.outlier_scores(X).argmax() == model.row_weights(X).argmin() == 7
    assert model.row_weights(X).mean() == pytest.approx(1)


@pytest.mark.parametrize("df", [3, np.inf])
def test_outlier_scores_are_exponential_under_the_fit_and_never_saturate(df):
    model = StudentT(df).fit(simulate())
    scores = model.outlier_scores(model.sample(5000, random_state=0))
    assert stats.kstest(scores, "expon").pvalue > 0.01
    far = np.outer([30, 1e3, 1e120], [1, 1])
    distances = model.mahalanobis(far)
    exact = distances / 2 if df == np.inf else df / 2 * np.log1p(distances / df)
    assert np.allclose(model.outlier_scores(far), exact, rtol=1e-4)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("df", "n_tied"), [(1, 60), (None, 70), (3, 90)])
def test_a_collapse_onto_tied_rows_is_reported(method, df, n_tied):
    X = simulate(100, 1)
    X[:n_tied] = 2
    with pytest.warns(ScaleCollapseWarning, match=f"{n_tied}% of the rows coincide"):
        model = StudentT(df, method=method).fit(X)
    assert (model.collapsed_, model.converged_) == (True, False)
    assert 1e-4 < model.scale_[0, 0] < 1
    assert model.log_likelihood_ == pytest.approx(model.score_samples(X).sum())


def test_ties_collapse_the_scale_from_the_critical_share_on():
    X = simulate(100, 1)
    X[:49] = 1
    assert StudentT(1).fit(X).converged_
    X[:50] = 1
    with pytest.warns(ScaleCollapseWarning):
        StudentT(1).fit(X)


@pytest.mark.parametrize("X", [simulate() @ [[1, 0, 1], [0, 1, 1]], simulate(4, 6)])
def test_rows_in_a_subspace_are_reported(X):
    with pytest.warns(ScaleCollapseWarning, match="subspace"):
        assert np.linalg.eigvalsh(StudentT(4).fit(X).scale_).min() > 1e-4


def every_evidence(model, X):
    methods = (*BOUNDS, "laplace", "sampling")
    return {method: model.evidence(X, method=method, random_state=0) for method in methods}


@pytest.mark.parametrize("outlier", [0, 1e30])
@pytest.mark.parametrize("prior", [None, (5.0, 0.4, -1.0, 2.0)])
def test_the_bounds_lie_in_order_just_below_the_integral_on_a_grid(outlier, prior):
    x = np.append(simulate(49, 1), outlier)
    mad = 1.4826 * stats.median_abs_deviation(x)
    df, scale, centre, strength = prior or (3, mad**2, np.median(x), 0.01)

    def log_joint(location, log_scatter):
        sd = np.exp(log_scatter / 2)
        value = stats.t.logpdf(x[:, None, None], 3, location, sd).sum(axis=0) + log_scatter
        value += stats.invgamma.logpdf(sd**2, df / 2, scale=scale / 2)
        return value + stats.norm.logpdf(location, centre, sd / math.sqrt(strength))

    truth = grid_integral(log_joint, np.arange(-1, 3, 0.05), np.arange(-3, 3, 0.05))
    names = ("prior_df", "prior_scale", "prior_location", "prior_strength")
    found = every_evidence(StudentT(3, **dict(zip(names, prior or (), strict=False))), x[:, None])
    assert_brackets(truth, found, {"reverse_em": 0.8, "reverse_fast_em": 0.6, "direct": 0.03})
    assert np.all(np.diff([found[method].log_evidence for method in BOUNDS]) > 0.05)
    assert found["laplace"].log_evidence == pytest.approx(truth, abs=0.05)


def test_in_three_dimensions_the_bounds_lie_in_order_below_the_estimate():
    found = every_evidence(StudentT(2), simulate(50, 3, 2))
    truth = found["sampling"].log_evidence
    assert_brackets(truth, found, {"reverse_em": 2.5, "reverse_fast_em": 2.2, "direct": 0.3})


def test_the_direct_bound_is_the_bound_of_the_posterior_that_it_returns():
    X, rng = simulate(20), np.random.default_rng(0)
    model = StudentT(3, prior_scale=1, prior_df=4, prior_location=0, prior_strength=1)
    found = model.evidence(X)
    q = found.posterior
    law, terms = stats.invwishart(q.scatter.df, q.scatter.scale), []
    for scatter in law.rvs(400, random_state=rng):
        given_scatter = stats.multivariate_normal(q.location, scatter / q.strength)
        location = given_scatter.rvs(random_state=rng)
        terms.append(
            stats.multivariate_t.logpdf(X, location, scatter, 3).sum()
            + stats.multivariate_normal.logpdf(location, cov=scatter)
            + stats.invwishart.logpdf(scatter, 4, np.eye(2))
            - given_scatter.logpdf(location)
            - law.logpdf(scatter)
        )
    assert abs(np.mean(terms) - found.log_evidence) < 4 * stats.sem(terms) < 0.2


@pytest.mark.parametrize("df", [np.inf, 1e13])
def test_the_gaussian_evidence_is_the_closed_form(df):
    X, scale = simulate(30, 3, 50), np.diag([1.0, 2, 3])
    mean = X.mean(axis=0)
    posterior = scale + 29 * np.cov(X.T) + 0.3 / 30.01 * np.outer(mean, mean)
    truth = special.multigammaln(17.5, 3) - special.multigammaln(2.5, 3) - 45 * math.log(math.pi)
    truth += 2.5 * math.log(6) - 17.5 * np.linalg.slogdet(posterior)[1] - 1.5 * math.log(3001)
    found = every_evidence(StudentT(df, prior_scale=[1, 2, 3], prior_location=0), X)
    assert [found[method].log_evidence for method in BOUNDS] == pytest.approx([truth] * 3, abs=1e-8)
    assert np.allclose(found["direct"].posterior.scatter.scale, posterior)
    assert abs(found["sampling"].log_evidence - truth) < 4 * found["sampling"].std_error


def test_the_density_integrates_to_one():
    model = StudentT().fit(simulate(p=1))
    total, _ = integrate.quad(lambda x: math.exp(model.score([[x]])), -np.inf, np.inf)
    assert total == pytest.approx(1)


@pytest.mark.parametrize("method", METHODS)
def test_stopping_early_is_reported(method):
    with pytest.warns(ConvergenceWarning):
        assert not StudentT(method=method, max_iter=2).fit(simulate()).converged_
    with pytest.warns(ConvergenceWarning):
        assert not StudentT(3, max_iter=2).evidence(simulate()).converged


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([[0, 1], [2, np.inf], [1, 3]], "infinity at row 1, column 1"),
        (pd.DataFrame({"a": [1, 2, 4], "flat": 7}), "'flat' of X is constant"),
        ([[0], [1], [2], [3], [1e200]], r"holds 1e\+200"),
        ([[1.0]], "1 sample"),
    ],
)
def test_bad_data_is_named(X, message):
    with pytest.raises(ValueError, match=message):
        StudentT().fit(X)


@pytest.mark.parametrize(
    "setting",
    [
        {"df": 0},
        {"df": np.nan},
        {"prior_df": 1},
        {"prior_scale": [[1, 2], [2, 1]]},
        {"prior_scale": [1, 2, 3]},
        {"prior_location": [1, 2, 3]},
        {"prior_strength": 0},
    ],
)
def test_bad_settings_are_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        StudentT(**setting).evidence(simulate())


def test_a_damaged_fit_never_reaches_a_kernel():
    model = StudentT().fit(simulate())
    model.scale_ = np.eye(1)
    with pytest.raises(ValueError, match="scale_ has shape"):
        model.mahalanobis(simulate())


def test_select_finds_the_degrees_of_freedom():
    found = vbcore.select(StudentT(), simulate(500), df=[1, 3, 10, np.inf])
    assert (found.criterion, found.best.df_) == ("evidence", 3)


def test_scikit_learns_checks_pass():
    assert not failed_estimator_checks(StudentT())
