"""The aspect model and the special functions, on generated corpora."""

import numpy as np
import pytest
from scipy import sparse

import vbcore

#: Documents, words, topics and tokens a document.
SIZES = {"small": (50, 200, 5, 40), "large": (2000, 5000, 40, 200)}


@pytest.fixture(scope="module", params=SIZES)
def case(request):
    n_documents, n_words, k, length = SIZES[request.param]
    rng = np.random.default_rng(0)
    topics = rng.dirichlet(np.full(n_words, 0.05), k)
    counts = rng.multinomial(length, rng.dirichlet(np.full(k, 0.1), n_documents) @ topics)
    counts = sparse.csr_array(counts)
    return vbcore.AspectModel(k, n_jobs=1, random_state=0).fit(counts), counts


@pytest.mark.parametrize("method", ["collapsed", "reverse_em", "joint"])
def test_fit(benchmark, case, method):
    model = vbcore.AspectModel(**case[0].get_params() | {"method": method, "tol": 0.01})
    assert benchmark(model.fit, case[1]).converged_


@pytest.mark.parametrize("call", ["transform", "score", "coherence", "typical_documents"])
def test_use(benchmark, case, call):
    model, counts = case
    assert np.isfinite(benchmark(getattr(model, call), counts)).all()


def test_transform_one_row(benchmark, case):
    model, counts = case
    assert benchmark(model.transform, counts[:1]).sum() == pytest.approx(1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_rows", [1, 10_000])
@pytest.mark.parametrize("name", ["digamma", "exp_digamma", "dirichlet_expectation"])
def test_special(benchmark, name, n_rows, dtype):
    x = np.random.default_rng(0).uniform(0.1, 20, (n_rows, 50)).astype(dtype)
    assert np.isfinite(benchmark(getattr(vbcore.special, name), x)).all()
