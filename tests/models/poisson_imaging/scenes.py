"""Scenes, and the model written out plainly."""

import numpy as np
from scipy import signal, special


def gaussian_psf(width, size):
    line = np.exp(-0.5 * ((np.arange(size) - size // 2) / width) ** 2)
    return np.outer(line, line) / line.sum() ** 2


def blur(image, psf):
    return signal.convolve(image, psf, "same").clip(0)


def shapes(n=64):
    """A disc, a bar and two points on a dim ground."""
    down, across = np.mgrid[:n, :n] / n
    scene = 10 + 100.0 * (np.hypot(down - 0.35, across - 0.35) < 0.2)
    scene[(abs(down - 0.75) < 0.05) & (abs(across - 0.5) < 0.3)] = 200
    scene[n // 4, 3 * n // 4] = scene[n // 2, 3 * n // 4] = 500
    return scene


def spectrum(n_pixels, share, seed=0, width=0.8):
    """A matrix with two bins a pixel, a background with this share of the counts, and counts."""
    rng = np.random.default_rng(seed)
    A = np.exp(-0.5 * ((np.arange(2 * n_pixels)[:, None] / 2 - np.arange(n_pixels)) / width) ** 2)
    mean = A @ rng.exponential(10, n_pixels)
    background = mean.mean() * share / (1 - share)
    return A, background, rng.poisson(mean + background).astype(float)


def log_likelihood(counts, mean):
    return (special.xlogy(counts, mean) - mean - special.gammaln(counts + 1)).sum(axis=-1)


def relative_error(image, scene):
    return np.linalg.norm(image - scene) / np.linalg.norm(scene)
