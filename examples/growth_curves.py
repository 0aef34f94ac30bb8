"""Give each child its own growth line, borrowing strength from the others."""

import numpy as np

import vbcore

rng = np.random.default_rng(0)
child = np.repeat([f"child {i:02}" for i in range(40)], 4)
years = rng.uniform(0, 4, 160)
lines = rng.multivariate_normal([100, 6.5], [[16, 1], [1, 0.5]], 40)
Z = np.column_stack([np.ones(160), years])
height = (Z * np.repeat(lines, 4, axis=0)).sum(axis=1) + rng.normal(0, 1.5, 160)

model = vbcore.RandomEffects(reml=True).fit(years[:, None], height, groups=child, Z=Z)
print(model.summary())

pooled = model.coef_[0] + model.group_effects_[:, 1]
alone = [np.polyfit(years[child == name], height[child == name], 1)[0] for name in model.groups_]
print("\nError in each child's growth rate")
for name, rates in (("fitted alone", alone), ("random effects", pooled)):
    print(f"  {name:15} {np.sqrt(np.mean((rates - lines[:, 1]) ** 2)):.2f} cm a year")
