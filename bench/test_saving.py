"""Saving and loading, and each figure."""

import numpy as np
import pytest
from scipy import sparse

import vbcore
from vbcore import plot


def _topics(n_topics, n_words):
    rng = np.random.default_rng(0)
    counts = sparse.random_array((200, n_words), density=0.01, random_state=rng).ceil()
    model = vbcore.AspectModel(n_topics, tol=1.0, random_state=0).fit(counts)
    model.vocabulary_ = np.array([f"word{i}" for i in range(n_words)], dtype=object)
    return model


def _points(n_rows):
    return np.random.default_rng(0).normal(size=(n_rows, 2)) + 5 * (np.arange(n_rows) % 2)[:, None]


def _groups(n_groups):
    labels = np.array([f"group{i}" for i in range(n_groups)]).repeat(2)
    return vbcore.RandomEffects().fit(None, _points(n_groups).ravel(), labels)


MODELS = {
    "mixture": lambda: vbcore.GaussianMixture(2, random_state=0).fit(_points(200)),
    "topics-10x1000": lambda: _topics(10, 1000),
    "topics-50x50000": lambda: _topics(50, 50_000),
    "groups-100000": lambda: _groups(100_000),
}


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    return MODELS[request.param]()


def test_save(benchmark, model, tmp_path):
    benchmark(vbcore.save, model, tmp_path / "model.vbcore")
    assert (tmp_path / "model.vbcore").exists()


def test_load(benchmark, model, tmp_path):
    vbcore.save(model, tmp_path / "model.vbcore")
    assert benchmark(vbcore.load, tmp_path / "model.vbcore").n_iter_ == model.n_iter_


def _mixture(n_rows):
    return vbcore.GaussianMixture(2, random_state=0).fit(_points(200)), _points(n_rows)


FIGURES = {
    "convergence": lambda: (plot.convergence, _mixture(2)[0]),
    "selection": lambda: (plot.selection, vbcore.select(*_mixture(200), n_components=[1, 2, 3])),
    "top_words": lambda: (plot.top_words, _topics(10, 1000)),
    "mixture-200": lambda: (plot.mixture, *_mixture(200)),
    "mixture-500000": lambda: (plot.mixture, *_mixture(500_000)),
    "bounds-100": lambda: (plot.bounds, np.exp(-((_points(100) - [0, 1]) ** 2) / 50)),
    "bounds-20000": lambda: (plot.bounds, np.exp(-((_points(20_000) - [0, 1]) ** 2) / 50)),
}


@pytest.mark.parametrize("name", FIGURES)
def test_plot(benchmark, name):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    draw, *arguments = FIGURES[name]()

    def drawn():
        figure = draw(*arguments).figure
        figure.canvas.draw()
        pyplot.close(figure)
        return figure

    assert benchmark(drawn).axes
