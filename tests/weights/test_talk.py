"""The talk's two-word experiments, against estimates found by an independent grid search."""

import numpy as np
import pytest
from scipy import special

from vbcore import fit_weights, integrate_weights

HITS = np.arange(51)
DOCUMENTS = np.column_stack([HITS, 50 - HITS])
P1 = np.linspace(0, 0.5, 201)
#: The mean estimate of p1 = 1/4 from 500 sets of 30 documents, and from 3,000 documents.
CASE_1 = {"exact": (0.253, 0.250), "reverse_em": (0.151, 0.146), "pilla_lindsay": (0.240, 0.236)}


def table(points, method):
    """The log likelihood of every possible document, at each (p1, p2)."""
    L = np.repeat(np.stack([points, 1 - points], axis=1), len(HITS), axis=0)
    counts = np.tile(DOCUMENTS, (len(points), 1))
    if method == "joint":
        return fit_weights(L, counts, tol=1e-9).log_likelihood.reshape(len(points), -1)
    return integrate_weights(L, 1.0, counts, method).log_evidence.reshape(len(points), -1)


def case_1(method):
    return table(np.column_stack([P1, np.full(len(P1), 0.5)]), method)


def data_sets(n_sets, n_documents, p1):
    """How many documents of each set have each number of hits."""
    rng = np.random.default_rng(0)
    w = rng.random((n_sets, n_documents))
    return (rng.binomial(50, w * p1 + (1 - w) / 2)[:, :, None] == HITS).sum(axis=1)


@pytest.mark.parametrize("method", [*CASE_1, "direct"])
def test_the_estimates_of_case_1(method):
    curves, (few, many) = case_1(method), CASE_1.get(method, CASE_1["exact"])
    estimates = P1[(data_sets(500, 30, 0.25) @ curves.T).argmax(axis=1)]
    # Both means are of 500 sets.
    assert estimates.mean() == pytest.approx(few, abs=3 * estimates.std() * np.sqrt(2 / 500))
    estimates = P1[(data_sets(40, 3000, 0.25) @ curves.T).argmax(axis=1)]
    assert estimates.mean() == pytest.approx(many, abs=2 * estimates.std())


def test_the_joint_curve_of_case_1_is_flat_below_the_smallest_frequency():
    curves = case_1("joint")
    best = np.clip(HITS / 50, P1[:, None], 0.5)
    closed_form = special.xlogy(HITS, best) + special.xlogy(50 - HITS, 1 - best)
    np.testing.assert_allclose(curves, closed_form, atol=1e-8)
    for kinds in data_sets(5, 3000, 0.25):
        falls = np.diff(curves @ kinds) < -1e-5
        smallest = np.flatnonzero(kinds)[0] / 50
        np.testing.assert_array_equal(falls, smallest + 1e-9 < P1[1:])
        assert smallest < 0.15


@pytest.mark.parametrize(
    ("method", "distance", "error"),
    [
        ("exact", 0.053, 0.015),
        ("direct", 0.053, 0.015),
        ("reverse_em", 0.595, 0.01),
        ("pilla_lindsay", 0.0, 0.003),
    ],
)
def test_how_far_case_2_pulls_equal_aspects_apart(method, distance, error):
    points = np.linspace(0.2, 0.8, 61)[np.column_stack(np.triu_indices(61))]
    best = points[(data_sets(300, 20, 0.5) @ table(points, method).T).argmax(axis=1)]
    assert np.diff(best).mean() == pytest.approx(distance, abs=error)
