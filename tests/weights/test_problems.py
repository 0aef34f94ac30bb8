import _thread
import threading
from functools import partial

import numpy as np
import pytest
from scipy import sparse

from tests.weights.oracles import METHODS, gaussians, transcripts
from vbcore import fit_weights, integrate_weights

CALLS = {
    "fit": fit_weights,
    **{m: partial(integrate_weights, method=m, n_particles=128) for m in METHODS},
}
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


@each_call
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([0, 0], "Row 4 of L{} is all zero"),
        ([np.nan, 1], "NaN.* L{} holds nan at row 4, column 0"),
        ([1, np.nan], "NaN.* L{} holds nan at row 4, column 1"),
        ([1, np.inf], "Infinite.* L{} holds inf at row 4, column 1"),
        ([1, -0.1], "Negative.* L{} holds -0.1 at row 4, column 1"),
        ([-2, -1], "Negative.* L{} holds -2.0 at row 4, column 0"),
    ],
)
def test_a_bad_row_is_named_with_its_problem(call, row, message):
    L = np.ones((3, 6, 2))
    L[2, 4] = row
    for counts in (None, np.ones(6)):
        with pytest.raises(ValueError, match=message.format(" of problem 2")):
            call(L, sample_weight=counts)
        for table in (L[2], sparse.csr_array(L[2])):
            with pytest.raises(ValueError, match=message.format("")):
                call(table, sample_weight=counts)


@each_call
@pytest.mark.parametrize(
    ("row", "message"),
    [([-np.inf] * 2, "Row 1 of L is all -inf"), ([0, np.nan], "NaN"), ([np.inf, 0], "Infinite")],
)
def test_a_bad_row_of_logarithms_is_named(call, row, message):
    with pytest.raises(ValueError, match=message):
        call([[-1, -np.inf], row], log=True)


@each_call
def test_an_impossible_word_matters_only_to_a_document_that_uses_it(call):
    L, counts = [[1, 2], [0, 0]], np.array([[1, 0], [2, 0], [1, 1]])
    assert call(L, sample_weight=counts[:2]).converged.all()
    with pytest.raises(ValueError, match="Row 1 of L of problem 2 is all zero"):
        call(L, sample_weight=sparse.csr_array(counts))


@pytest.mark.parametrize("call", [fit_weights, integrate_weights])
def test_an_empty_row_of_a_large_sparse_table_is_named(call):
    L = sparse.vstack([transcripts(1500, 40), sparse.csr_array((1, 200))])
    with pytest.raises(ValueError, match="Row 1500 of L is all zero"):
        call(L)


@pytest.mark.parametrize("call", [fit_weights, integrate_weights])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"L": [1, 2]}, r"Its shape is \(2,\)"),
        ({"L": np.ones((2, 0))}, "at least one component"),
        ({"L": [[1j, 1]]}, "real numbers"),
        ({"L": sparse.eye(2), "log": True}, "needs a dense L"),
        ({"sample_weight": [1, 1]}, r"sample_weight has shape \(2,\), but L has shape \(3, 2\)"),
        ({"sample_weight": sparse.eye(2)}, "sample_weight has shape"),
        ({"L": np.ones((4, 3, 2)), "sample_weight": np.ones((5, 3))}, r"or \(4, 3\)"),
        ({"sample_weight": [1, -1, 1]}, "Negative.* sample_weight"),
        ({"sample_weight": [[1, 1, 1], [1, 1, np.nan]]}, "NaN.* row 1, column 2"),
        ({"sample_weight": [1, 1e300, 1]}, "the limit is"),
        ({"method": "magic"}, "method must be one of"),
        ({"tol": -1}, "tol must be"),
        ({"max_iter": 0}, "max_iter must be"),
    ],
)
def test_a_bad_argument_is_named(call, arguments, message):
    with pytest.raises(ValueError, match=message):
        call(**{"L": np.ones((3, 2))} | arguments)


@pytest.mark.parametrize("alpha", [0, -1, np.nan, np.inf, [1, 0], [1, 1, 1], "best", "auto"])
def test_a_bad_alpha_is_refused(alpha):
    with pytest.raises(ValueError, match="alpha"):
        integrate_weights(np.ones((3, 2)), alpha)


@pytest.mark.parametrize("start", [[1], [0, 0], [-1, 2]])
def test_a_bad_start_is_refused(start):
    with pytest.raises(ValueError, match="start"):
        fit_weights(np.ones((3, 2)), start=start)


@pytest.mark.parametrize(
    ("K", "counts", "message"),
    [(3, [1e15], "limited to"), (20, [[1], [30]], "in problem 1"), (3, [0.5], "whole counts")],
)
def test_exact_refuses_what_it_cannot_do(K, counts, message):
    with pytest.raises(ValueError, match=message):
        integrate_weights(np.ones((1, K)), 1.0, counts, "exact")


def test_a_batch_names_the_first_problem_that_stopped_early():
    L = np.stack([np.ones((50, 2)), gaussians(50, 2), gaussians(50, 2)])
    with pytest.warns(UserWarning, match="on problem 1 and 1 more") as caught:
        fit = fit_weights(L, method="em", max_iter=2)
    assert caught[0].filename == __file__
    assert fit.converged.tolist() == [True, False, False]


@pytest.mark.parametrize("n", [10, 100_000])
def test_ctrl_c_stops_a_search_that_would_never_end(n):
    L = np.tile([1, 1 + 1e-10], (n, 1))
    threading.Timer(0.1, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        fit_weights(L, method="em", tol=0, max_iter=10**15)
