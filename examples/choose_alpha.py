"""Choose a hyperparameter by evidence: the prior from which 300 samples drew their weights."""

import numpy as np
from scipy import stats

import vbcore

rng = np.random.default_rng(0)
centres, true_alpha = np.array([-2.0, 0.0, 2.0]), np.array([0.5, 1.0, 3.0])
sources = [rng.choice(3, 60, p=w) for w in rng.dirichlet(true_alpha, 300)]
x = rng.normal(centres[sources])
L = stats.norm.pdf(x[:, :, None], centres)  # (samples, observations, components)

chosen = vbcore.integrate_weights(L, alpha="auto")
uniform = vbcore.integrate_weights(L, alpha=1.0)
print("true alpha  ", true_alpha)
print("chosen alpha", chosen.alpha.round(2))
print(f"it beats a uniform prior by {(chosen.log_evidence - uniform.log_evidence).sum():.0f} nats")
