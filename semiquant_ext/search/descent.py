"""One local search by fides, with sensitivities only at the points that it accepts."""

import logging
from dataclasses import dataclass, field
from typing import Any

import fides
import numpy as np

from semiquant_ext.arrays import Floats
from semiquant_ext.objective.evaluator import EvaluationError, Point
from semiquant_ext.search.space import Space


@dataclass(frozen=True)
class Patience:
    """When a descent ends. All of it counts evaluations, so a result never depends on the clock."""

    tolerance: float
    """It has converged when a step gains less than this."""
    window: int
    stall: float
    """It has stalled when ``window`` accepted steps in a row gain less than this together."""
    max_iterations: int


@dataclass
class Effort:
    """The evaluations of one start."""

    values: int = 0
    derivatives: int = 0


@dataclass(frozen=True, eq=False)
class Landing:
    point: Point
    status: str


class _Ended(Exception):
    pass


@dataclass(eq=False)
class _Descent:
    space: Space
    best: Point
    patience: Patience
    effort: Effort
    trail: list[float] = field(default_factory=list)

    def run(self, options: dict[str, Any], update: Any) -> Landing:
        start = self.space.position(self.space.values(self.best))
        lower, upper = self.space.bounds
        start = np.clip(start, lower, upper)
        gradient, hessian = self._derivatives(self.best)
        # fides' trust region is a ball, which suits logarithms. Other coordinates get the unit that
        # moves the residuals by one standard deviation each, whatever the user's units are.
        with np.errstate(divide="ignore"):
            natural = np.sqrt(len(self.best.evaluation.mean) / hessian.diagonal())
        widest = np.where(np.isfinite(upper - lower), (upper - lower) / 4, 1e3 * np.abs(start) + 1)
        self._units = np.where(
            self.space.evaluator.column_scales.logarithmic, 1.0, np.minimum(natural, widest)
        )
        self._accept(self.best, gradient, hessian)
        self._first = True
        optimizer = _QuietOptimizer(
            self._evaluate,
            upper / self._units,
            lower / self._units,
            verbose=logging.CRITICAL,
            hessian_update=update,
            options={
                "maxiter": self.patience.max_iterations,
                "fatol": self.patience.tolerance,
                "frtol": 0.0,
                "gatol": 1e-8,
                **options,
            },
        )
        try:
            optimizer.minimize(start / self._units)
        except _Ended as ended:
            return Landing(self.best, str(ended))
        except (RuntimeError, ValueError, np.linalg.LinAlgError):
            return Landing(self.best, "stalled")
        exhausted = optimizer.exitflag == fides.ExitFlag.MAXITER
        status = "local optimum" if optimizer.converged else "stalled"
        return Landing(self.best, "iteration limit" if exhausted else status)

    def _derivatives(self, point: Point) -> tuple[Floats, Floats]:
        self.effort.derivatives += 1
        guided = self.space.guide.differentiate(point)
        return guided.gradient(), guided.hessian()

    def _accept(self, point: Point, gradient: Floats, hessian: Floats) -> None:
        self.best = point
        self._gradient = gradient * self._units
        self._hessian = hessian * np.outer(self._units, self._units)
        self._rejections = 0
        self.trail.append(point.value)

    def _evaluate(self, scaled: Floats) -> tuple[float, Floats, Floats]:
        if self._first:
            self._first = False
            return self.best.value, self._gradient, self._hessian
        self.effort.values += 1
        try:
            point = self.space.at(scaled * self._units)
            if point.value < self.best.value:
                self._end_if_stalled(point)
                self._accept(point, *self._derivatives(point))
                return point.value, self._gradient, self._hessian
            value = point.value
        except EvaluationError:
            value = np.inf
        self._rejections += 1
        if abs(value - self.best.value) < self.patience.tolerance:
            raise _Ended("local optimum")
        if self._rejections > 8:
            raise _Ended("stalled")
        # fides rejects this step, and will not look at its derivatives.
        return value, self._gradient, self._hessian

    def _end_if_stalled(self, point: Point) -> None:
        window = self.patience.window
        if len(self.trail) >= window and self.trail[-window] - point.value < self.patience.stall:
            self.best = point
            raise _Ended("stalled")


class _QuietOptimizer(fides.Optimizer):
    """fides formats its log lines even when nobody reads them."""

    def log_step(self, *_: Any) -> None:
        pass

    log_header = log_step_initial = log_step


def descend(
    space: Space,
    start: Point,
    patience: Patience,
    effort: Effort,
    options: dict[str, Any],
    update: Any = None,
) -> Landing:
    """Raises ``EvaluationError`` if the start has no derivatives."""
    if not len(space.evaluator.columns):
        return Landing(start, "local optimum")
    with np.errstate(all="ignore"):
        return _Descent(space, start, patience, effort).run(options, update)
