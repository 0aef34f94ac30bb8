"""Directions in which the data hardly vary, which under VB can merge clusters.

Where the prior is far wider than the data, a component's variance is the prior's divided by the
number of its rows, so the largest component explains every row best. The default prior therefore
narrows to the data. No prior is narrow enough for a direction with no variance, so that is refused.
"""

from typing import Any

from vbcore.families.scales import Slimness, slimness
from vbcore.families.terms import Array
from vbcore.inference.driver import climb
from vbcore.models.mixture.parts import GaussianPart
from vbcore.models.mixture.problem import Problem
from vbcore.models.mixture.starts import Starts

_MOST_PASSES = 100


def measure_slimness(part: GaussianPart, weights: Array, n_jobs: int | None) -> Slimness | None:
    """From one Gaussian fitted to all the rows. None if the columns are modelled one by one."""
    if not part.family.is_full or part.table.shape[1] == 1:
        return None
    problem = Problem([part], weights, None, n_jobs)
    run = climb(
        problem.step,
        Starts(problem, 1).together(),
        tol=1e-3 * problem.total_weight,
        max_iter=_MOST_PASSES if part.rows.has_missing else 2,
        project=problem.project,
        noise=problem.noise,
        excuse=problem.worst_rounding,
    )
    _, ((_, (covariance,)),) = problem.split(run.state)
    return slimness(covariance, part.table, weights)


def refuse_flat(part: GaussianPart, slim: Slimness | None, names: list[Any]) -> None:
    """Components that share their variances are not at risk."""
    kind, resolution = part.family.covariance_type, part.scales.resolution
    if kind in ("full", "diag") and not resolution.all():
        fault = f"Column {names[resolution.argmin()]!r} is constant"
    elif kind == "full" and slim is not None and slim.dependent:
        *others, last = (repr(names[at]) for at in slim.dependent)
        fault = f"Column {last} is a linear function of {', '.join(others)}"
    else:
        return
    raise ValueError(
        f"{fault}, which under method='vb' would merge clusters. Drop it, or use method='em'."
    )
