"""One start: screen random points, descend roughly, and polish."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy.stats import qmc

from semiquant_ext.arrays import Floats
from semiquant_ext.objective.adapter import Objective
from semiquant_ext.objective.evaluator import EvaluationError, Point
from semiquant_ext.runs.tasks import Record
from semiquant_ext.search.descent import Effort, Landing, Patience, descend
from semiquant_ext.search.space import Region, Space
from semiquant_ext.simulation.protocol import Accuracy


@dataclass(frozen=True)
class Strategy:
    screened: int = 50
    rough: Accuracy = Accuracy(1e-6, 1e-12, 1e-4, 1e-8, 5000)
    guide: Accuracy = Accuracy(1e-5, 1e-10, 1e-3, 1e-6, 5000)
    patience: Patience = Patience(1e-3, 10, 0.1, 300)
    polish: Patience = Patience(1e-7, 10, 1e-3, 100)
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Start:
    """Called with a start's number. The record depends on that and on these fields alone."""

    objective: Objective
    region: Region
    seed: int
    given: Floats
    """Full outer vectors for the first starts, which are not screened."""
    strategy: Strategy = field(default_factory=Strategy)

    @cached_property
    def _exact(self) -> Space:
        public, options = self.objective.evaluator, self.objective.options
        barrier = options["inner_solver"] == "barrier"
        return Space.build(public, public.layout, self.region, options["hierarchical"], barrier)

    @cached_property
    def _rough(self) -> Space:
        return self._exact.at_accuracy(self.strategy.rough, self.strategy.guide)

    @cached_property
    def _fine(self) -> Space:
        return self._exact.at_accuracy(self._exact.evaluator.accuracy, self.strategy.rough)

    def prepare(self) -> None:
        """Compile and load the model here, so that workers inherit it."""
        self.objective.evaluator.simulator.prepare()

    def __call__(self, number: int) -> Record:
        effort = Effort()
        strategy = self.strategy
        x0 = self.given[number] if number < len(self.given) else None
        try:
            if x0 is None:
                first = self._screen(number, effort)
                x0 = self._public_vector(self._rough.values(first))
            else:
                first = self._rough.at(self._rough.position(self.objective.evaluator.workspace(x0)))
            landing = descend(self._rough, first, strategy.patience, effort, strategy.options)
            middle = landing.point.value, effort.derivatives
            values = self._rough.values(landing.point)
            point = self._fine.at(self._fine.position(values))
            landing = descend(self._fine, point, strategy.polish, effort, strategy.options)
        except EvaluationError as error:
            return {"x0": x0, "fval": np.inf, "status": f"failed: {error}"}
        return {"x0": x0, "middle": middle, **self._report(landing, effort)}

    def _screen(self, number: int, effort: Effort) -> Point:
        space, best = self._rough, None
        columns = space.evaluator.columns
        generator = np.random.default_rng([self.seed, number])
        shares = qmc.LatinHypercube(len(columns), rng=generator).random(self.strategy.screened)
        for x in space.sampler.draw(shares):
            effort.values += 1
            try:
                point = space.evaluator.at(space.sampler.complete(x))
            except EvaluationError as error:
                failure = error
                continue
            if best is None or point.value < best.value:
                best = point
        if best is None:
            raise failure
        return best

    def _public_vector(self, values: Floats) -> Floats:
        public = self.objective.evaluator
        inside = np.clip(values, self.region.lower, self.region.upper)
        values = np.where(np.isin(np.arange(len(values)), self.region.free), inside, values)
        return public.scales.from_linear(values[public.outer])

    def _report(self, landing: Landing, effort: Effort) -> Record:
        """The result in the terms of the user's own objective."""
        public = self.objective.evaluator
        x = self._public_vector(self._fine.values(landing.point))
        point = public.at(x)
        return {
            "x": x,
            "fval": point.value,
            "status": landing.status,
            "n_fval": effort.values,
            "n_grad": effort.derivatives,
            **self.objective.calculator.results(point),
        }
