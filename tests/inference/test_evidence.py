import numpy as np

from vbcore import Evidence


def test_one_evidence_prints_its_value_error_and_kind():
    evidence = Evidence(-6.85361, "estimate", "sampling", std_error=0.0123)
    assert (
        repr(evidence) == "<Evidence -6.8536 +/- 0.012 nats; estimate, method sampling; converged>"
    )


def test_a_batch_prints_one_line_that_counts_the_unconverged():
    batch = Evidence(np.full(900, -2.0), "lower_bound", "direct", converged=np.arange(900) > 2)
    assert repr(batch) == (
        "<Evidence of 900 problems, -1800.0000 nats in all; lower bound, method direct; "
        "3 not converged>"
    )
