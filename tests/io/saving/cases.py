"""A small fitted model of every kind, and everything that each can be asked."""

import datetime
import io
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

import vbcore
from vbcore import families


def _points():
    rng = np.random.default_rng(0)
    return rng.normal(size=(80, 3)) @ rng.normal(size=(3, 3)) + 6 * (np.arange(80) % 2)[:, None]


def _frame():
    return pd.DataFrame(_points(), columns=["höhe", "width", "depth"])


def _survey():
    rng, kind = np.random.default_rng(1), np.arange(90) % 2
    return pd.DataFrame(
        {
            "age": rng.normal(30 + 30 * kind, 4),
            "visits": rng.poisson(1 + 6 * kind),
            "owner": rng.binomial(1, 0.2 + 0.6 * kind),
            "hits": rng.binomial(5, 0.3 + 0.4 * kind),
            "wait": rng.exponential(1 + 4 * kind),
            "town": np.array(["Łódź", "Oslo", "Rome"])[rng.integers(2, size=90) + kind],
            "red": rng.poisson(2 + 5 * kind),
            "blue": rng.poisson(7 - 5 * kind),
        }
    )


_SURVEY_FAMILIES = {
    "age": "gaussian",
    "visits": families.Poisson(),
    "owner": "bernoulli",
    "hits": families.Binomial(5),
    "wait": "exponential",
    "town": "categorical",
    range(6, 8): "multinomial",
}


def _factors():
    rng = np.random.default_rng(2)
    X = rng.normal(size=(200, 2)) @ rng.normal(size=(2, 6)) + rng.normal(size=(200, 6))
    return pd.DataFrame(X, columns=list("abcdef"))


def _answers(labels):
    noise = np.random.default_rng(3).normal(size=80)
    return np.array(labels, dtype=object)[(_points()[:, 0] - 3 + 4 * noise > 0).astype(int)]


def _grouped(labels):
    rng, codes = np.random.default_rng(4), np.arange(80) % len(labels)
    X, Z = _frame(), pd.DataFrame({"one": 1.0, "time": rng.normal(size=80)})
    effects = 2 * rng.normal(size=(len(labels), 2))[codes]
    y = X["width"] + (Z * effects).sum(axis=1) + rng.normal(size=80)
    return {"X": X, "y": y, "groups": labels[codes], "Z": Z}


def _photons():
    return np.random.default_rng(5).poisson(20 + 15 * np.sin(np.arange(12))).astype(float)


def _blur():
    return sparse.diags_array([0.2, 0.6, 0.2], offsets=[-1, 0, 1], shape=(12, 12))


def _pairs():
    return np.fromiter(((s, datetime.date(2020, m, 1)) for s in "ab" for m in (1, 2, 3, 4)), object)


def corpus():
    """Sixty documents on three subjects of unlike size."""
    subjects = ["river bank water fish boat", "money bank loan rate café", "vote law court पानी"]
    rng = np.random.default_rng(6)
    lines = (" ".join(rng.choice(subjects[k].split(), 12)) for k in [0, 0, 0, 1, 1, 2] * 10)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "lines.txt").write_text("\n".join(lines), encoding="utf-8")
        return vbcore.read_corpus(path, tokenizer=vbcore.io.Tokenizer(stop_words=["boat"]))


#: For each name: an estimator, and the arguments of its ``fit``.
CASES = {
    "aspect_text": lambda: (
        vbcore.AspectModel(3, seed_words=[["money", "loan"]], random_state=0),
        {"X": corpus()},
    ),
    "aspect_counts": lambda: (
        vbcore.AspectModel(3, method="reverse_em", fixed_topics=np.ones((1, 12)), random_state=0),
        {"X": corpus().counts.toarray()},
    ),
    "gaussian_full_em": lambda: (vbcore.GaussianMixture(2, random_state=0), {"X": _frame()}),
    "gaussian_tied_vb": lambda: (
        vbcore.GaussianMixture(
            2, covariance_type="tied", method="vb", random_state=np.random.default_rng(0)
        ),
        {"X": _points()},
    ),
    "gaussian_diag_vb": lambda: (
        vbcore.GaussianMixture(
            2, covariance_type="diag", method="vb", random_state=np.random.RandomState(0)
        ),
        {"X": _points()},
    ),
    "gaussian_spherical_em": lambda: (
        vbcore.GaussianMixture(
            2, covariance_type="spherical", means_init=[[0, 0, 0], [6, 6, 6]], random_state=0
        ),
        {"X": _points()},
    ),
    "mixture_em": lambda: (
        vbcore.Mixture(2, family=_SURVEY_FAMILIES, random_state=0),
        {"X": _survey()},
    ),
    "mixture_vb": lambda: (
        vbcore.Mixture(2, family=_SURVEY_FAMILIES, method="vb", random_state=0),
        {"X": _survey()},
    ),
    "mixture_one_group": lambda: (
        vbcore.Mixture(
            2, family="poisson", method="vb", prior=families.Gamma(2.0, 0.5), random_state=0
        ),
        {"X": _survey()[["visits", "red"]].to_numpy()},
    ),
    "student_t": lambda: (vbcore.StudentT(df=4), {"X": _frame()}),
    "student_t_normal": lambda: (vbcore.StudentT(df=np.inf), {"X": _points()}),
    "factor_analysis": lambda: (
        vbcore.FactorAnalysis(2, rotation="varimax", random_state=0),
        {"X": _factors()},
    ),
    "probit": lambda: (vbcore.Probit(), {"X": _frame(), "y": _answers(["no", "yes"])}),
    "probit_prior": lambda: (
        vbcore.Probit(prior_scale=2.0, fit_intercept=False),
        {"X": _points(), "y": _answers([0, 1]).astype(int)},
    ),
    "random_effects_dates": lambda: (
        vbcore.RandomEffects(reml=True),
        {**_grouped(np.arange("2020-01", "2020-09", dtype="datetime64[M]")), "Z": None},
    ),
    "random_effects_slopes": lambda: (vbcore.RandomEffects(), _grouped(_pairs())),
    "imaging_psf": lambda: (
        vbcore.PoissonImaging(np.array([0.2, 0.6, 0.2]), background=1.0),
        {"counts": _photons()},
    ),
    "imaging_sparse": lambda: (vbcore.PoissonImaging(operator=_blur()), {"counts": _photons()}),
}


def fitted(name):
    model, data = CASES[name]()
    return model.fit(**data), data


def _mixture_answers(model, X):
    return {
        "predict_proba": model.predict_proba(X),
        "score_samples": model.score_samples(X),
        "bic": model.bic(X),
    }


def _regression_answers(model):
    summary = model.summary()
    return {"names": summary.names, "intervals": summary.intervals}


def _aspect_answers(model, X):
    found = {"topic_shares": model.transform(X), "completion": model.score(X)}
    if model.tokenizer_ is not None:
        found["stop_words"] = model.tokenizer_.stop_list()
    return {**found, "top_words": model.top_words(3), "components": model.components_}


_ANSWERS = {
    "AspectModel": _aspect_answers,
    "GaussianMixture": _mixture_answers,
    "Mixture": lambda model, X: {**_mixture_answers(model, X), "means": model.means_},
    "StudentT": lambda model, X: {
        "score_samples": model.score_samples(X),
        "outlier_scores": model.outlier_scores(X),
    },
    "FactorAnalysis": lambda model, X: {
        "transform": model.transform(X),
        "score_samples": model.score_samples(X),
        "chi_square_test": list(model.chi_square_test()),
    },
    "Probit": lambda model, X, y: {
        "predict": model.predict(X),
        "predict_proba": model.predict_proba(X),
        "bic": model.bic(X, y),
        **_regression_answers(model),
    },
    "RandomEffects": lambda model, X, y, groups, Z: {
        "predict": model.predict(X, groups, Z),
        "bic": model.bic(X, y, groups, Z),
        **_regression_answers(model),
    },
    "PoissonImaging": lambda model, counts: {
        "intensity": model.intensity_,
        "evidence": model.evidence(counts, method="laplace").log_evidence,
    },
}


def answers(model, data):
    """What a fitted model says about the data, as arrays."""
    found = _ANSWERS[type(model).__name__](model, **data)
    found |= {"history": model.history_, "converged": model.converged_}
    return {name: np.asarray(value) for name, value in found.items()}


def saved(model):
    vbcore.save(model, buffer := io.BytesIO())
    return buffer.getvalue()


def loaded(content):
    return vbcore.load(io.BytesIO(content))
