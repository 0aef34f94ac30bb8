"""Remove nuisance parameters: estimate a component when every sample has its own weights.

Maximising 1,000 sets of weights along with the component gives a biased answer, however many
samples there are. Integrating them out does not.
"""

import numpy as np
from scipy import optimize, stats

import vbcore

rng = np.random.default_rng(0)
TRUE_SHIFT = 1.0
is_shifted = rng.random((1000, 10)) < rng.random((1000, 1))
x = rng.normal(TRUE_SHIFT * is_shifted)


def likelihoods(shift):
    return stats.norm.pdf(x[:, :, None], [0.0, shift])


def best_shift(objective):
    return optimize.minimize_scalar(lambda shift: -objective(shift).sum(), bounds=(0.2, 3)).x


joint = best_shift(lambda shift: vbcore.fit_weights(likelihoods(shift)).log_likelihood)
integrated = best_shift(lambda shift: vbcore.integrate_weights(likelihoods(shift)).log_evidence)
print(f"true shift          {TRUE_SHIFT:.2f}")
print(f"weights maximised   {joint:.2f}")
print(f"weights integrated  {integrated:.2f}")
