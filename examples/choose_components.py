"""Choose the size of a model by evidence: how many candidate sources are really there?

The maximum likelihood never falls as sources are added. The evidence pays for each idle one.
"""

import numpy as np
from scipy import stats

import vbcore

rng = np.random.default_rng(0)
centres = np.array([0.0, 3.0, -3.0, 6.0, -6.0, 9.0])
x = rng.normal(rng.choice(centres[:3], 200, p=[0.5, 0.3, 0.2]))
L = stats.norm.pdf(x[:, None], centres)

sizes = range(1, len(centres) + 1)
evidence = {size: vbcore.integrate_weights(L[:, :size]).log_evidence for size in sizes}
print("sources  maximum  evidence")
for size in sizes:
    print(f"{size:7} {vbcore.fit_weights(L[:, :size]).log_likelihood:8.1f} {evidence[size]:9.1f}")
print("the evidence chooses", max(evidence, key=evidence.get), "sources; there are 3")
