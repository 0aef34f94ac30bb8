"""Figures of fits and bounds, drawn with matplotlib, and an export to pyLDAvis.

Neither package is imported until it is needed.
"""

from vbcore.plot._bounds import bounds
from vbcore.plot._curves import convergence, selection
from vbcore.plot._mixture import mixture
from vbcore.plot._topics import to_pyldavis, top_words

__all__ = ["bounds", "convergence", "mixture", "selection", "to_pyldavis", "top_words"]
