"""Runs the starts, and gathers them into a pyPESTO result."""

import numpy as np
import pypesto
from pypesto.result import OptimizerResult
from scipy import stats

from semiquant_ext.objective.evaluator import EvaluationError
from semiquant_ext.runs.tasks import Outcome

_RESULT_KEYS = ("x", "x0", "n_fval", "n_grad", "inner_parameters", "spline_knots")


def gather(problem: pypesto.Problem, outcomes: dict[int, Outcome]) -> pypesto.Result:
    """Best start first. ``id`` is the start's number, and ``time`` its CPU seconds."""
    starts = []
    for number, outcome in sorted(outcomes.items()):
        record = outcome.record or {"fval": np.inf, "status": f"failed: {outcome.error}"}
        start = OptimizerResult(
            id=str(number),
            fval=record["fval"],
            message=record["status"],
            exitflag=int(record["status"] == "local optimum") if "x" in record else -1,
            time=outcome.cpu_seconds,
            optimizer="fides",
        )
        start.update({key: record[key] for key in _RESULT_KEYS if key in record})
        start.free_indices = np.array(problem.x_free_indices, dtype=int)
        starts.append(start)
    result = pypesto.Result(problem)
    result.optimize_result.append(starts)
    if starts and (best := result.optimize_result.list[0]).x is not None:
        _add_derivatives(problem, best)
    return result


def _add_derivatives(problem: pypesto.Problem, start: OptimizerResult) -> None:
    """For pyPESTO's approximate profiles. Other starts go without: these cost a dozen steps."""
    try:
        point = problem.objective.evaluator.at(start.x, order=2)
        gradient, hessian = point.gradient(), point.hessian()
    except EvaluationError:
        return
    start.grad = problem.get_full_vector(gradient, x_is_grad=True)
    start.hess = problem.get_full_matrix(hessian)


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
