"""Finds the classes in a table of mixed columns with gaps, and how many classes there are."""

import numpy as np

import vbcore

rng = np.random.default_rng(0)
group = rng.choice(3, 1500, p=[0.5, 0.3, 0.2])
X = np.column_stack(
    [
        rng.normal(np.array([25, 45, 70])[group], 6),
        rng.poisson(np.array([1, 8, 3])[group]),
        rng.binomial(1, np.array([0.1, 0.5, 0.9])[group]),
    ]
)
X[rng.random(X.shape) < 0.05] = np.nan

model = vbcore.Mixture(family=["gaussian", "poisson", "bernoulli"], method="vb", random_state=0)
result = vbcore.select(model, X, n_components=range(1, 7))
print(result)
print("weights", result.best.weights_.round(2))
print("age, visits, member", result.best.means_.round(1), sep="\n")
