import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from sklearn import mixture
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from tests.models.mixture.cases import blobs, kinds, methods
from vbcore import GaussianMixture, Mixture, select
from vbcore.models.mixture import CollapseWarning
from vbcore.models.mixture.problem import Problem


def fit(X, size=3, kind="full", method="em", **options):
    options = {"covariance_type": kind, "method": method, "random_state": 0, **options}
    return GaussianMixture(size, **options).fit(X)


@pytest.mark.parametrize(
    ("size", "kind", "published"), [(3, "tied", -1126.315928), (2, "full", -1130.26396)]
)
def test_old_faithful_reaches_the_published_likelihood(data_dir, size, kind, published):
    X = pd.read_csv(data_dir / "tables/faithful.csv")[["eruptions", "waiting"]]
    assert fit(X, size, kind).log_likelihood_ == pytest.approx(published, abs=1e-5)


@kinds
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_plain_steps_and_every_method_agree_with_scikit_learn(kind):
    X = blobs(width=3, apart=1.5)
    seed = fit(X, kind=kind, max_iter=1)
    start = {f"{n}_init": getattr(seed, f"{n}_") for n in ("means", "weights", "precisions")}
    ours = fit(X, kind=kind, max_iter=6, accelerate=False, **start)
    peer = mixture.GaussianMixture(3, covariance_type=kind, max_iter=5, tol=0, reg_covar=0, **start)
    peer.fit(X)
    for name in "weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_":
        assert_allclose(getattr(ours, name), getattr(peer, name), atol=1e-10)
    for name in "predict", "predict_proba", "score_samples", "score", "bic", "aic":
        assert_allclose(getattr(ours, name)(X), getattr(peer, name)(X), atol=1e-9)


def test_the_variational_fit_is_scikit_learns_under_the_same_prior():
    X = blobs()
    prior = {
        "weight_concentration_prior": 1.0,
        "mean_prior": [0, 1],
        "mean_precision_prior": 0.3,
        "degrees_of_freedom_prior": 3,
        "covariance_prior": np.eye(2),
    }
    ours = fit(X, method="vb", tol=1e-10, **prior)
    peer = mixture.BayesianGaussianMixture(
        n_components=3,
        weight_concentration_prior_type="dirichlet_distribution",
        tol=1e-11,
        reg_covar=0,
        max_iter=999,
        random_state=0,
        **prior,
    ).fit(X)
    order = np.argsort(-peer.weights_)
    assert_allclose(ours.covariances_, peer.covariances_[order], atol=1e-5)
    assert_allclose(ours.predict_proba(X), peer.predict_proba(X)[:, order], atol=1e-4)


@kinds
def test_with_missing_values_one_component_maximises_the_observed_likelihood(kind):
    X = blobs(40, apart=1.0)
    X[:10, 0] = X[30:, 1] = np.nan

    def likelihood(p):
        sd, correlation = np.exp(p[[2, 2 if kind == "spherical" else 3]]), np.tanh(p[4])
        shape = np.eye(2) + np.eye(2)[::-1] * correlation * (kind in ("full", "tied"))
        both = stats.multivariate_normal.logpdf(X[10:30], p[:2], shape * np.outer(sd, sd)).sum()
        return both + np.nansum(stats.norm.logpdf(np.r_[X[:10], X[30:]], p[:2], sd))

    best = optimize.minimize(lambda p: -likelihood(p), np.zeros(5))
    assert fit(X, 1, kind, tol=1e-9).log_likelihood_ == pytest.approx(-best.fun, abs=1e-6)


@kinds
@methods
@pytest.mark.parametrize(
    ("scale", "shift"), [(1e-4, 0), (1, 1e8), (1e100, 0), ([1e-9, 1e6], [0, 1e9])]
)
def test_units_do_not_change_the_answer(kind, method, scale, shift):
    scale = np.full(2, np.max(scale) if kind == "spherical" else scale)
    X = blobs()
    plain, moved = fit(X, 3, kind, method), fit(X * scale + shift, 3, kind, method)
    assert_allclose((moved.means_ - shift) / scale, plain.means_, atol=2e-3)
    jacobian = len(X) * np.log(scale).sum()
    assert moved.history_[-1] + jacobian == pytest.approx(plain.history_[-1], abs=1e-3)


@kinds
@methods
def test_tight_clusters_far_apart_keep_their_own_variance(kind, method):
    X = np.random.default_rng(0).normal(size=(600, 2))
    X[:300] += 1e7
    model = fit(X, 2, kind, method)
    variances = (
        model.covariances_.diagonal(0, -2, -1) if model.family_.is_full else model.covariances_
    )
    assert_allclose(variances, 1, rtol=0.25)


@pytest.mark.parametrize("seed", range(5))
def test_a_fit_that_says_it_converged_has_nothing_left_to_gain(seed):
    rng = np.random.default_rng(seed)
    X = np.r_[rng.normal(0, 1, 1700), rng.normal(2, 1, 300)][:, None]

    def loss(p):
        joint = stats.norm.logpdf(X, p[:2], np.exp(p[2:4])) - np.logaddexp(0, [-p[4], p[4]])
        return -np.logaddexp(*joint.T).sum()

    for model in fit(X, 2), fit(X, 2, weights_init=[1, 0], means_init=[[0], [2]]):
        odds = np.log(model.weights_[0] / model.weights_[1])
        found = np.r_[model.means_.ravel(), np.log(model.covariances_.ravel()) / 2, odds]
        assert -optimize.minimize(loss, found).fun < model.log_likelihood_ + 2e-4
        assert model.log_likelihood_ > fit(X, 1).log_likelihood_ + 5


def test_acceleration_cuts_the_passes_on_overlapping_clusters_by_three():
    X = blobs(2000, apart=1.5, seed=3)
    fast, plain = fit(X), fit(X, accelerate=False, max_iter=20_000)
    assert fast.log_likelihood_ > plain.log_likelihood_ - 1e-3
    assert 3 * fast.n_iter_ < plain.n_iter_


def test_no_array_of_rows_by_components_is_held():
    X = blobs(300_000, 1)
    tracemalloc.start()
    with pytest.warns(ConvergenceWarning):
        fit(X, 60, "tied", max_iter=2, means_init=np.linspace(-5, 5, 60)[:, None]).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(X) * 60 / 4


def test_the_iteration_cap_is_not_convergence():
    with pytest.warns(ConvergenceWarning, match="after 3 passes"):
        assert not fit(blobs(apart=1), max_iter=3).converged_


@methods
def test_collapse_onto_rounded_values_does_not_win_the_selection(method):
    X = np.random.default_rng(0).normal(0, 1.5, (500, 1)).round()
    result = select(GaussianMixture(method=method, random_state=0), X, n_components=range(1, 9))
    assert result.best.n_components == 1
    assert method == "vb" or any(row["collapsed"] for row in result.table)


@pytest.mark.parametrize("kind", ["full", "diag", "spherical"])
def test_a_component_on_one_outlier_is_flagged(kind):
    with pytest.warns(CollapseWarning, match=r"Components \[1\]"):
        model = fit(np.r_[blobs(n_clusters=1), [[1e6, 1e6]]], 2, kind)
    assert model.collapsed_.tolist() == [False, True]


@methods
@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
@pytest.mark.parametrize("extra", ["constant", "collinear"])
def test_a_column_that_adds_nothing_leaves_the_clusters_alone(kind, method, extra):
    X = blobs(apart=30)
    column = np.full(len(X), 7.3) if extra == "constant" else X @ [1, 2]
    if method == "vb" and (kind == "full" or (kind, extra) == ("diag", "constant")):
        with pytest.raises(ValueError, match=r"Column 2 is (constant|a linear function of 0, 1,)"):
            fit(np.c_[X, column], 3, kind, method)
        return
    wider = fit(np.c_[X, column], 3, kind, method)
    assert (wider.predict(np.c_[X, column]) == fit(X, 3, kind, method).predict(X)).mean() > 0.98
    assert not wider.collapsed_.any()


def three_close_clusters(noise, missing):
    """With a third column that is a sum of the others, give or take some noise."""
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=600)
    X = np.array([[0, 0], [5, 0], [0, 5]])[labels] + rng.normal(size=(600, 2))
    X = np.c_[X, X @ [1, 2] + noise * rng.normal(size=600)]
    return np.where(rng.random(X.shape) < missing, np.nan, X), labels


@pytest.mark.parametrize("missing", [0, 0.1])
@pytest.mark.parametrize("noise", [1e-3, 0.1])
def test_nearly_collinear_columns_merge_no_clusters_under_vb(noise, missing):
    X, labels = three_close_clusters(noise, missing)
    assert adjusted_rand_score(labels, fit(X, method="vb").predict(X)) > 0.9


@pytest.mark.parametrize("missing", [0, 0.1, 0.4])
def test_exactly_collinear_columns_are_named_under_vb(missing):
    table = pd.DataFrame(three_close_clusters(0, missing)[0], columns=["a", "b", "total"])
    table.insert(0, "other", np.random.default_rng(1).normal(size=600))
    with pytest.raises(ValueError, match="'total' is a linear function of 'a', 'b',"):
        fit(table, method="vb")


@methods
def test_components_on_a_plane_that_one_row_leaves_are_flagged(method):
    X, _ = three_close_clusters(0, 0)
    with pytest.warns(CollapseWarning):
        assert fit(np.r_[X, [[0, 0, 9]]], method=method).collapsed_[0]


@pytest.mark.parametrize("n_rows", [5, 12, 14, 30])
def test_too_few_rows_are_not_taken_for_collinear_columns(n_rows):
    scatter = fit(blobs(n_rows, 12, 1), 2, method="vb").prior_.scatter
    assert np.linalg.cond(scatter) < 30


def test_the_fit_uses_the_familys_default_prior():
    X, _ = three_close_clusters(0.1, 0)
    model = fit(X, method="vb")
    assert_allclose(model.prior_.scatter, model.family_.default_prior(X).scatter, rtol=1e-9)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("max_iter", [5, 30, 2000])
def test_the_passes_that_screen_starts_are_counted(max_iter, monkeypatch):
    calls, step = [], Problem.step
    monkeypatch.setattr(Problem, "step", lambda *args: calls.append(1) or step(*args))
    model = fit(blobs(n_clusters=5), 5, max_iter=max_iter)
    assert model.n_iter_ == len(model.history_) == len(calls) <= max_iter


@pytest.mark.parametrize("kind", ["full", "tied"])
@pytest.mark.parametrize("width", [1, 3, 6])
def test_a_small_fit_in_one_kernel_takes_the_general_steps(kind, width, isa, monkeypatch):
    X = blobs(width=width, apart=1.5) * np.geomspace(1e-3, 50, width) + 7
    fused = fit(X, kind=kind, accelerate=False, tol=0.1)
    monkeypatch.setattr(Problem, "_small_cycle", lambda *_: ())
    general = fit(X, kind=kind, accelerate=False, tol=0.1)
    assert_allclose(fused.history_, general.history_, rtol=1e-11)
    assert_allclose(fused.covariances_, general.covariances_, rtol=1e-8)


def test_a_refit_to_an_array_forgets_the_column_names():
    model = fit(pd.DataFrame(blobs(), columns=["a", "b"])).fit(blobs(width=3))
    assert (model.n_features_in_, hasattr(model, "feature_names_in_")) == (3, False)


@pytest.mark.parametrize("kind", ["full", "tied"])
def test_collinear_columns_with_gaps_raise_no_false_alarm(kind):
    X = blobs(200, 4, apart=9)
    X = np.c_[X, X[:, 0] - X[:, 3]]
    X[np.random.default_rng(0).random(X.shape) < 0.2] = np.nan
    model = fit(X, 3, kind)
    assert model.converged_
    assert model.score(X) * len(X) == pytest.approx(model.log_likelihood_)


@kinds
def test_surplus_components_empty_themselves(kind):
    model = fit(blobs(600, apart=9, seed=1), 8, kind, "vb")
    assert model.n_occupied_ == 3
    assert model.log_labellings_ == pytest.approx(np.log(8 * 7 * 6))
    assert np.all(np.diff(model.history_) > -1e-8)


@methods
def test_selection_finds_the_number_of_clusters(method):
    estimator = GaussianMixture(method=method, random_state=0)
    assert select(estimator, blobs(apart=9), n_components=range(1, 6)).best.n_components == 3


def test_more_components_than_distinct_rows_is_an_error_under_em_and_fine_under_vb():
    X = blobs(3).repeat(2, axis=0)
    with pytest.raises(ValueError, match="more than the 3 distinct rows"):
        fit(X, 5)
    assert fit(X, 5, method="vb").weights_.sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": 0}, "n_components"),
        ({"n_components": 10**12, "method": "vb"}, "GiB of memory"),
        ({"method": "gibbs"}, "method must be"),
        ({"covariance_type": "banded"}, "covariance_type"),
        ({"means_init": [1, 2]}, "means_init"),
        ({"weights_init": [1]}, "need means_init"),
        ({"method": "vb", "degrees_of_freedom_prior": 0.5}, "dof above 1"),
        ({"method": "vb", "covariance_prior": [[1, 2], [2, 1]]}, "positive definite"),
        ({"method": "vb", "mean_prior": [1, 2, 3]}, "shape"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises((ValueError, MemoryError), match=message):
        GaussianMixture(**options).fit(blobs())


def test_a_failed_fit_names_the_column_and_keeps_the_earlier_one():
    table = pd.DataFrame(blobs(), columns=["a", "b"])
    model = fit(table)
    with pytest.raises(ValueError, match="inf at row 0, column 'c'"):
        model.fit(table.assign(c=np.inf))
    with pytest.raises(ValueError, match="'c' has no values"):
        model.fit(table.assign(c=np.nan))
    assert model.score(table) * len(table) == pytest.approx(model.log_likelihood_)


@kinds
@pytest.mark.parametrize("name", ["weights_", "means_", "precisions_cholesky_"])
def test_fitted_arrays_of_the_wrong_shape_never_reach_the_kernel(kind, name):
    model = fit(blobs(), kind=kind)
    setattr(model, name, getattr(model, name)[..., :-1])
    with pytest.raises(ValueError, match=r"shape|components|columns"):
        model.predict(blobs())


def test_masked_values_are_missing():
    X = blobs()
    X[::7, 0] = -999
    hidden = np.ma.masked_equal(X, -999)
    for model in GaussianMixture(3, random_state=0), Mixture(3, random_state=0):
        assert model.fit(hidden).log_likelihood_ == fit(hidden.filled(np.nan)).log_likelihood_


def test_a_warm_start_refuses_another_kind_of_covariance():
    model = fit(blobs(), warm_start=True).set_params(covariance_type="diag")
    with pytest.raises(ValueError, match="same covariance_type"):
        model.fit(blobs())


@pytest.mark.parametrize("seed", range(6))
def test_one_start_finds_the_three_irises(seed):
    X, species = load_iris(return_X_y=True)
    assert adjusted_rand_score(species, fit(X, random_state=seed).predict(X)) > 0.9
