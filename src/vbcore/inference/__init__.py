"""The driver that every model shares, and the results that it gives. Knows no model."""
