import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse, special, stats

from tests.models.mixture.cases import FAMILIES, methods, two_classes
from vbcore import Mixture, select
from vbcore import families as f
from vbcore.models.mixture import CollapseWarning


class Geometric(f.ColumnFamily):
    conjugate = f.Beta

    def in_support(self, x):
        return x >= 1

    def statistic(self, x):
        return x - 1

    def pseudo_counts(self, total, count):
        return count, total

    def log_base(self, x):
        return 0.0

    def draw(self, parameters, rng):
        return rng.geometric(parameters)


@pytest.fixture
def survey():
    rng = np.random.default_rng(0)
    group = rng.random(400) < 0.3
    return pd.DataFrame(
        {
            "height": rng.normal(160 + 25 * group, 5),
            "visits": rng.poisson(1 + 5 * group),
            "colour": np.where(rng.random(400) < 0.1 + 0.7 * group, "red", "blue"),
        }
    )


SURVEY = {"height": "gaussian", "visits": "poisson", "colour": "categorical"}


@pytest.mark.parametrize("seed", range(5))
def test_the_death_notices_give_the_published_fit_within_100_updates(data_dir, seed):
    deaths = pd.read_csv(data_dir / "tables/deaths.csv")
    model = Mixture(2, family="poisson", tol=1e-10, random_state=seed)
    model.fit(deaths[["deaths"]], sample_weight=deaths["days"])
    assert model.n_iter_ <= 100
    assert model.log_likelihood_ == pytest.approx(-1989.946, abs=5e-4)
    assert_allclose(
        [model.weights_[0], *model.means_[:, 0]], [0.6401146, 2.6634044, 1.2560951], atol=2e-6
    )


@pytest.mark.parametrize("family", ["bernoulli", "categorical"])
def test_the_carcinoma_ratings_give_the_published_fits(data_dir, family):
    X = pd.read_csv(data_dir / "tables/carcinoma.csv") - (family == "bernoulli")
    model = Mixture(family=family, n_init=20, random_state=0)
    for size, published in (2, -317.2568), (3, -293.705), (4, -289.2858):
        likelihood = model.set_params(n_components=size).fit(X).log_likelihood_
        assert likelihood == pytest.approx(published, abs=2e-4)
    result = select(model.set_params(n_init=3), X, n_components=range(1, 5))
    assert result.table[result.best_index]["value"] == pytest.approx(697.1357, abs=1e-3)


@methods
@pytest.mark.parametrize("name", ["bernoulli", "binomial", "poisson", "multinomial", "categorical"])
@pytest.mark.parametrize("form", [sparse.csr_array, sparse.coo_matrix])
def test_sparse_input_gives_the_dense_result(name, method, form):
    X = two_classes(FAMILIES[name], missing=0.05)
    dense, thin = (
        Mixture(2, family=FAMILIES[name], method=method, tol=1e-10, random_state=0).fit(table)
        for table in (X, form(X))
    )
    assert_allclose(thin.score_samples(form(X)), dense.score_samples(X), atol=1e-4)


def test_mixed_columns_multiply_their_densities(survey):
    model = Mixture(2, family=SURVEY, random_state=0).fit(survey)
    normal, rates, colours = model.parameters_
    joint = (
        stats.norm.logpdf(survey[["height"]], normal.mean.T, normal.covariance.ravel() ** 0.5)
        + stats.poisson.logpmf(survey[["visits"]], rates.T)
        + np.log(colours[:, 0, (survey["colour"] == "red").astype(int)].T)
    )
    assert_allclose(model.score_samples(survey), special.logsumexp(joint, 1, model.weights_))
    assert_allclose(model.means_, [[160, 1, np.nan], [185, 6, np.nan]], rtol=0.15)
    assert model.bic(survey) == pytest.approx(-2 * model.log_likelihood_ + 9 * np.log(400))
    assert set(model.sample(50)[0][:, 2]) == {"red", "blue"}
    assert_allclose(pickle.loads(pickle.dumps(model)).score(survey), model.score(survey))


@methods
def test_every_spelling_of_a_table_with_gaps_gives_the_same_fit(survey, method):
    survey = survey.mask(np.random.default_rng(1).random(survey.shape) < 0.1)
    spellings = [
        survey,
        survey.convert_dtypes(),
        survey.astype({"colour": "category"}),
        survey.to_numpy().tolist(),
        survey.assign(colour=survey["colour"].map({"blue": -4, "red": 10})).to_numpy(),
    ]
    model = Mixture(2, family=list(SURVEY.values()), method=method, random_state=0)
    assert np.ptp([model.fit(table).score(table) for table in spellings]) < 1e-12


def test_a_tuple_of_columns_is_a_group_by_itself():
    X = np.c_[two_classes(f.Multinomial(9), width=3), two_classes(f.Multinomial(4), width=2)]
    model = Mixture(2, family={(0, 1, 2): "multinomial", (3, 4): "multinomial"}, random_state=0)
    drawn, _ = model.fit(X).sample(5)
    assert drawn[:, :3].sum(1).tolist() == [9] * 5
    assert drawn[:, 3:].sum(1).tolist() == [4] * 5


@methods
def test_a_users_own_family_gets_a_mixture(method):
    rng = np.random.default_rng(0)
    X = rng.geometric(np.where(rng.random((2000, 1)) < 0.7, [0.5, 0.1], [0.05, 0.6]))
    model = Mixture(2, family=Geometric(), method=method, random_state=0).fit(X)
    assert_allclose(model.parameters_, [[0.5, 0.1], [0.05, 0.6]], rtol=0.1)
    grid = np.array(list(itertools.product(range(1, 300), repeat=2)))
    assert np.exp(model.score_samples(grid)).sum() == pytest.approx(1, abs=1e-5)


@methods
@pytest.mark.parametrize("name", ["bernoulli", "poisson", "multinomial", "categorical"])
def test_a_column_of_zeros_costs_almost_nothing(name, method):
    X = two_classes(FAMILIES[name])
    model = Mixture(2, family=name, method=method, tol=1e-8, random_state=0)
    plain = model.fit(X).score(X)
    wider = np.c_[X, np.zeros(len(X))]
    assert model.fit(wider).score(wider) == pytest.approx(
        plain, abs=1e-7 if method == "em" else 0.02
    )


@methods
def test_counts_of_very_different_sizes_are_told_apart(method):
    X = np.random.default_rng(0).poisson(np.repeat([2, 5e5, 1e9], [300, 200, 100]))[:, None]
    model = Mixture(3, family="poisson", method=method, n_init=4, random_state=0).fit(X)
    assert_allclose(model.means_.ravel(), [2, 5e5, 1e9], rtol=0.1)


def test_thousands_of_rare_outcomes_do_not_merge_the_classes_under_vb():
    rng = np.random.default_rng(0)
    chances = np.zeros((2, 3000))
    chances[0, :40] = chances[1, 40:80] = 0.3
    X = sparse.csr_array(rng.random((200, 3000)) < chances.repeat(100, axis=0))
    assert Mixture(4, family="bernoulli", method="vb", random_state=0).fit(X).n_occupied_ == 2


def test_an_exponential_component_on_the_zeros_is_flagged():
    X = np.r_[np.random.default_rng(0).exponential(size=200) + 0.1, np.zeros(60)][:, None]
    with pytest.warns(CollapseWarning):
        Mixture(2, family="exponential", random_state=0).fit(X)


@pytest.mark.parametrize(
    ("family", "message"),
    [
        ("poisson", "'blue' at row 0, column 'colour', which is not a number"),
        ({**SURVEY, "visits": "bernoulli"}, r"at row \d+, column 'visits', but Bernoulli"),
        ({**SURVEY, "age": "poisson"}, "'age', which X does not have"),
        ({"height": "gaussian"}, "'visits' needs one family"),
        (["gaussian"], "lists 1 families"),
        ("binomial", "Binomial"),
    ],
)
def test_a_family_that_does_not_suit_the_table_is_named(survey, family, message):
    with pytest.raises(ValueError, match=message):
        Mixture(family=family).fit(survey.assign(colour="blue"))


def test_an_unknown_label_is_an_error_that_says_where_it_is(survey):
    model = Mixture(family=SURVEY).fit(survey)
    survey.loc[7, "colour"] = "green"
    with pytest.raises(ValueError, match="'green' at row 7, column 'colour'"):
        model.predict(survey)


def test_a_key_is_a_label_where_the_labels_are_numbers():
    counts = np.random.default_rng(0).poisson([50, 3], (40, 2))
    model = Mixture(family={1: "gaussian", 0: "poisson"}).fit(pd.DataFrame(counts, columns=[1, 0]))
    assert model.parameters_[1] == pytest.approx(counts[:, 1].mean())


@pytest.mark.parametrize("family", ["poisson", "categorical", "multinomial"])
def test_a_warm_start_takes_only_the_fitted_family(family):
    counts = np.random.default_rng(0).poisson(2, (40, 2))
    model = Mixture(family=family, warm_start=True).fit(counts)
    assert model.log_likelihood_ == pytest.approx(model.fit(counts).log_likelihood_)
    with pytest.raises(ValueError, match="warm_start needs"):
        model.set_params(family="exponential").fit(counts)


@pytest.mark.parametrize("seed", [0, 8, 12, 33])
def test_a_fit_on_a_long_ridge_does_not_stop_short(seed):
    X = np.random.default_rng(seed).poisson(np.repeat([0.3, 0.7, 6], 500))[:, None]
    model = Mixture(3, family="poisson", random_state=0).fit(X)
    values, counts = np.unique(X, return_counts=True)

    def loss(p):
        joint = stats.poisson.logpmf(values[:, None], p[:3] ** 2) + special.log_softmax(p[3:])
        return -counts @ special.logsumexp(joint, axis=1)

    found = np.r_[np.sqrt(model.means_.ravel()), np.log(model.weights_)]
    assert -optimize.minimize(loss, found).fun < model.log_likelihood_ + 1e-3
