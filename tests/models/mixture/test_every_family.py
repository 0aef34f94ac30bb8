import copy
import functools
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests.models.mixture.cases import blobs, families, kinds, methods, two_classes
from vbcore import GaussianMixture, Mixture
from vbcore.models.mixture import passes


def model(family, size=2, method="em", **options):
    return Mixture(size, family=family, method=method, random_state=0, **options)


@families
def test_the_bound_of_one_component_is_the_exact_evidence(family):
    X = two_classes(family, 20, missing=0 if getattr(family, "is_full", False) else 0.1)
    fit = model(family, 1, "vb").fit(X)
    assert fit.lower_bound_ == pytest.approx(family.log_evidence(X, fit.prior_), abs=1e-9)


@families
@pytest.mark.filterwarnings("ignore::vbcore.models.mixture.CollapseWarning")
def test_the_bound_lies_just_below_the_evidence_summed_over_every_labelling(family):
    X = two_classes(family, 7, 3)
    fit = model(family, 2, "vb", n_init=3).fit(X)
    terms = []
    for labels in itertools.product((0, 1), repeat=len(X)):
        shares = np.eye(2)[list(labels)]
        if getattr(family, "covariance_type", "") == "tied":
            data = chained_predictions(family, fit.prior_, X, shares)
        else:
            data = sum(family.log_evidence(X, fit.prior_, s) for s in shares.T if s.any())
        terms.append(data + special.betaln(*(1 + shares.sum(0))))
    assert 0 < special.logsumexp(terms) - fit.lower_bound_ < 4


def chained_predictions(family, prior, X, shares):
    """The evidence of labelled rows whose components share a parameter."""
    total = 0
    for i, k in enumerate(shares.argmax(1)):
        earlier = shares * (np.arange(len(X)) < i)[:, None]
        belief = family.update(prior, family.statistics(X, earlier))
        total += family.log_predictive(X[i : i + 1], belief)[0, k]
    return total


@families
@methods
@pytest.mark.parametrize("missing", [0, 0.15])
def test_a_fit_climbs_finds_the_classes_and_reports_its_own_objective(family, method, missing):
    X = two_classes(family, 300, missing=missing)
    fit = model(family, 2, method).fit(X)
    assert np.all(np.diff(fit.history_) > -1e-9)
    assert (fit.predict(X) == (np.arange(300) >= 200)).mean() > 0.8
    objective = fit.log_likelihood_ if method == "em" else fit.lower_bound_
    total, bound, kl = fit.decompose(X, fit.predict_proba(X))
    assert (total, bound, kl) == pytest.approx((objective, objective, 0), abs=1e-8)
    assert method == "vb" or fit.score_samples(X).sum() == pytest.approx(objective)


@families
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_m_step_raises_the_bound_and_opens_a_gap(family):
    X = two_classes(family, width=2)
    before = model(family, 3, max_iter=1).fit(X)
    after = copy.deepcopy(before).set_params(warm_start=True).fit(X)
    q = before.predict_proba(X)
    old, new = before.decompose(X, q), after.decompose(X, q)
    assert abs(old.kl) < 1e-10 < new.kl
    assert old.total < new.bound < new.total


@given(st.integers(0, 1000), st.floats(0.01, 10))
def test_the_decomposition_holds_for_any_responsibilities(seed, concentration):
    X = blobs(30)
    fit = GaussianMixture(2, random_state=0).fit(X)
    q = np.random.default_rng(seed).dirichlet([concentration] * 2, 30)
    total, bound, kl = fit.decompose(X, q)
    assert kl == pytest.approx(special.rel_entr(q, fit.predict_proba(X)).sum())
    assert bound + kl == pytest.approx(total) == fit.log_likelihood_


@families
@methods
def test_a_weight_counts_as_copies_in_the_fit_the_bound_and_the_criteria(family, method):
    X = two_classes(family, missing=0.1)
    copies = np.arange(len(X)) % 4
    weighted = model(family, 2, method).fit(X, sample_weight=copies)
    listed = model(family, 2, method).fit(Y := X.repeat(copies, axis=0)[::-1])
    assert_allclose(weighted.history_[-1], listed.history_[-1], rtol=1e-10)
    for name in "bic", "aic", "score":
        value = getattr(weighted, name)(X, sample_weight=copies)
        assert value == pytest.approx(getattr(listed, name)(Y))


@families
def test_tiny_weights_give_the_same_maximum_likelihood_fit(family):
    X = two_classes(family)
    tiny = model(family).fit(X, sample_weight=np.full(len(X), 1e-12))
    assert_allclose(tiny.predict_proba(X), model(family).fit(X).predict_proba(X), atol=1e-2)


@families
@methods
def test_threads_and_neighbouring_rows_change_no_bit(family, method, monkeypatch):
    monkeypatch.setattr(passes, "row_blocks", functools.partial(_blocks_of, 70))
    X = two_classes(family, 400, missing=0.05)
    one, three = (model(family, 3, method, n_jobs=n, tol=0.1).fit(X) for n in (1, 3))
    assert_array_equal(one.history_, three.history_)
    assert_array_equal(one.score_samples(X), three.score_samples(X))
    assert_array_equal(one.predict_proba(X)[101:104], three.predict_proba(X[101:104]))


def _blocks_of(size, n_rows, _):
    return [slice(i, min(i + size, n_rows)) for i in range(0, n_rows, size)]


@families
@methods
def test_a_refit_to_samples_gives_the_model_back(family, method):
    fit = model(family, 2, method).fit(two_classes(family, 600))
    X, labels = fit.sample(6000)
    assert_allclose(np.bincount(labels) / 6000, fit.weights_, atol=0.02)
    assert (fit.predict(X) == labels).mean() > 0.8
    assert 0 < model(family).fit(X).score(X) - fit.score(X) < 0.02


@kinds
@methods
def test_the_density_integrates_to_one(kind, method):
    fit = GaussianMixture(2, covariance_type=kind, method=method, random_state=0).fit(blobs(30))
    grid = np.linspace(-30, 30, 241)
    density = np.exp(fit.score_samples(np.stack(np.meshgrid(grid, grid), -1).reshape(-1, 2)))
    assert density.sum() * 0.25**2 == pytest.approx(1, abs=3e-4)


@methods
def test_an_empty_row_gets_the_weights_and_a_log_density_of_zero(method):
    fit = model(["gaussian", "poisson"], 2, method).fit(np.c_[blobs(width=1), np.arange(300) % 3])
    assert_allclose(fit.predict_proba([[np.nan] * 2])[0], fit.weights_, atol=0.01)
    assert fit.score_samples([[np.nan] * 2])[0] == pytest.approx(0, abs=1e-12)


@pytest.mark.filterwarnings("ignore::vbcore.models.mixture.CollapseWarning")
@parametrize_with_checks(
    [GaussianMixture(2), GaussianMixture(2, covariance_type="diag", method="vb"), Mixture(2)]
)
def test_scikit_learns_checks_pass(estimator, check):
    check(estimator)
