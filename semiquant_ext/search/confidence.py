"""Which starts count as converged: Dorešić et al. (2024), section 2.3."""

import numpy as np
import pypesto
from scipy import stats


def confidence_margin(n_parameters: int) -> float:
    """How far above the best objective the 95% confidence region reaches."""
    return float(stats.chi2.ppf(0.95, max(n_parameters, 1)) / 2)


def count_converged(result: pypesto.Result) -> int:
    """The starts inside the 95% confidence region of the best one."""
    values = np.array(result.optimize_result.fval, dtype=float)
    finite = values[np.isfinite(values)]
    if not len(finite):
        return 0
    return int((finite - finite.min() <= confidence_margin(result.problem.dim)).sum())
