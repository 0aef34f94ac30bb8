import subprocess
import sys

import numpy as np
import pytest
from scipy import integrate, optimize, sparse, special, stats
from sklearn.exceptions import ConvergenceWarning

from tests.weights import oracles
from tests.weights.oracles import BOUNDS, METHODS, gaussians
from vbcore import integrate_weights

WORKED = {
    "reverse_em": (-7.189315, "lower_bound"),
    "pilla_lindsay": (-7.035838, "lower_bound"),
    "direct": (-6.853640, "lower_bound"),
    "exact": (-6.847660, "exact"),
    "laplace": (-6.950065, "approximation"),
}
QUICK = {"n_particles": 256, "random_state": 0}


@pytest.mark.parametrize("method", WORKED)
def test_the_worked_value(isa, method):
    result = integrate_weights([[0.9, 0.2], [0.1, 0.8]], [1, 1], [7, 3], method)
    assert result.log_evidence == pytest.approx(WORKED[method][0], abs=1.5e-6)
    assert (result.kind, result.method, result.std_error) == (WORKED[method][1], method, None)
    assert result.converged is True


@pytest.mark.parametrize("K", [2, 3, 5])
def test_the_urn_matches_enumeration(isa, K):
    rng = np.random.default_rng(K)
    L, alpha = rng.random((5, K)) * (np.eye(5, K) == 0), rng.uniform(0.05, 3, K)
    truth, mean = oracles.enumerated(L, alpha)
    result = integrate_weights(L, alpha, method="exact")
    assert result.log_evidence == pytest.approx(truth, abs=1e-12)
    np.testing.assert_allclose(result.posterior.mean, mean)


@pytest.mark.parametrize("alpha", [1e-6, 0.01, 1, 100, [0.01, 50]])
@pytest.mark.parametrize("separation", [0, 0.3, 3, 30])
def test_quadrature_matches_the_urn(isa, alpha, separation):
    L = gaussians(80, 2, separation)
    urn, line = (integrate_weights(L, alpha, np.full(80, n), "exact") for n in (1, 1 + 1e-14))
    assert line.n_iter > urn.n_iter
    assert line.log_evidence == pytest.approx(urn.log_evidence, abs=1e-9)
    np.testing.assert_allclose(line.posterior.concentration, urn.posterior.concentration, rtol=1e-5)


@pytest.mark.parametrize("counts", [[0.001, 0.0], [0.5, 2.5], [1e6, 0], [3e5, 7e5]])
def test_quadrature_matches_the_beta_function(counts):
    result = integrate_weights(np.eye(2), 0.01, counts, "exact")
    a = np.add(counts, 0.01)
    truth = special.betaln(*a) - special.betaln(0.01, 0.01)
    assert result.log_evidence == pytest.approx(truth, abs=1e-8)
    np.testing.assert_allclose(result.posterior.concentration, a, rtol=1e-6)


def test_the_urn_survives_sorted_rows():
    L, counts = np.eye(3) + 1e-3, [250, 250, 250]
    exact, direct = (integrate_weights(L, 1, counts, m).log_evidence for m in ("exact", "direct"))
    assert 0 < exact - direct < 1e-3


@pytest.mark.parametrize("alpha", [0.01, 1.0])
def test_laplace_matches_a_numerical_hessian(isa, alpha):
    L, K = gaussians(30, 4), 4

    def loss(x):
        w = special.softmax(np.append(x, 0))
        return -np.log(L @ w).sum() - alpha * np.log(w).sum()

    def slope(x):
        w = special.softmax(np.append(x, 0))
        return ((len(L) + K * alpha) * w - w * (1 / (L @ w) @ L) - alpha)[:-1]

    mode = optimize.minimize(loss, np.zeros(K - 1), jac=slope, options={"gtol": 1e-10}).x
    volume = np.linalg.slogdet(optimize.approx_fprime(mode, slope, 1e-6) / (2 * np.pi))[1]
    truth = -loss(mode) - oracles.log_beta(np.full(K, alpha)) - volume / 2
    result = integrate_weights(L, alpha, method="laplace")
    assert result.log_evidence == pytest.approx(truth, abs=1e-4)


@pytest.mark.parametrize(("K", "alpha", "count"), [(2, 1.0, 1e4 + 0.5), (4, 0.1, 1), (3, 0.01, 2)])
def test_sampling_errs_by_about_its_standard_error(K, alpha, count):
    L, counts = gaussians(20, K), np.full(20, count)
    truth = integrate_weights(L, alpha, counts, "exact")
    runs = integrate_weights(
        L, alpha, np.tile(counts, (16, 1)), "sampling", n_particles=1024, random_state=0
    )
    assert runs.kind == "estimate"
    assert runs.std_error.max() < 0.25
    scores = (runs.log_evidence - truth.log_evidence) / runs.std_error
    assert 0.5 < np.sqrt(np.mean(scores**2)) < 1.7
    np.testing.assert_allclose(runs.posterior.mean.mean(axis=0), truth.posterior.mean, atol=0.02)


@pytest.mark.parametrize("method", METHODS)
def test_one_component_has_nothing_to_integrate(method):
    result = integrate_weights([[0.5], [0.1]], 0.3, [2, 1], method)
    assert result.log_evidence == pytest.approx(np.log(0.025), abs=1e-12)
    np.testing.assert_array_equal([result.posterior.mean, *result.posterior.interval()], 1)


@pytest.mark.parametrize("method", [*BOUNDS, "exact", "sampling"])
def test_no_data_leaves_the_prior(method):
    for L, counts in ((np.empty((0, 3)), None), (np.zeros((2, 3)), [0, 0])):
        result = integrate_weights(L, [1, 2, 3], counts, method, random_state=0)
        assert result.log_evidence == pytest.approx(0, abs=1e-12)
        np.testing.assert_allclose(result.posterior.concentration, [1, 2, 3], rtol=0.1)


@pytest.mark.parametrize("method", METHODS)
def test_every_form_of_one_problem_gives_one_answer(method):
    L, counts = gaussians(9, 3) * (np.eye(9, 3) == 0), np.array([2, 0, 1, 3, 1, 1, 0, 2, 1])
    scales = np.logspace(-200, 200, 9)

    def value(L, counts=counts, **options):
        return integrate_weights(L, 1.5, counts, method, **options, **QUICK).log_evidence

    with np.errstate(divide="ignore"):
        logs = np.log(L)
    forms = [
        value(np.repeat(L, counts, axis=0), None),
        value(sparse.coo_matrix(L)),
        value(np.asfortranarray(L), counts.tolist()),
        value(logs - 5000, log=True) + 5000 * counts.sum(),
        value(L * scales[:, None]) - counts @ np.log(scales),
        value(L[None])[0],
        value(L, sparse.csr_array(counts[None]))[0],
    ]
    np.testing.assert_allclose(forms, value(L), atol=1e-5)


@pytest.mark.parametrize("method", METHODS[:-1])
def test_a_batch_equals_its_problems_taken_singly(isa, method):
    rng = np.random.default_rng(0)
    L, counts = rng.random((11, 13, 3)), rng.poisson(0.7, (11, 13))
    counts[4] = 0
    for tables, weights in ((L, counts), (L[0], counts), (L[0], sparse.csc_array(counts))):
        batch = integrate_weights(tables, 0.5, weights, method)
        for b, table in enumerate(np.broadcast_to(tables, L.shape)):
            alone = integrate_weights(table, 0.5, counts[b], method)
            assert batch.log_evidence[b] == alone.log_evidence
            np.testing.assert_array_equal(batch.posterior.mean[b], alone.posterior.mean)


@pytest.mark.parametrize("method", METHODS)
def test_threads_change_no_bit(method):
    L = np.random.default_rng(0).random((40 if method == "sampling" else 4000, 10, 2))
    one, three = (integrate_weights(L, method=method, n_jobs=n, **QUICK) for n in (1, 3))
    np.testing.assert_array_equal(one.log_evidence, three.log_evidence)


@pytest.mark.parametrize("method", METHODS)
def test_an_empty_batch_gives_empty_results(method):
    result = integrate_weights(np.ones((0, 5, 3)), method=method)
    assert (result.log_evidence.shape, result.posterior.mean.shape) == ((0,), (0, 3))


def test_the_credible_interval_of_direct_holds_its_share_of_the_true_posterior():
    L = gaussians(100, 2)
    result = integrate_weights(L)
    low, high = result.posterior.interval(0.9)
    mass = integrate.quad(
        lambda w: np.exp(np.log(L @ [w, 1 - w]).sum() - result.log_evidence), low[0], high[0]
    )[0]
    assert mass == pytest.approx(0.9, abs=0.02)
    assert result.posterior.std[0] == pytest.approx(stats.beta.std(*result.posterior.concentration))


@pytest.mark.parametrize("method", ["reverse_em", "direct", "exact"])
def test_auto_alpha_maximises_the_evidence_of_a_batch(method):
    rng = np.random.default_rng(0)
    L, truth = np.array([[0.9, 0.05], [0.1, 0.95]]), np.array([0.7, 2.0])
    counts = rng.multinomial(50, rng.dirichlet(truth, 3000) @ L.T)
    chosen = integrate_weights(L, "auto", counts, method)
    assert chosen.converged.all()
    for factor in ([1.1, 1], [1, 1.1], [0.9, 0.9], [1.1, 1.1]):
        other = integrate_weights(L, chosen.alpha * factor, counts, method)
        assert other.log_evidence.sum() < chosen.log_evidence.sum()
    np.testing.assert_allclose(chosen.alpha, truth, rtol=0.4 if method == "reverse_em" else 0.15)


def test_the_weights_functions_load_no_scikit_learn():
    code = (
        "import sys, vbcore; vbcore.integrate_weights([[1, 2]]); vbcore.fit_weights([[1, 2]]);"
        "sys.exit('sklearn' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_sampling_says_so_when_every_particle_misses_the_mode():
    with pytest.warns(ConvergenceWarning, match="direct"):
        result = integrate_weights(np.eye(2) + 1e-3, 1e-8, [20, 20], "sampling", random_state=0)
    assert not result.converged
