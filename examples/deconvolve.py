"""Deblur a known scene, and see what stopping early is worth."""

import warnings

import numpy as np
from scipy import signal
from sklearn.exceptions import ConvergenceWarning

import vbcore

down, across = np.mgrid[:128, :128]
scene = 10 + 100.0 * (np.hypot(down - 45, across - 45) < 25)
scene[90:102, 25:103] = 200
scene[20:70, 80:120] += 150 * (across[20:70, 80:120] % 10 < 5)
line = np.exp(-0.5 * (np.arange(-7, 8) / 2.0) ** 2)
psf = np.outer(line, line) / line.sum() ** 2
counts = np.random.default_rng(0).poisson(signal.convolve(scene, psf, "same") + 2)

# The fixed numbers of passes stop short of the maximum on purpose.
warnings.simplefilter("ignore", ConvergenceWarning)
default = vbcore.PoissonImaging(psf, background=2).fit(counts)
images = {"the counts, less the background": counts - 2, "the default fit": default.intensity_}
for passes in (5, 10, 20, 30, 40, 100, 200):
    fit = vbcore.PoissonImaging(psf, background=2, early_stopping=False, max_iter=passes)
    images[f"{passes} passes"] = fit.fit(counts).intensity_

print("| image | relative error |\n|---|--:|")
for name, image in images.items():
    print(f"| {name} | {np.linalg.norm(image - scene) / np.linalg.norm(scene):.3f} |")
