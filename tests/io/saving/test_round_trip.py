import datetime
import decimal
import io
import itertools
import json
import uuid
import warnings
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError

import vbcore
from tests.io.saving.cases import CASES, answers, fitted, loaded, saved
from vbcore import families
from vbcore.io.model_contents import ESTIMATORS
from vbcore.io.model_values import CLASSES, public_class


@pytest.fixture(scope="module")
def carry():
    """Send any value through a file, as an extra attribute of a model."""
    model = fitted("student_t")[0]

    def through_file(value):
        model.note = value
        return loaded(saved(model)).note

    return through_file


@pytest.mark.parametrize("name", CASES)
def test_a_loaded_model_gives_the_same_bits(name, tmp_path):
    model, data = fitted(name)
    vbcore.save(model, tmp_path / "m.vbcore")
    copy = vbcore.load(tmp_path / "m.vbcore")
    assert type(copy) is type(model)
    assert vars(copy).keys() == vars(model).keys()
    np.testing.assert_equal(answers(copy, data), answers(model, data))
    assert saved(copy) == saved(model)


@pytest.mark.parametrize("name", CASES)
def test_a_loaded_model_refits_as_the_original_does(name):
    model, data = fitted(name)
    copy = loaded(saved(model))
    np.testing.assert_equal(answers(copy.fit(**data), data), answers(model.fit(**data), data))


def test_every_public_estimator_and_family_can_be_saved():
    public = {name: getattr(vbcore, name) for name in vbcore.__all__}
    kinds = {name: value for name, value in public.items() if isinstance(value, type)}
    estimators = {name for name, kind in kinds.items() if issubclass(kind, BaseEstimator)}
    assert estimators == set(ESTIMATORS) == {type(case()[0]).__name__ for case in CASES.values()}
    for name in families.__all__:
        kind = getattr(families, name)
        is_storable = isinstance(kind, type) and issubclass(
            kind, families.Family | families.Conjugate
        )
        if is_storable and not kind.__abstractmethods__:
            assert f"families.{name}" in CLASSES
    assert [public_class(name).__name__ for name in CLASSES] == [n.split(".")[1] for n in CLASSES]


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
@pytest.mark.parametrize("method", ["em", "vb"])
def test_mixtures_of_every_shape_are_saved(kind, method):
    for k, d, has_gaps in itertools.product([1, 2], [1, 3], [False, True]):
        X = np.random.default_rng(0).normal(size=(40, d)) + 8 * (np.arange(40) % 2)[:, None]
        X[:3, 0] = np.nan if has_gaps else X[:3, 0]
        for model in (
            vbcore.GaussianMixture(k, covariance_type=kind, method=method, random_state=0),
            vbcore.Mixture(k, family=families.Gaussian(kind), method=method, random_state=0),
        ):
            copy = loaded(saved(model.fit(X)))
            np.testing.assert_equal(copy.score_samples(X), model.score_samples(X))
            np.testing.assert_equal(copy.sample(3), model.sample(3))


def test_fits_at_the_edge_are_saved():
    rng = np.random.default_rng(0)
    X, groups = rng.normal(size=(60, 4)), np.arange(60) % 6
    twice, gappy = X[:, [0, 0, 1]], np.where(rng.random(X.shape) < 0.1, np.nan, X)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        models = [
            vbcore.Probit().fit(twice, X[:, 2] > 0),
            vbcore.Probit().fit(X, X[:, 2] > 0),
            vbcore.Probit(prior_scale=1.0, fit_intercept=False).fit(0 * X, X[:, 2] > 0),
            vbcore.RandomEffects().fit(twice, X[:, 2], groups),
            vbcore.RandomEffects().fit(None, X[:, 2], groups),
            vbcore.FactorAnalysis(1).fit(gappy),
            vbcore.FactorAnalysis(1).fit(X[:3]),
            vbcore.FactorAnalysis(1).fit(np.cov(X.T), n_samples=60),
            vbcore.StudentT().fit(twice),
            vbcore.StudentT(max_iter=1).fit(X[:, :1]),
            vbcore.Mixture(2, family="categorical", method="vb").fit(np.sign(gappy)),
            vbcore.Mixture(2, family=families.Categorical(3)).fit(np.sign(X) + 1),
            vbcore.Mixture(2, family="bernoulli").fit(sparse.csr_array(X > 0)),
            vbcore.PoissonImaging(np.ones((3, 3)), edges="open").fit(np.abs(X)),
            vbcore.PoissonImaging(operator=np.abs(X)).fit(np.zeros((6, 10))),
        ]
    for model in models:
        assert saved(loaded(saved(model))) == saved(model)


def test_a_loaded_topic_model_reads_new_text_as_it_read_the_old(tmp_path):
    model = fitted("aspect_text")[0]
    copy = loaded(saved(model))
    assert copy.tokenizer_ == model.tokenizer_
    (path := tmp_path / "new.txt").write_text("Boat CAFE\u0301 loan zebra पानी\n", encoding="utf-8")
    new = vbcore.read_corpus(path, vocabulary=copy.vocabulary_, tokenizer=copy.tokenizer_)
    assert set(copy.vocabulary_[new.counts.indices]) == {"café", "loan", "पानी"}
    assert new.unknown_share == 1 / 4
    np.testing.assert_equal(copy.transform(new), model.transform(new))


@pytest.mark.parametrize("method", ["collapsed", "joint", "pilla_lindsay", "direct"])
def test_a_warm_start_goes_on_from_a_loaded_topic_model(method):
    X = fitted("aspect_counts")[1]["X"][:12]
    model = vbcore.AspectModel(2, method=method, warm_start=True, random_state=0).fit(X)
    copy = loaded(saved(model))
    np.testing.assert_equal(copy.fit(X).topics_, model.fit(X).topics_)


def test_a_loaded_model_keeps_its_column_names_and_output_setting():
    model, data = fitted("factor_analysis")
    copy = loaded(saved(model.set_output(transform="pandas")))
    pd.testing.assert_frame_equal(copy.transform(data["X"]), model.transform(data["X"]))
    with pytest.raises(ValueError, match="feature names"):
        copy.transform(data["X"].iloc[:, ::-1])


@pytest.mark.parametrize(
    "labels",
    [
        pd.date_range("2020", periods=4, tz="Europe/Oslo"),
        pd.date_range("2020", periods=4),
        pd.Categorical(list("abcd")),
        pd.MultiIndex.from_product([[1, 2], ["x", "y"]]),
        pd.Index([uuid.UUID(int=i) for i in range(4)]),
        pd.Index([1, "1", 2.5, decimal.Decimal("0.1")]),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_groups_are_still_known_after_loading(labels):
    groups, y = labels[np.arange(40) % 4], np.random.default_rng(0).normal(np.arange(40) % 4, 0.1)
    model = vbcore.RandomEffects().fit(None, y, groups)
    predicted = loaded(saved(model)).predict(None, groups)
    np.testing.assert_equal(predicted, model.predict(None, groups))
    np.testing.assert_allclose(predicted, np.arange(40) % 4, atol=0.2)


_KEYS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False),
    st.text(st.characters(exclude_categories=())),
    st.binary(),
    st.dates(),
    st.times(),
    st.datetimes().map(lambda moment: moment.replace(fold=0)),
    st.timedeltas(),
    st.uuids(),
    st.builds(range, st.integers(0, 9)),
)
_VALUES = st.recursive(
    _KEYS,
    lambda inner: st.one_of(
        st.lists(inner), st.lists(inner).map(tuple), st.sets(_KEYS), st.dictionaries(_KEYS, inner)
    ),
    max_leaves=8,
)


@given(_VALUES)
def test_plain_values_come_back_equal_and_of_their_own_type(carry, value):
    copy = carry(value)
    assert copy == value
    assert type(copy) is type(value)


_DTYPES = st.sampled_from(
    ["?", "u1", ">i4", "i8", "f4", ">f8", "f8", "M8[ns]", "m8[s]", "S3", "U3"]
)


@given(arrays.arrays(_DTYPES, arrays.array_shapes(min_dims=0, min_side=0)), st.randoms())
def test_arrays_come_back_with_their_values_and_order_in_memory(carry, array, random):
    array = array.transpose(random.sample(range(array.ndim), array.ndim))
    copy = carry(array)
    np.testing.assert_array_equal(copy, array)
    assert (copy.shape, copy.dtype.kind) == (array.shape, array.dtype.kind)
    assert copy.flags.writeable
    if array.dtype.kind != "U" and min(array.shape, default=0) > 1:
        assert copy.strides == array.strides


@pytest.mark.parametrize(
    "value",
    [
        *(np.float32(0.1), np.float64("nan"), np.int8(-3), np.uint64(2**64 - 1), np.True_),
        *(np.str_(""), np.str_("é"), np.datetime64("2020-01-01T00:00:00.000000001")),
        *(np.timedelta64(3, "D"), -np.inf, -0.0, float("nan"), {"type": "array"}),
        datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC),
        vbcore.io.Tokenizer(stop_words=["b", "a"], max_words=9),
    ],
    ids=repr,
)
def test_awkward_values_come_back_unchanged(carry, value):
    assert repr(carry(value)) == repr(value)


@pytest.mark.parametrize("kind", ["PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64"])
def test_random_numbers_go_on_where_they_were(carry, kind):
    rng, legacy = (
        wrap(getattr(np.random, kind)(1)) for wrap in (np.random.Generator, np.random.RandomState)
    )
    rng.spawn(2), rng.integers(9, dtype=np.uint32), legacy.normal()
    rng_copy, legacy_copy = carry([rng, legacy])
    assert rng_copy.random() == rng.random()
    assert rng_copy.spawn(1)[0].random() == rng.spawn(1)[0].random()
    assert legacy_copy.normal() == legacy.normal()


def test_one_long_word_does_not_swell_the_file():
    model = fitted("student_t")[0]
    model.note = np.array(["x" * 1000, *map(str, range(1000))])
    assert len(saved(model)) < 12_000


def test_the_file_is_readable_with_json_and_numpy_alone():
    model = fitted("student_t")[0]
    with zipfile.ZipFile(io.BytesIO(saved(model))) as archive:
        document = json.loads(archive.read("vbcore.json"))
        node = document["attributes"]["scale_"]
        scale = np.load(archive.open(node["file"]), allow_pickle=False).transpose(node["axes"])
    assert (document["estimator"], document["version"]) == ("StudentT", 1)
    np.testing.assert_equal(scale, model.scale_)


def test_what_is_not_a_fitted_estimator_is_refused(tmp_path):
    class StudentT(vbcore.StudentT):
        pass

    model, data = fitted("student_t")
    path = tmp_path / "m.vbcore"
    with pytest.raises(NotFittedError, match="nothing to save"):
        vbcore.save(clone(model), path)
    with pytest.raises(TypeError, match=r"save\(model, path\)"):
        vbcore.save(path, model)
    with pytest.raises(TypeError, match="one of vbcore's estimators"):
        vbcore.save(StudentT().fit(**data), path)
    with pytest.raises(TypeError, match="binary file"):
        vbcore.save(model, io.StringIO())
    model.location_ = model.location_[1:]
    with pytest.raises(ValueError, match="cannot be saved: location_ has shape"):
        vbcore.save(model, path)
    assert not list(tmp_path.iterdir())


def test_a_model_that_holds_code_is_refused_and_the_old_file_kept(tmp_path):
    class Poisson(families.Poisson):
        pass

    (path := tmp_path / "m.vbcore").write_text("old")
    with pytest.raises(TypeError, match=r"Mixture\.family cannot be saved.*family of your own"):
        vbcore.save(vbcore.Mixture(family=Poisson()).fit([[1], [2]]), path)
    imaging = vbcore.PoissonImaging(operator=aslinearoperator(np.eye(3))).fit([1.0, 2.0, 3.0])
    with pytest.raises(TypeError, match=r"LinearOperator.*set_params\(operator=None\)"):
        vbcore.save(imaging, path)
    assert path.read_text() == "old"
    copy = loaded(saved(imaging.set_params(operator=None)))
    np.testing.assert_equal(copy.intensity_, imaging.intensity_)


@pytest.mark.parametrize(
    "value",
    [
        pd.Timestamp(1),
        pd.Timedelta(1),
        pd.Timestamp("2020-10-25 01:30Z").tz_convert("Europe/Oslo"),
        pd.Period("2020"),
        np.ma.masked_equal([1, 2], 1),
        np.array([1j]),
        print,
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_that_would_come_back_changed_is_refused(carry, value):
    with pytest.raises(TypeError, match=r"StudentT\.note cannot be saved"):
        carry(value)
