"""Find the centre of contaminated data with a Student-t, and pick out the outliers."""

import numpy as np

import vbcore

rng = np.random.default_rng(0)
X = rng.multivariate_normal([10, 20], [[1, 0.8], [0.8, 1]], 500)
X[:15] += rng.normal([12, -12], 3, (15, 2))

model = vbcore.StudentT().fit(X)
print("true centre     [10, 20]")
print("mean           ", X.mean(axis=0).round(2))
print("Student-t      ", model.location_.round(2), f"with {model.df_:.1f} degrees of freedom")
print("farthest rows  ", np.sort(model.outlier_scores(X).argsort()[-15:]))

print("\nIs a heavy tail needed? The evidence says:")
print(vbcore.select(vbcore.StudentT(), X, df=[1, 2, 4, 8, np.inf]))
