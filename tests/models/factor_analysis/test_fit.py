import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from sklearn import datasets, decomposition
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests.models.factor_analysis.simulate import factor_rows, with_gaps
from vbcore import FactorAnalysis, select

METHODS = ["auto", "em", "fast_em"]
HEYWOOD = np.array([[1, 0.8, 0.8], [0.8, 1, 0.5], [0.8, 0.5, 1]])


def log_densities(X, mean, covariance):
    """Row by row, of the entries that are present."""
    values = np.zeros(len(X))
    for seen in np.unique(~np.isnan(X), axis=0):
        if seen.any():
            rows = (seen != np.isnan(X)).all(axis=1)
            normal = stats.multivariate_normal(mean[seen], covariance[np.ix_(seen, seen)])
            values[rows] = normal.logpdf(X[np.ix_(rows, seen)])
    return values


@pytest.mark.filterwarnings("ignore:.*not identified")
@parametrize_with_checks([FactorAnalysis()])
def test_scikit_learns_checks_pass(estimator, check):
    check(estimator)


@pytest.mark.parametrize("method", METHODS)
def test_harmans_24_tests_give_the_published_values(data_dir, method):
    correlations = pd.read_csv(data_dir / "tables/Harman74.cor.csv").iloc[:, 1:25]
    fits = [FactorAnalysis(k, method=method).fit(correlations, n_samples=145) for k in range(1, 6)]
    statistics, df, _ = zip(*(fit.chi_square_test() for fit in fits), strict=True)
    assert_allclose(statistics, [622.91, 420.24, 295.59, 226.68, 186.82], atol=0.005)
    assert df == (252, 229, 207, 186, 166)
    assert_allclose(fits[0].uniquenesses_[:4], [0.677, 0.866, 0.830, 0.768], atol=0.0005)


@pytest.mark.parametrize("share", [0, 0.2], ids=["complete", "gaps"])
@pytest.mark.parametrize("shape", [(300, 10, 3), (200, 70, 2), (30, 80, 2)])
def test_every_method_reaches_the_same_maximum(shape, share):
    X = with_gaps(factor_rows(*shape), share)
    fits = [FactorAnalysis(shape[2], method=method).fit(X) for method in METHODS]
    for fit in fits:
        assert fit.converged_
        assert (np.diff(fit.history_) > -1e-7).all()
        assert fit.log_likelihood_ == pytest.approx(fits[0].log_likelihood_, abs=1e-4)
        assert_allclose(fit.components_, fits[0].components_, atol=0.01)
        assert fit.log_likelihood_ == pytest.approx(fit.score_samples(X).sum(), abs=1e-7)


@pytest.mark.parametrize(("shape", "k"), [((500, 12, 3), 3), ((40, 100, 2), 2), ((300, 70, 2), 4)])
def test_the_maximum_is_scikit_learns(shape, k):
    X = factor_rows(*shape)
    peer = decomposition.FactorAnalysis(k, tol=1e-7, svd_method="lapack", max_iter=5000).fit(X)
    assert FactorAnalysis(k).fit(X).log_likelihood_ == pytest.approx(peer.loglike_[-1], abs=1e-4)


def test_expansion_is_far_quicker_where_the_noise_is_low():
    X = factor_rows(500, 20, 3, noise=0.2)
    _, plain, fast = (FactorAnalysis(3, method=method).fit(X) for method in METHODS)
    assert fast.n_iter_ < plain.n_iter_ / 5
    assert not fast.heywood_.any()


def test_with_gaps_no_general_optimiser_does_better():
    X = with_gaps(factor_rows(60, 4, 1, seed=3), 0.1)
    fit = FactorAnalysis(1).fit(X)

    def loss(x):
        return -log_densities(X, x[:4], np.outer(x[4:8], x[4:8]) + np.diag(np.exp(x[8:]))).sum()

    found = np.concatenate([fit.mean_, fit.components_[0], np.log(fit.noise_variance_)])
    assert loss(found) == pytest.approx(-fit.log_likelihood_)
    assert optimize.minimize(loss, found, options={"maxiter": 5}).fun > loss(found) - 1e-5


@pytest.mark.parametrize(("p", "k"), [(5, 1), (8, 2), (11, 4)])
def test_scores_and_densities_are_those_of_the_conditional_normal(isa, p, k):
    fit = FactorAnalysis(k).fit(factor_rows(400, p, k))
    X, covariance = with_gaps(factor_rows(30, p, k, seed=1)), fit.get_covariance()
    X[3] = np.nan
    assert_allclose(fit.score_samples(X), log_densities(X, fit.mean_, covariance), atol=1e-10)
    for row, scores in zip(X, fit.transform(X), strict=True):
        seen = ~np.isnan(row)
        pull = np.linalg.solve(covariance[np.ix_(seen, seen)], (row - fit.mean_)[seen])
        assert_allclose(scores, fit.components_[:, seen] @ pull, atol=1e-10)
        assert_array_equal(scores, fit.transform(row[None])[0])
    assert_allclose(fit.inverse_transform(np.eye(k)), fit.mean_ + fit.components_)


@given(power=st.integers(-100, 100), shift=st.floats(-1e6, 1e6), share=st.sampled_from([0, 0.1]))
def test_the_units_of_a_column_change_nothing(power, shift, share):
    X, scale = with_gaps(factor_rows(150, 7, 2), share), np.array([10.0**power, *[1] * 6])
    plain, moved = (FactorAnalysis(2, rotation="varimax").fit(Y) for Y in (X, (X + shift) * scale))
    jacobian = np.isfinite(X[:, 0]).sum() * np.log(scale[0])
    assert moved.log_likelihood_ + jacobian == pytest.approx(plain.log_likelihood_, abs=1e-5)
    assert_allclose(moved.components_ / scale, plain.components_, atol=1e-3)


def test_a_covariance_gives_the_fit_of_its_rows():
    X = factor_rows(200, 8, 2)
    covariance = np.cov(X.T, bias=True)
    rows, summary = FactorAnalysis(2).fit(X), FactorAnalysis(2).fit(covariance, n_samples=200)
    assert_allclose(summary.components_, rows.components_, atol=1e-6)
    expected = (8 + 8 + 15) * np.log(200) - 2 * rows.log_likelihood_
    assert_allclose([rows.bic(X), summary.bic(covariance, n_samples=200)], expected)


def test_a_heywood_case_is_reached_and_flagged():
    fit = FactorAnalysis(1).fit(HEYWOOD, n_samples=100)
    assert fit.converged_
    assert_array_equal(fit.heywood_, [True, False, False])
    assert_allclose(fit.uniquenesses_, [0, 0.36, 0.36], atol=1e-4)


def test_em_does_not_claim_to_have_reached_a_heywood_case():
    with pytest.warns(ConvergenceWarning):
        fit = FactorAnalysis(1, method="em", max_iter=1000).fit(HEYWOOD, n_samples=100)
    assert not fit.converged_
    assert_array_equal(fit.heywood_, [True, False, False])


@pytest.mark.parametrize("share", [0, 0.05])
def test_a_repeated_column_is_flagged(share):
    X = factor_rows(200, 14, 2)
    fit = FactorAnalysis(3).fit(with_gaps(np.column_stack([X, X[:, 0]]), share))
    assert_array_equal(np.flatnonzero(fit.heywood_), [0, 14])


def test_uncorrelated_columns_need_no_factor():
    fit = FactorAnalysis(2, rotation="varimax").fit(np.eye(8), n_samples=50)
    assert_allclose(fit.get_covariance(), np.eye(8), atol=1e-3)
    assert fit.chi_square_test().p_value == pytest.approx(1)


def test_varimax_finds_simple_structure_and_keeps_the_covariance():
    loadings = np.kron(np.diag([0.9, 0.8, 0.7]), [[1], [0.9], [0.8], [0.7]])
    correlation = loadings @ loadings.T + np.diag(1 - np.square(loadings).sum(axis=1))
    fit = FactorAnalysis(3, rotation="varimax").fit(correlation, n_samples=10_000)
    assert_allclose(fit.loadings_, loadings, atol=1e-4)

    X = factor_rows(300, 10, 3)
    plain, fit = FactorAnalysis(3).fit(X), FactorAnalysis(3, rotation="varimax").fit(X)
    assert_allclose(fit.get_covariance(), plain.get_covariance(), atol=1e-10)
    unit = fit.loadings_ / np.linalg.norm(fit.loadings_, axis=1, keepdims=True)
    turned = unit @ stats.ortho_group.rvs(3, size=20_000, random_state=0)
    assert np.square(turned).var(axis=1).sum(axis=1).max() < np.square(unit).var(axis=0).sum()


@pytest.mark.parametrize("share", [0, 0.1])
def test_the_chi_square_test_is_calibrated_and_has_power(share):
    samples = [with_gaps(factor_rows(400, 7, 1, seed=seed), share) for seed in range(40)]
    p_values = [FactorAnalysis(1).fit(X).chi_square_test(X).p_value for X in samples]
    assert stats.kstest(p_values, "uniform").pvalue > 0.01
    X = with_gaps(factor_rows(400, 7, 3), share)
    assert FactorAnalysis(1).fit(X).chi_square_test(X).p_value < 1e-6


def test_a_test_that_does_not_exist_is_refused():
    for X, message in (
        (factor_rows(50, 3, 1), "leave 0 d.f."),
        (factor_rows(10, 20, 1), "singular"),
        (with_gaps(factor_rows(100, 6, 1)), "needs the training rows"),
    ):
        with pytest.raises(ValueError, match=message):
            FactorAnalysis(1).fit(X).chi_square_test()


def test_more_starts_escape_a_local_maximum():
    gains = []
    for seed in range(8):
        X = factor_rows(100, 12, 1, seed=seed)
        one, many = (FactorAnalysis(3, n_init=n, random_state=0).fit(X) for n in (1, 6))
        gains.append(many.log_likelihood_ - one.log_likelihood_)
    assert min(gains) >= 0
    assert max(gains) > 0.1


@pytest.mark.parametrize("share", [0, 0.1])
def test_threads_change_no_bit(share):
    X = with_gaps(factor_rows(20_000, 40, 2), share)
    one, three = (FactorAnalysis(2, n_jobs=n).fit(X) for n in (1, 3))
    assert_array_equal(one.components_, three.components_)
    assert_array_equal(one.transform(X), three.transform(X))


@pytest.mark.parametrize(("criterion", "share"), [(None, 0), (None, 0.1), ("held_out", 0)])
def test_select_finds_the_number_of_factors(criterion, share):
    X = with_gaps(factor_rows(400, 12, 3), share)
    choice = select(FactorAnalysis(), X, n_components=range(1, 6), criterion=criterion)
    assert choice.best.n_components == 3


def test_column_names_are_kept_and_name_a_fault():
    frame = pd.DataFrame(factor_rows(50, 4, 1), columns=list("abcd"))
    fit = FactorAnalysis(1).fit(frame)
    assert list(fit.feature_names_in_) == list("abcd")
    with pytest.raises(ValueError, match=r"Column 2 \('c'\) of X is constant"):
        fit.fit(frame.assign(c=0.1))
    with pytest.raises(ValueError, match=r"Column 1 \('b'\) of X has fewer than 2 values"):
        fit.fit(frame.assign(b=np.nan))
    frame.iloc[7, 3] = np.inf
    for call in (fit.fit, fit.transform):
        with pytest.raises(ValueError, match=r"Column 3 \('d'\) of X holds infinity at row 7"):
            call(frame)


@pytest.mark.parametrize(
    ("covariance", "message"),
    [
        (np.ones((4, 3)), "square covariance"),
        (np.tril(HEYWOOD), "not symmetric at row 0, column 1"),
        (HEYWOOD * [[1, 1, 1], [1, 1, -1], [1, -1, 1]], "negative eigenvalue"),
        (HEYWOOD * [1, np.nan, 1], "NaN or infinite at row 0, column 1"),
    ],
)
def test_an_impossible_covariance_is_named(covariance, message):
    with pytest.raises(ValueError, match=message):
        FactorAnalysis(1).fit(covariance, n_samples=100)


def test_too_many_factors_warn_or_are_refused():
    with pytest.warns(UserWarning, match="not identified"):
        FactorAnalysis(2).fit(factor_rows(100, 4, 2))
    with pytest.raises(ValueError, match="n_components=5 is too many"):
        FactorAnalysis(5).fit(factor_rows(100, 4, 2))


def test_damaged_attributes_never_reach_the_kernel():
    fit = FactorAnalysis(2).fit(X := factor_rows(100, 6, 2))
    fit.components_ = fit.components_[:, :3]
    with pytest.raises(ValueError, match="components_ has shape"):
        fit.transform(X)


@pytest.mark.parametrize("share", [0, 0.15])
def test_data_without_noise_converge_at_the_floor(share):
    fit = FactorAnalysis(2).fit(with_gaps(factor_rows(100, 6, 2, noise=1e-5), share))
    assert fit.converged_
    assert fit.heywood_.all()


def test_needless_factors_still_converge_to_a_true_likelihood():
    for seed in range(20):
        fit = FactorAnalysis(3).fit(X := factor_rows(5000, 8, 1, seed=seed))
        assert fit.converged_
        assert fit.log_likelihood_ == pytest.approx(fit.score_samples(X).sum(), abs=1e-5)


@pytest.mark.parametrize("share", [0, 0.02])
@pytest.mark.parametrize("method", METHODS)
def test_by_default_every_method_finds_the_higher_of_two_peaks(method, share):
    X = with_gaps(factor_rows(500, 12, 4, seed=2), share)
    # The lower peak is a Heywood case, on which EM would spend every pass allowed.
    fit = FactorAnalysis(2, method=method, max_iter=500).fit(X)
    thorough = FactorAnalysis(2, n_init=20, random_state=1).fit(X)
    assert fit.log_likelihood_ == pytest.approx(thorough.log_likelihood_, abs=1e-3)
    assert fit.log_likelihood_ > FactorAnalysis(2, n_init=1).fit(X).log_likelihood_ + 40
    assert_array_equal(fit.components_, clone(fit).fit(X).components_)


def test_one_factor_of_the_diabetes_data_is_not_left_on_a_lower_peak():
    X = datasets.load_diabetes().data
    peer = decomposition.FactorAnalysis(1, svd_method="lapack").fit(X)
    assert FactorAnalysis(1).fit(X).score(X) >= peer.score(X)


def test_a_covariance_is_not_taken_for_rows():
    with pytest.raises(ValueError, match="pass n_samples"):
        FactorAnalysis().fit(HEYWOOD)
