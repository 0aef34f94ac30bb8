import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import vbcore
from tests.io.saving.cases import fitted
from vbcore import plot


def curves(ax):
    return {line.get_label(): line.get_xydata().T for line in ax.lines}


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_importing_the_module_imports_neither_matplotlib_nor_scikit_learn():
    code = (
        "import sys, vbcore.plot; sys.exit('matplotlib' in sys.modules or 'sklearn' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_without_matplotlib_the_error_says_what_to_install(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "matplotlib.pyplot", None)
        with pytest.raises(ModuleNotFoundError, match="pip install matplotlib"):
            plot.convergence(fitted("student_t")[0])


@pytest.mark.parametrize(
    ("name", "objective"), [("probit", "log likelihood"), ("mixture_vb", "lower bound")]
)
def test_convergence_draws_the_history_under_its_own_name(name, objective):
    model = fitted(name)[0]
    ax = plot.convergence(model)
    np.testing.assert_equal(
        ax.lines[0].get_xydata().T, [np.arange(model.n_iter_) + 1, model.history_]
    )
    assert ax.get_ylabel() == objective


def test_gaps_share_one_best_value_and_an_unconverged_fit_says_so():
    def run(max_iter):
        return vbcore.em(
            lambda x: (x, -(x**2)), lambda x: x / 2, 1.0, max_iter=max_iter, accelerate=False
        )

    with pytest.warns(UserWarning, match="max_iter"):
        short = run(3)
    ax = plot.convergence({"short": short, "long": run(100)}, gap=True)
    assert legend(ax) == ["short (not converged)", "long"]
    np.testing.assert_allclose(
        curves(ax)["short (not converged)"][1], [1, 1 / 4, 1 / 16], atol=1e-3
    )
    assert ax.get_yscale() == "log"


def test_a_fit_of_one_pass_has_no_gap_to_draw():
    ax = plot.convergence(fitted("student_t_normal")[0], gap=True)
    assert np.isnan(ax.lines[0].get_ydata()).all()


def test_selection_has_a_sorted_curve_for_each_other_setting_and_marks_the_best():
    X = fitted("gaussian_full_em")[1]["X"]
    model = vbcore.GaussianMixture(random_state=0)
    result = vbcore.select(model, X, covariance_type=["full", "diag"], n_components=[3, 1, 2])
    drawn = curves(plot.selection(result))
    bics = [model.set_params(n_components=k).fit(X).bic(X) for k in (1, 2, 3)]
    np.testing.assert_allclose(drawn["covariance_type=full"], [[1, 2, 3], bics])
    np.testing.assert_allclose(drawn["best"], [[2], [bics[1]]])
    ax = plot.selection(result, "covariance_type")
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["full", "diag"]
    with pytest.raises(ValueError, match="parameter must be one of"):
        plot.selection(result, "tol")


def test_selection_marks_collapsed_candidates():
    X = np.random.default_rng(0).normal(0, 1.5, (500, 1)).round()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        result = vbcore.select(vbcore.GaussianMixture(random_state=0), X, n_components=[1, 8])
    assert curves(plot.selection(result))["collapsed"][0].tolist() == [8]


def likelihoods(n):
    rng = np.random.default_rng(0)
    return stats.norm.pdf(rng.normal(1.0 * (rng.random(n) > 0.35))[:, None], [0, 1])


@pytest.mark.parametrize("n", [40, 5000])
def test_each_bound_has_the_area_that_its_label_states(n):
    L, methods = likelihoods(n), ["reverse_em", "pilla_lindsay", "direct", "laplace"]
    drawn = curves(plot.bounds(np.log(L), [1, 2], methods=methods, log=True))
    w, integrand = drawn.pop("integrand")
    assert np.trapezoid(integrand, w) == pytest.approx(1, abs=0.01)
    for method, (label, (_, values)) in zip(methods, drawn.items(), strict=True):
        assert label.startswith(method)
        assert np.trapezoid(values, w) == pytest.approx(
            float(label.split()[1][:-1]) / 100, abs=0.01
        )
        if method in methods[:2]:
            assert (values <= integrand * (1 + 1e-9)).all()


def test_a_pole_at_the_edge_does_not_set_the_scale():
    ax = plot.bounds(likelihoods(5), alpha=0.2)
    assert ax.get_ylim()[1] < curves(ax)["integrand"][1].max()


def test_bounds_need_two_components():
    with pytest.raises(ValueError, match=r"shape \(n, 2\), not \(5, 3\)"):
        plot.bounds(np.ones((5, 3)))


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
def test_ellipses_lie_at_the_95_percent_distance_of_the_chosen_columns(kind):
    X = fitted("gaussian_full_em")[1]["X"]
    model = vbcore.GaussianMixture(2, covariance_type=kind, random_state=0).fit(X)
    ax = plot.mixture(model, X, ["depth", 0])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("depth", "höhe")
    for k in range(2):
        points, ellipse = (line.get_xydata() for line in ax.lines[2 * k : 2 * k + 2])
        assert sorted(points[:, 0]) == sorted(X["depth"][model.predict(X) == k])
        whole = model.covariances_ if kind == "tied" else model.covariances_[k]
        covariance = (whole if whole.ndim == 2 else whole * np.eye(3))[np.ix_([2, 0], [2, 0])]
        gaps = ellipse - model.means_[k, [2, 0]]
        distances = (gaps @ np.linalg.inv(covariance) * gaps).sum(axis=1)
        np.testing.assert_allclose(distances, stats.chi2(2).ppf(0.95))


def test_one_column_shows_its_marginal_density_over_a_histogram_of_area_one():
    model, data = fitted("gaussian_full_em")
    ax = plot.mixture(model, data["X"], "width")
    x, density = curves(ax)["fit"]
    sds = np.sqrt(model.covariances_[:, 1, 1])
    expected = stats.norm.pdf(x[:, None], model.means_[:, 1], sds) @ model.weights_
    np.testing.assert_allclose(density, expected)
    top = ax.patches[-1].get_data()
    assert top.values @ np.diff(top.edges) == pytest.approx(1)
    assert legend(ax) == ["component 1 (50%)", "component 2 (50%)", "fit"]


def test_columns_of_every_family_are_drawn():
    model, data = fitted("mixture_em")
    X = data["X"]
    axes = {column: plot.mixture(model, X, column) for column in X}
    counts, mass = curves(axes["visits"])["fit"]
    expected = stats.poisson.pmf(counts[:, None], model.means_[:, 1]) @ model.weights_
    np.testing.assert_allclose(mass, expected)
    np.testing.assert_allclose(axes["owner"].patches[-1].get_data().values[1], X["owner"].mean())
    assert [tick.get_text() for tick in axes["town"].get_xticklabels()] == sorted(set(X["town"]))
    assert not axes["red"].lines
    assert len(plot.mixture(model, X, ["age", "town"]).lines) == 2


def test_sparse_missing_and_constant_values_are_drawn():
    X = np.column_stack([np.arange(30.0) % 7, np.zeros(30)])
    counts = sparse.csr_array(X)
    model = vbcore.Mixture(family="poisson").fit(counts)
    assert plot.mixture(model, counts, 1).patches[0].get_data().values.tolist() == [1]
    X[:5, 0] = np.nan
    assert len(plot.mixture(model, X).lines[0].get_xdata()) == 25
    with pytest.raises(ValueError, match="No row of X has a value for column 0"):
        plot.mixture(model, X[:5], 0)


def test_components_that_vb_emptied_are_left_out():
    X = fitted("gaussian_full_em")[1]["X"]
    model = vbcore.GaussianMixture(6, method="vb", random_state=0).fit(X)
    assert len(legend(plot.mixture(model, X))) == model.n_occupied_ < 6


def test_names_with_dollar_signs_stay_text():
    name = r"$\nonsense^$"
    X = pd.DataFrame({name: [name, "b"] * 5})
    model = vbcore.Mixture(family="categorical").fit(X)
    assert plot.mixture(model, X).get_xlabel() == name
    assert legend(plot.convergence({name: model})) == [name]


def test_wrong_arguments_are_named():
    model, data = fitted("gaussian_full_em")
    with pytest.raises(ValueError, match="no column 'height'"):
        plot.mixture(model, data["X"], "height")
    with pytest.raises(ValueError, match="one or two columns"):
        plot.mixture(model, data["X"], [0, 1, 2])
    with pytest.raises(TypeError, match="not a StudentT"):
        plot.mixture(fitted("student_t")[0], data["X"])
    with pytest.raises(TypeError, match="has no history"):
        plot.convergence(vbcore.GaussianMixture())
    with pytest.raises(TypeError, match=r"vbcore\.select"):
        plot.selection(model)
    with pytest.raises(TypeError, match="has no topics"):
        plot.top_words(model)
