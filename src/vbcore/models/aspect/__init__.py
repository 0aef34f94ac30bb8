"""The aspect model: each document mixes a few distributions over words."""

from vbcore.models.aspect.estimator import AspectModel

__all__ = ["AspectModel"]
