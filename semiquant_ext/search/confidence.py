"""Which starts count as converged: Dorešić et al. (2024), section 2.3."""

import json

import numpy as np
import pypesto
from scipy import stats

from semiquant_ext.search.results import TRAINING


def confidence_margin(n_parameters: float) -> float:
    """How far above the best objective the 95% confidence region reaches."""
    return float(stats.chi2.ppf(0.95, max(n_parameters, 1)) / 2)


def region_depth(result: pypesto.Result) -> float:
    """The margin of a result's best fit. Weights count as far as the readings determine them."""
    problem, best = result.problem, result.optimize_result.list[0]
    if TRAINING not in best:
        return confidence_margin(problem.dim)
    evaluator = problem.objective.evaluator
    others = ~np.isin(evaluator.column_slots, evaluator.layout.study.weight_slots)
    return confidence_margin(
        others.sum() + json.loads(best[TRAINING])["network_degrees_of_freedom"]
    )


def count_converged(result: pypesto.Result) -> int:
    """The starts inside the 95% confidence region of the best one."""
    values = np.array(result.optimize_result.fval, dtype=float)
    finite = values[np.isfinite(values)]
    if not len(finite):
        return 0
    return int((finite - finite.min() <= region_depth(result)).sum())
