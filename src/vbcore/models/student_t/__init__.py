"""The Student-t in one or many dimensions."""

from vbcore.models.student_t.estimator import ScaleCollapseWarning, StudentT

__all__ = ["ScaleCollapseWarning", "StudentT"]
