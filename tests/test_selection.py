import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.model_selection import LeaveOneOut

from vbcore import AspectModel, Evidence, Mixture, RandomEffects, read_corpus, select
from vbcore.selection import EdgeOfRangeWarning

X = np.arange(12.0)[:, None]


class Peaked(BaseEstimator):
    """Each criterion peaks at a different size, and records the data that it was given."""

    def __init__(self, n_components=1, default_criterion="bic", kind="lower_bound"):
        self.n_components = n_components
        self.default_criterion = default_criterion
        self.kind = kind

    def fit(self, X, y=None, groups=None, sample_weight=None):
        self.seen_ = X, y, groups, sample_weight
        self.lower_bound_ = -abs(self.n_components - 2)
        self.converged_ = self.n_components != 6
        return self

    def bic(self, X, y=None, groups=None, sample_weight=None):
        return abs(self.n_components - 3) + np.sum(0 if sample_weight is None else sample_weight)

    def evidence(self, X, y=None, groups=None):
        return Evidence(-abs(self.n_components - 4) + np.sum(groups or 0), self.kind, "direct")

    def score(self, X, y=None, groups=None):
        if groups is not None:
            assert not set(groups) & set(self.seen_[2])
        return X.sum() - abs(self.n_components - 5)


@pytest.mark.parametrize(
    ("criterion", "peak"), [("bound", 2), ("bic", 3), ("evidence", 4), ("held_out", 5)]
)
def test_the_estimators_own_criterion_picks_a_model_fitted_to_all_the_data(criterion, peak):
    template = Peaked(default_criterion=criterion)
    result = select(template, X, n_components=range(1, 7))
    assert (result.criterion, result.best_params) == (criterion, {"n_components": peak})
    assert result.best.n_components == peak
    assert result.best.seen_[0] is X
    assert not hasattr(template, "seen_")


def test_data_arguments_reach_the_fit_and_the_criterion():
    y, groups, weights = np.ones(12), [1, 2] * 6, np.full(12, 2.0)
    result = select(Peaked(), X, y, groups=groups, sample_weight=weights, n_components=[2, 3, 4])
    assert all(a is b for a, b in zip(result.best.seen_, (X, y, groups, weights), strict=True))
    assert [row["value"] for row in result.table] == [25, 24, 25]
    result = select(Peaked(), X, y, groups=groups, criterion="evidence", n_components=4)
    assert result.table[0]["value"] == 18


@pytest.mark.parametrize("cv", [4, LeaveOneOut()])
@pytest.mark.parametrize("form", [np.array, sparse.coo_array, sparse.csc_matrix])
def test_every_row_is_held_out_once(form, cv):
    result = select(Peaked(), form(X), criterion="held_out", cv=cv, n_components=[5])
    assert result.table[0]["value"] == X.sum()


@pytest.mark.parametrize("cv", [3, 0.3])
def test_no_group_is_split_between_training_and_scoring(cv):
    groups = pd.Series(list("abcdef") * 2, index=range(50, 62))
    result = select(Peaked(), X, groups=groups, criterion="held_out", cv=cv, n_components=[3, 5, 7])
    assert result.best.n_components == 5


def test_unlike_numbers_are_never_ranked():
    with pytest.raises(ValueError, match="judged by bic and bound"):
        select(Peaked(), X, default_criterion=["bic", "bound"])
    with pytest.raises(ValueError, match="unlike numbers"):
        select(Peaked(), X, criterion="evidence", kind=["lower_bound", "approximation"])


@pytest.mark.parametrize(("sizes", "edge"), [([1, 2, 3], "largest"), ([5, 4], "smallest")])
def test_a_winner_at_the_edge_is_reported(sizes, edge):
    with pytest.warns(EdgeOfRangeWarning, match=edge):
        select(Peaked(), X, n_components=sizes)


def test_the_table_prints_and_one_component_is_no_edge():
    result = select(Peaked(), X, n_components=[1, 6])
    assert str(result).splitlines() == [
        "n_components    bic",
        "           1  2.000  best",
        "           6  3.000  not converged",
    ]
    assert list(pd.DataFrame(result.table)) == ["n_components", "value", "converged", "collapsed"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "Give the values"),
        ({"n_component": [1]}, "neither a parameter"),
        ({"n_components": []}, "no value"),
        ({"n_components": range(10**12)}, "at most 10,000"),
        ({"n_components": [1], "criterion": "aic"}, "criterion must be"),
        ({"n_components": [1], "criterion": "held_out", "cv": "five"}, "cv must be"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        select(Peaked(), X, **arguments)


def four_topics():
    rng = np.random.default_rng(0)
    topics = rng.dirichlet([0.05] * 120, 4)
    return rng.multinomial(60, rng.dirichlet([0.3] * 4, 240) @ topics)


@pytest.mark.parametrize(
    ("method", "criterion", "form"),
    [("collapsed", None, sparse.coo_matrix), ("reverse_em", "bound", pd.DataFrame)],
)
def test_the_number_of_topics_is_found(method, criterion, form):
    model = AspectModel(method=method, random_state=0)
    result = select(model, form(four_topics()), n_components=[2, 4, 8], criterion=criterion)
    assert result.criterion == (criterion or "held_out")
    assert result.best.topics_.shape == (4, 120)


@pytest.mark.filterwarnings("ignore::vbcore.selection.EdgeOfRangeWarning")
def test_a_corpus_is_split_by_document_and_keeps_its_words(tmp_path):
    (tmp_path / "texts.txt").write_text("cat dog pet vet\ntax bank loan debt\n" * 15)
    model = AspectModel(seed_words=[["tax"]], random_state=0)
    best = select(model, read_corpus(tmp_path / "texts.txt"), n_components=[1, 2]).best
    assert set(best.top_words(4)[best.seeded_topic_indices_[0]]) == {"tax", "bank", "loan", "debt"}


def test_a_model_of_y_alone_can_be_judged_on_held_out_rows():
    rng = np.random.default_rng(0)
    groups = np.arange(120) % 12
    y = rng.normal(0, 2, 12)[groups] + rng.normal(size=120)
    options = {"groups": groups, "criterion": "held_out", "reml": [False, True]}
    no_columns = select(RandomEffects(), np.empty((120, 0)), y, **options)
    assert select(RandomEffects(), None, y, **options).table == no_columns.table


def test_an_evidence_that_needs_a_fit_is_refused():
    with pytest.raises(ValueError, match="cannot compare models"):
        select(AspectModel(), four_topics(), n_components=[2, 4], criterion="evidence")


@pytest.mark.parametrize("cv", [3, 0.5])
def test_held_out_rows_with_counts_are_judged_like_their_copies(cv):
    counts = np.bincount(np.random.default_rng(0).poisson(np.repeat([1, 4], 1000)))
    values = np.arange(len(counts))[:, None]
    model = Mixture(2, family="poisson", random_state=0)
    options = {"n_components": 2, "criterion": "held_out", "cv": cv}
    counted = select(model, values, sample_weight=counts, **options).table[0]["value"]
    listed = select(model, values.repeat(counts, 0), **options).table[0]["value"]
    assert counted == pytest.approx(listed, rel=0.003 if cv == 3 else 0.08)
