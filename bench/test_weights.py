import numpy as np
import pytest
from scipy import sparse

import vbcore
from bench.peers.weights import BOUNDS, scale_mixture, two_gaussians
from tests.inference.test_reverse_em import fit_bound, integrate
from tests.weights.oracles import METHODS, transcripts


@pytest.mark.parametrize("method", METHODS)
def test_integrate_one_small_problem(benchmark, method):
    benchmark(vbcore.integrate_weights, two_gaussians(1, 100, 1.0)[0], method=method, n_jobs=1)


@pytest.mark.parametrize("method", METHODS[:-1])
@pytest.mark.parametrize("shape", [(10_000, 50), (1, 200_000)], ids=["many", "long"])
def test_integrate_two_components(benchmark, method, shape):
    benchmark(vbcore.integrate_weights, two_gaussians(*shape, 1.0), method=method, n_jobs=1)


@pytest.mark.parametrize("method", BOUNDS)
def test_integrate_documents(benchmark, method):
    rng = np.random.default_rng(0)
    topics = rng.dirichlet(np.full(3000, 0.1), 20)
    counts = sparse.csr_array(rng.multinomial(200, rng.dirichlet([0.1] * 20, 200) @ topics))
    benchmark(vbcore.integrate_weights, topics.T, 0.1, counts, method, n_jobs=1)


def test_choose_alpha(benchmark):
    benchmark(vbcore.integrate_weights, two_gaussians(1000, 50, 2.0), "auto", n_jobs=1)


@pytest.mark.parametrize("shape", [(100, 5), (20_000, 20), (100_000, 100)], ids=str)
def test_fit_one_problem(benchmark, shape):
    benchmark(vbcore.fit_weights, scale_mixture(*shape), n_jobs=1)


@pytest.mark.parametrize("method", ["em", "pilla_lindsay", "newton"])
def test_fit_many_problems(benchmark, method):
    benchmark(vbcore.fit_weights, two_gaussians(10_000, 50, 2.0), method=method, n_jobs=1)


def test_fit_sparse(benchmark):
    benchmark(vbcore.fit_weights, transcripts(100_000, 4000), n_jobs=1)


def test_reverse_em_on_a_users_bound(benchmark):
    benchmark(vbcore.reverse_em, fit_bound, integrate, np.ones(3))
