"""Sparse matrices of every format, sound and damaged."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from vbcore._validation import checked_csr

DENSE = np.random.default_rng(0).poisson(0.7, (6, 4)).astype(float)


def in_format(form):
    matrix = sparse.csr_array(DENSE)
    return matrix.tobsr((2, 2)) if form == "bsr" else matrix.asformat(form)


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"])
def test_every_format_keeps_its_values(form):
    assert_array_equal(checked_csr(in_format(form), "X").toarray(), DENSE)


@pytest.mark.parametrize(
    ("form", "part", "damage"),
    [
        ("csr", "indices", list),
        ("csc", "data", lambda data: np.empty((len(data), 0))),
        ("coo", "data", lambda data: data[:2]),
        ("bsr", "data", lambda data: np.ones((len(data), 2, 3))),
        ("bsr", "data", lambda data: np.ones((len(data), 2, 0))),
        ("dia", "offsets", lambda offsets: offsets[:2]),
        ("dia", "data", lambda data: data[:2]),
        ("lil", "rows", lambda rows: np.tile(rows, 1000)),
        ("lil", "data", lambda data: data * 1000),
        ("lil", "data", lambda data: data * 0),
    ],
)
def test_parts_that_disagree_are_refused_before_scipy_reads_them(form, part, damage):
    matrix = in_format(form)
    setattr(matrix, part, damage(getattr(matrix, part)))
    with pytest.raises(ValueError, match="X is a malformed sparse matrix"):
        checked_csr(matrix, "X")


@pytest.mark.parametrize(("dtype", "total"), [(np.uint8, 300), (np.int8, 300), (bool, True)])
def test_duplicates_add_up_without_wrapping_round(dtype, total):
    ones, zeros = np.ones(300, dtype), np.zeros(300, int)
    for matrix in (
        sparse.coo_array((ones, (zeros, zeros))),
        sparse.csr_array((ones, zeros, [0, 300])),
    ):
        assert checked_csr(matrix, "X")[0, 0] == total
        assert (matrix.dtype, matrix.nnz) == (dtype, 300)
