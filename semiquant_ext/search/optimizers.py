"""Thin adapters over fides, SciPy, cma and pyPESTO's optimisers.

Each lands on the best point that it has seen.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pypesto
from scipy import optimize

from semiquant_ext.arrays import Floats
from semiquant_ext.objective.adapter import Objective
from semiquant_ext.objective.evaluator import EvaluationError, Point
from semiquant_ext.search.accuracies import Spaces
from semiquant_ext.search.descent import Curvature, Descent, Patience
from semiquant_ext.search.walk import (
    ITERATION_LIMIT,
    OPTIMUM,
    STALLED,
    Effort,
    Landing,
    Limits,
    Walk,
    differentiate,
)


@dataclass(frozen=True, eq=False)
class Task:
    """One run of an optimiser. ``start`` is a point of the fine space, and so is the landing."""

    spaces: Spaces
    start: Point
    limits: Limits
    effort: Effort
    generator: np.random.Generator

    @property
    def is_kinked(self) -> bool:
        return any(part.noise.kinked for part in self.spaces.fine.evaluator.layout.likelihood.parts)

    def walk(self) -> Walk:
        """Only the curvature can tell the size of a step in a parameter that is no logarithm."""
        space, curvature = self.spaces.fine, None
        if not space.logarithmic.all():
            with suppress(EvaluationError):
                curvature = self.differentiate(self.start).hessian()
        return Walk(space, self.start, self.effort, curvature)

    def differentiate(self, point: Point, curvature: bool = True) -> Point:
        return differentiate(self.spaces.fine, point, self.effort, curvature)


Optimizer = Callable[[Task], Landing]

# Along a flat valley a descent gains a little for thousands of steps. It has reached the optimum
# when so many of them gain less than so many tolerances.
_WINDOW, _CRAWL = 5, 200.0
# A restart that gains less than so many tolerances has only crawled on.
_FRESH_GAIN, _MOST_RESTARTS = 5e4, 10
# Per squared unit. It keeps the steps along flat directions finite.
_LEAST_CURVATURE = 0.01
_SCIPY_OPTIONS = {
    "L-BFGS-B": {"gtol": 0.0, "maxcor": 30, "maxfun": np.inf},
    "Powell": {"xtol": 1e-3},
}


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
            if gain > _CRAWL * task.limits.tolerance:
                landing = later
            if gain < _FRESH_GAIN * task.limits.tolerance:
                break
        return landing

    return minimize


def trust_region(curvature: Curvature) -> Optimizer:
    """fides. Most steps are taken at looser tolerances, and the last few at the user's."""

    def descend(task: Task) -> Landing:
        middle, fine, limits, start = task.spaces.middle, task.spaces.fine, task.limits, task.start
        window = _WINDOW if curvature != "bfgs" else 3 * _WINDOW
        descent = Descent(limits, Patience(window, _CRAWL * limits.tolerance, OPTIMUM), curvature)
        with suppress(EvaluationError):
            landing = descent(middle, middle.at(fine.locate(start)), task.effort)
            start = min(start, fine.at(middle.locate(landing.point)), key=lambda p: p.value)
            if landing.status == ITERATION_LIMIT:
                return Landing(start, ITERATION_LIMIT)
        last = Patience(window // 2, _CRAWL * limits.tolerance / 2, OPTIMUM)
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


class _Idle(Exception):
    pass


def _try(task: Task, walk: Walk, scaled: Floats) -> Point | None:
    """At an optimum, SciPy would go on shortening its step for some twenty trials."""
    point, tolerance = walk.visit(scaled), task.limits.tolerance
    if walk.idles(tolerance, _CRAWL * tolerance):
        raise _Idle
    return point


def least_squares(task: Task) -> Landing:
    """SciPy's trust-region reflective method. The inner parameters are projected out."""
    walk, start, limits = task.walk(), task.start, task.limits
    first, latest, curvatures = start.evaluation.residuals(), start, None

    def residuals(scaled: Floats) -> Floats:
        nonlocal latest
        if (point := _try(task, walk, scaled)) is None:
            return np.full(len(first), np.inf)
        latest = point
        return point.evaluation.residuals()

    def jacobian(_: Floats) -> Floats:
        # SciPy asks for it only where it has just asked for the residuals.
        nonlocal curvatures
        rows = task.differentiate(latest).whitened() * walk.units
        curvatures = np.sum(rows**2, axis=0)
        return rows

    try:
        result = optimize.least_squares(
            residuals,
            walk.start,
            jacobian,
            (walk.lower, np.maximum(walk.upper, np.nextafter(walk.lower, np.inf))),
            ftol=max(2 * limits.tolerance / len(first), 1e-15),
            xtol=1e-12,
            max_nfev=limits.max_iterations + 1,
        )
    except _Idle:
        return walk.land(walk.best, OPTIMUM, curvatures)
    except (EvaluationError, ValueError) as error:
        if isinstance(error, EvaluationError) and walk.best.value > start.value - limits.tolerance:
            raise
        return Landing(walk.best, STALLED)
    return walk.land(walk.best, OPTIMUM if result.status else ITERATION_LIMIT, curvatures)


def quasi_newton(task: Task) -> Landing:
    """SciPy's L-BFGS-B. It is patient only if no whitened run can follow it."""
    walk = task.walk()
    is_last = task.is_kinked or task.spaces.fine.guide.uses_adjoint
    visit = walk.visit if is_last else partial(_try, task, walk)
    slope = task.differentiate(task.start, curvature=False).gradient() * walk.units
    # Its first step is the gradient itself, which must not leap to a corner of the box.
    size = max(float(np.linalg.norm(slope)), 1.0)

    def evaluate(scaled: Floats) -> tuple[float, Floats]:
        rise, gradient = _rise_and_slope(task, walk, visit(scaled))
        return rise / size, gradient / size

    bounds = optimize.Bounds(walk.lower, walk.upper)
    return _minimize(walk, task.limits, evaluate, walk.start, "L-BFGS-B", bounds)


def whitened_quasi_newton(task: Task) -> Landing:
    """L-BFGS-B in coordinates in which the start's Fisher matrix is the identity.

    In a narrow valley a step down the gradient gains less than the integration error, so that the
    method learns no curvature of its own. Where gradients are adjoint ones, the matrix is too dear.
    """
    if task.spaces.fine.guide.uses_adjoint:
        return quasi_newton(task)
    walk, start = task.walk(), task.differentiate(task.start)
    fisher, slope = (
        start.hessian() * np.outer(walk.units, walk.units),
        start.gradient() * walk.units,
    )
    free = (walk.lower < walk.start) & (walk.start < walk.upper)
    curvatures, directions = np.linalg.eigh(
        fisher * np.outer(free, free) + np.diag(fisher.diagonal() * ~free)
    )
    basis = directions / np.sqrt(np.abs(curvatures) + _LEAST_CURVATURE)
    promised = (slope * (free | ((slope < 0) == (walk.start <= walk.lower)))) @ basis
    if promised @ promised / 2 < _CRAWL * task.limits.tolerance and not task.is_kinked:
        return walk.land(task.start, OPTIMUM, fisher.diagonal())

    def evaluate(whitened: Floats) -> tuple[float, Floats]:
        scaled = walk.start + basis @ whitened
        outside = scaled - np.clip(scaled, walk.lower, walk.upper)
        rise, gradient = _rise_and_slope(task, walk, walk.visit(scaled))
        return rise + outside @ outside / 2, np.where(outside, outside, gradient) @ basis

    return _minimize(walk, task.limits, evaluate, np.zeros(len(basis)), "L-BFGS-B")


def _rise_and_slope(task: Task, walk: Walk, point: Point | None) -> tuple[float, Floats]:
    if point is not None:
        try:
            gradient = task.differentiate(point, curvature=False).gradient()
            return point.value - task.start.value, gradient * walk.units
        except EvaluationError:
            walk.note_failure()
    # The line search backs off from a high value, but gives up at an infinite one.
    return 1.0, np.zeros(len(walk.start))


def direction_set(task: Task) -> Landing:
    """SciPy's Powell method. With bounds it searches whole lines, and can end above its start."""
    walk, start, limits = task.walk(), task.start, task.limits

    def evaluate(scaled: Floats) -> float:
        outside = float(np.sum((scaled - np.clip(scaled, walk.lower, walk.upper)) ** 2))
        point = walk.visit(scaled)
        return (start.value + 1e6 if point is None else point.value) + outside

    return _minimize(walk, limits, evaluate, walk.start, "Powell")


def _minimize(
    walk: Walk,
    limits: Limits,
    function: Callable[[Floats], Any],
    first: Floats,
    method: str,
    bounds: optimize.Bounds | None = None,
) -> Landing:
    """SciPy's tolerances are relative to the value, whose zero means nothing here."""
    trail, jac = [walk.best.value], method != "Powell"
    window = 3 * _WINDOW if jac else 1

    def gains_little(steps: int) -> bool:
        return len(trail) > steps and trail[-1 - steps] - trail[-1] < _CRAWL * limits.tolerance

    def after_step(_: Floats) -> None:
        trail.append(walk.best.value)
        if gains_little(window):
            raise StopIteration

    try:
        result = optimize.minimize(
            function,
            first,
            method=method,
            jac=jac or None,
            bounds=bounds,
            callback=after_step,
            options=_SCIPY_OPTIONS[method] | {"ftol": 0.0, "maxiter": limits.max_iterations},
        )
    except _Idle:
        return walk.land(walk.best, OPTIMUM)
    if result.success or gains_little(window):
        return walk.land(walk.best, OPTIMUM)
    if result.nit >= limits.max_iterations:
        return Landing(walk.best, ITERATION_LIMIT)
    # At an optimum, the line search is the first to fail: on rounding and integration errors.
    return walk.land(walk.best, OPTIMUM if gains_little(2) else STALLED)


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
            "tolfun": _CRAWL * limits.tolerance,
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
