"""Probit regression."""

from vbcore.models._table import CollinearityWarning
from vbcore.models.probit.estimator import Probit, SeparationWarning

__all__ = ["CollinearityWarning", "Probit", "SeparationWarning"]
