"""Thin adapters over fides, cma and pyPESTO's optimisers, and restarts of any.

Each lands on the best point that it has seen.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pypesto

from semiquant_ext.objective.adapter import Objective
from semiquant_ext.objective.evaluator import EvaluationError, Point
from semiquant_ext.search.descent import Curvature, Descent, Patience
from semiquant_ext.search.scipy_optimizers import whitened_quasi_newton
from semiquant_ext.search.task import CRAWL, WINDOW, Optimizer, Task
from semiquant_ext.search.walk import (
    ITERATION_LIMIT,
    OPTIMUM,
    STALLED,
    Landing,
    Limits,
)

# A restart that gains less than so many tolerances has only crawled on.
_FRESH_GAIN, _MOST_RESTARTS = 5e4, 10


def restarted(first: Optimizer, again: Optimizer | None = None) -> Optimizer:
    """Begin afresh from the landing, for as long as that gains much.

    At a kink, or in a bend of a narrow valley, steps shrink until their gains look like the end.
    The Fisher matrix hides the kinks of Laplace noise, but a quasi-Newton method learns them.
    """

    def minimize(task: Task) -> Landing:
        landing = first(task)
        restart = whitened_quasi_newton if task.is_kinked else again or first
        for _ in range(_MOST_RESTARTS):
            if landing.status == ITERATION_LIMIT:
                break
            try:
                later = restart(replace(task, start=landing.point))
            except EvaluationError:
                break
            gain = landing.point.value - later.point.value
            if gain > CRAWL * task.limits.tolerance:
                landing = later
            if gain < _FRESH_GAIN * task.limits.tolerance:
                break
        return landing

    return minimize


def trust_region(curvature: Curvature) -> Optimizer:
    """fides. Most steps are taken at looser tolerances, and the last few at the user's."""

    def descend(task: Task) -> Landing:
        middle, fine, limits, start = task.spaces.middle, task.spaces.fine, task.limits, task.start
        window = WINDOW if curvature != "bfgs" else 3 * WINDOW
        descent = Descent(limits, Patience(window, CRAWL * limits.tolerance, OPTIMUM), curvature)
        with suppress(EvaluationError):
            landing = descent(middle, middle.at(fine.locate(start)), task.effort)
            start = min(start, fine.at(middle.locate(landing.point)), key=lambda p: p.value)
            if landing.status == ITERATION_LIMIT:
                return Landing(start, ITERATION_LIMIT)
        last = Patience(window // 2, CRAWL * limits.tolerance / 2, OPTIMUM)
        try:
            return replace(descent, patience=last)(fine, start, task.effort)
        except EvaluationError:
            if start is task.start:
                raise
            return Landing(start, STALLED)

    return descend


def brief_descent(limits: Limits) -> Descent:
    """For a stage that only has to come near an optimum."""
    return Descent(Limits(1e-3, limits.max_iterations), Patience(4, 0.5))


def finish_roughly_found(task: Task, candidates: list[Point]) -> Landing:
    """Descend briefly from points of the rough space, then fully from the best, or the start."""
    rough, fine = task.spaces.rough, task.spaces.fine
    descent, best = brief_descent(task.limits), task.start
    for candidate in {id(point): point for point in candidates}.values():
        with suppress(EvaluationError):
            landing = descent(rough, candidate, task.effort)
            best = min(best, fine.at(rough.locate(landing.point)), key=lambda point: point.value)
            if landing.status == ITERATION_LIMIT:
                return Landing(best, ITERATION_LIMIT)
    try:
        return trust_region("hybrid")(replace(task, start=best))
    except EvaluationError:
        if best is task.start:
            raise
        return Landing(best, STALLED)


def evolution(task: Task, spread: float = 1.0) -> Landing:
    """CMA-ES, which needs no derivatives. An iteration is a generation."""
    import cma

    walk, start, limits = task.walk(), task.start, task.limits
    # cma wants two dimensions at least, and open sides as None.
    spare = max(0, 2 - len(walk.start))
    bounds = [
        [bound if np.isfinite(bound) else None for bound in side] + [None] * spare
        for side in (walk.lower, np.maximum(walk.upper, walk.lower + 1e-9))
    ]
    strategy = cma.CMAEvolutionStrategy(
        np.pad(walk.start, (0, spare)),
        spread,
        {
            "bounds": bounds,
            "maxiter": limits.max_iterations,
            "tolfun": CRAWL * limits.tolerance,
            "randn": lambda *shape: task.generator.standard_normal(shape),
            "seed": np.nan,
            "verbose": -9,
            "signals_filename": "",
        },
    )
    while not (reasons := strategy.stop()):
        population = strategy.ask()
        points = [walk.visit(member[: len(walk.start)]) for member in population]
        worst = max([start.value, *(point.value for point in points if point)])
        strategy.tell(population, [point.value if point else worst + 1 for point in points])
    if "maxiter" in reasons:
        return Landing(walk.best, ITERATION_LIMIT)
    return walk.land(walk.best, OPTIMUM if {"tolfun", "tolx"} & set(reasons) else STALLED)


def from_pypesto(optimizer: pypesto.optimize.Optimizer) -> Optimizer:
    """It sees the user's scales, and keeps its own limits."""

    def minimize(task: Task) -> Landing:
        space, start, effort = task.spaces.fine, task.start, task.effort
        evaluator, region = space.evaluator.changed(rescaled=frozenset()), space.region
        x, lower, upper = map(evaluator.vector, (space.values(start), region.lower, region.upper))
        fixed = np.setdiff1d(np.arange(len(x)), evaluator.columns)
        problem = pypesto.Problem(
            Objective(evaluator, {}),
            lower,
            upper,
            x_fixed_indices=fixed.tolist(),
            x_fixed_vals=x[fixed].tolist(),
        )
        # pyPESTO's stochastic optimisers draw from NumPy's global generator.
        np.random.seed(task.generator.integers(2**32))  # noqa: NPY002
        first = np.clip(problem.get_reduced_vector(x), problem.lb, problem.ub)
        options = pypesto.optimize.OptimizeOptions(allow_failed_starts=False)
        result = optimizer.minimize(problem, first, "0", optimize_options=options)
        effort.values += result.n_fval + result.n_res
        effort.derivatives += result.n_grad + result.n_sres
        end = space.at(space.position(evaluator.workspace(result.x)))
        return Landing(min(start, end, key=lambda point: point.value), str(result.message))

    return minimize
