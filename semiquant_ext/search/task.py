"""What an optimiser is given, and when its gains count as a crawl."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from semiquant_ext.objective.evaluator import EvaluationError, Point
from semiquant_ext.search.accuracies import Spaces
from semiquant_ext.search.walk import (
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
WINDOW, CRAWL = 5, 200.0
