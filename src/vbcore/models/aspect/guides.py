"""Starts that heed the topics a user has asked for, by seed words or as fixed topics."""

import dataclasses

import numpy as np
from scipy.optimize import linear_sum_assignment

from vbcore.models.aspect.counts import Array, in_pieces
from vbcore.models.aspect.problem import Problem


def with_seeds_held(problem: Problem) -> Problem:
    """The problem with each seeded topic fixed at a sketch of its theme.

    Left free from the start, a seeded topic drifts to whichever large theme is still untaken.
    """
    fixed = np.hstack([problem.fixed, _sketches(problem)])
    return dataclasses.replace(problem, fixed=fixed, boosts=problem.boosts[:, :0])


def nearest_order(problem: Problem, topics: Array) -> Array:
    """An order for earlier (K, V) topics that gives each fixed or seeded place its nearest one."""
    wanted = np.hstack([problem.fixed, problem.boosts / problem.boosts.sum(axis=0)])
    likeness = np.einsum("vg,kv->gk", np.sqrt(wanted), np.sqrt(topics))
    nearest = linear_sum_assignment(likeness, maximize=True)[1]
    return np.append(nearest, np.setdiff1d(np.arange(len(topics)), nearest))


def _sketches(problem: Problem) -> Array:
    """(V, S): how much more of each word there is around the seed words than in the corpus."""
    usual = problem.word_totals / problem.n_tokens
    sketches = problem.boosts / problem.boosts.sum(axis=0)
    company = np.zeros_like(sketches)
    for rows in in_pieces(problem.matrix):
        lengths, sizes = rows.lengths(), np.diff(rows.indptr)
        for seeds, total in zip(problem.boosts.T > 0, company.T, strict=True):
            seed_counts = rows._replace(counts=rows.counts * seeds[rows.words]).lengths()
            density = seed_counts / np.where(lengths > 0, lengths, 1)
            total += np.bincount(rows.words, rows.counts * density.repeat(sizes), len(total))
    excess = np.maximum(company - usual[:, None] * company.sum(axis=0), 0)
    sums = excess.sum(axis=0)
    # A trace of every word keeps each one possible, even if every topic is held.
    sketches = excess / np.where(sums > 0, sums, 1) + 0.01 * (sketches + usual[:, None])
    return sketches / sketches.sum(axis=0)
