"""Linear regression with random intercepts and slopes for one grouping factor."""

from vbcore.models._table import CollinearityWarning
from vbcore.models.random_effects.estimator import RandomEffects, UnidentifiedWarning

__all__ = ["CollinearityWarning", "RandomEffects", "UnidentifiedWarning"]
