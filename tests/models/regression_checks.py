"""What the tests of Probit, StudentT and RandomEffects share."""

import warnings

import numpy as np
from scipy import special
from sklearn.utils.estimator_checks import check_estimator


def grid_integral(log_joint, *axes):
    """The log integral of exp(log_joint) by the trapezoid rule on evenly spaced axes."""
    values = log_joint(*np.meshgrid(*axes, indexing="ij"))
    return special.logsumexp(values) + sum(np.log(axis[1] - axis[0]) for axis in axes)


def failed_estimator_checks(estimator):
    with warnings.catch_warnings(action="ignore"):
        results = check_estimator(estimator, on_fail=None)
    assert len(results) > 30
    return {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}


def assert_brackets(truth, found, largest_gaps):
    """Each method's value lies below the truth, by no more than its stated gap."""
    for method, gap in largest_gaps.items():
        assert (found[method].kind, found[method].method) == ("lower_bound", method)
        assert 0 < truth - found[method].log_evidence < gap, method
    sampled = found["sampling"]
    assert abs(sampled.log_evidence - truth) < 4 * sampled.std_error < 0.1
