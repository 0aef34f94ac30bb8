"""Fit a dose-response curve by probit regression, and let the evidence choose its predictors."""

import numpy as np

import vbcore

rng = np.random.default_rng(0)
log_dose, weight, cage = rng.standard_normal((3, 200))
responded = 0.2 + 1.2 * log_dose - 0.5 * weight > rng.standard_normal(200)
X = np.column_stack([log_dose, weight, cage])

print(vbcore.Probit().fit(X, responded).summary())

print("\nLower bound on the log evidence; x2 has no effect")
for n_columns, name in enumerate(["x0", "x0, x1", "x0, x1, x2"], start=1):
    print(f"  {name:11} {vbcore.Probit().evidence(X[:, :n_columns], responded).log_evidence:.2f}")
