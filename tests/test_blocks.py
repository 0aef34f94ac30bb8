import multiprocessing
import subprocess
import sys
import time

import numpy as np
import pytest
import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the limits are set)
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

from vbcore import _blocks


def rows_of(blocks):
    return [row for block in blocks for row in range(block.start, block.stop)]


@given(st.lists(st.integers(0, 50), max_size=60), st.floats(0, 1e7))
def test_blocks_cover_each_row_once(lengths, cost):
    rows = list(range(len(lengths)))
    assert rows_of(_blocks.row_blocks(len(lengths), cost)) == rows
    assert rows_of(_blocks.sparse_row_blocks(np.cumsum([0, *lengths]), cost)) == rows


@pytest.mark.parametrize("n_jobs", [1, 2, 7])
def test_sums_are_taken_in_block_order(n_jobs):
    terms = (10.0 ** np.random.default_rng(0).uniform(-10, 10, 50)).tolist()

    def work(term):
        time.sleep(hash(term) % 3 * 1e-4)
        return term, np.array([term])

    number, array = _blocks.sum_blocks(work, terms, n_jobs)
    assert number == array[0] == np.cumsum(terms)[-1]


def test_the_first_failing_block_is_the_one_reported():
    def work(index):
        time.sleep(0.02 * (index == 3))
        if index >= 3:
            raise ValueError(f"block {index}")

    with pytest.raises(ValueError, match="block 3"):
        _blocks.map_blocks(work, range(100), 4)


def nested_total():
    return _blocks.sum_blocks(lambda n: _blocks.sum_blocks(int, range(n), 3), range(1, 9), 3)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_the_pool_serves_nested_calls_and_forked_children():
    assert nested_total() == 84
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(nested_total).get(timeout=30) == 84


@pytest.mark.parametrize("n_jobs", [0, 1.5, "2"])
def test_a_bad_n_jobs_is_refused(n_jobs):
    with pytest.raises(ValueError, match="n_jobs"):
        _blocks.thread_count(n_jobs)


def test_serial_blas_nests_and_restores():
    def threads():
        return {info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"}

    with threadpool_limits(2, user_api="blas"):
        before = threads()
        with _blocks.serial_blas():
            with _blocks.serial_blas():
                pass
            assert threads() <= {1}
        assert threads() == before


def test_a_thread_that_outlives_the_main_one_finishes_its_work():
    script = """if True:
        import threading, time
        from vbcore._blocks import sum_blocks
        def late():
            threading.main_thread().join()
            time.sleep(0.05)
            print(sum_blocks(int, range(10), 2))
        threading.Thread(target=late).start()
    """
    assert subprocess.check_output([sys.executable, "-c", script], timeout=60).strip() == b"45"
