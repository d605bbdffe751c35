"""One start, from its random points to its record.

The default search works at loose integration tolerances, and ends a start when further steps gain
too little to matter to the confidence region. Every reported value is computed at the user's own.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from semiquant_ext.arrays import Floats
from semiquant_ext.objective.adapter import Objective
from semiquant_ext.objective.evaluator import EvaluationError, Point
from semiquant_ext.runs.records import Record
from semiquant_ext.search.accuracies import Spaces
from semiquant_ext.search.confidence import confidence_margin
from semiquant_ext.search.descent import Descent, Patience, Pull
from semiquant_ext.search.goodness import GoodFit
from semiquant_ext.search.horizon import lengthen
from semiquant_ext.search.optimizers import Task
from semiquant_ext.search.oscillation import Seeker
from semiquant_ext.search.screening import screen
from semiquant_ext.search.settings import DEFAULT, Choice, SearchSettings
from semiquant_ext.search.space import Region, Space
from semiquant_ext.search.swings import Rhythm, find_rhythm
from semiquant_ext.search.walk import (
    ITERATION_LIMIT,
    NEAR_OPTIMUM,
    OPTIMUM,
    STALLED,
    Effort,
    Landing,
    Limits,
    attempt,
)

# Every fourth start goes without the pull and the search for an oscillation, in case they mislead.
_PLAIN_PERIOD = 4
# A range from zero may hold a share, or a rate of unknown decade. The starts take turns at each.
_DECADES_PERIOD = 2
# Per squared decade: a normal prior with a standard deviation of 1.3 decades.
_PULL_WEIGHT = 0.6
# A start ends when so many steps gain less than this share of the confidence region's depth. An
# oscillator's valleys are curved, and slow to descend.
_WINDOW, _OSCILLATOR_WINDOW, _IRRELEVANT_SHARE = 4, 10, 1 / 20
_ROUGH_TOLERANCE = 1e-4


@dataclass(frozen=True, eq=False)
class Searcher:
    """Each record depends on these fields and on the call's arguments alone."""

    objective: Objective
    region: Region
    settings: SearchSettings
    seed: int
    threads: int = 1
    """For each simulation. No result depends on it."""

    def prepare(self) -> None:
        """Compile and load the model, so that workers inherit it."""
        self.objective.evaluator.simulator.prepare()
        _ = self._spaces, self._decades, self._fits, self._rhythm

    def start(self, given: Floats, number: int) -> Record:
        """``given`` holds full outer vectors for the first starts, which are taken as they are."""
        self.prepare()
        effort, generator = Effort(), np.random.default_rng([self.seed, number])
        is_given = number < len(given)
        record: Record = {"x0": given[number] if is_given else None}

        def beginnings(space: Space) -> tuple[list[Point], bool]:
            """Points to begin at, best first, and whether to pull."""
            if is_given:
                return [self._point(space, given[number])], False
            guided = number % _PLAIN_PERIOD != _PLAIN_PERIOD - 1
            if guided and (point := self._oscillating(space, generator, effort)):
                return [point], False
            return screen(space, generator, effort, self._fits), guided

        def search(space: Space, point: Point, pulled: bool) -> Record:
            if not is_given:
                record["x0"] = self._public_vector(point)
            landing = self._descend(space, point, effort, pulled)
            if space is self._decades and landing.status != ITERATION_LIMIT:
                landing = self._down_to_zero(landing, effort)
            if not is_given and self.settings.polishes_leaders_only:
                return record | self._rough_record(landing, effort) | {"rough": True}
            return record | self._record(self._finish(point, landing, effort, generator), effort)

        in_decades = not is_given and number % _DECADES_PERIOD == 0
        rough, fine = (in_decades and self._decades) or self._spaces.rough, self._spaces.fine
        with suppress(EvaluationError):
            points, pulled = beginnings(rough)
            return search(rough, points[0], pulled)
        # The user's tolerances may do better. And a point can have a value but no derivatives.
        try:
            points, pulled = beginnings(fine)
            for point in points[:-1]:
                with suppress(EvaluationError):
                    return search(fine, point, pulled)
            return search(fine, points[-1], pulled)
        except EvaluationError as error:
            return record | _failure(error)

    def go_on(self, choice: Choice, points: dict[int, Floats], number: int) -> Record:
        """Run an optimiser from where a start ended."""
        self.prepare()
        effort, generator = Effort(), np.random.default_rng([self.seed, number, 1])
        try:
            return self._record(self._optimize(choice, points[number], effort, generator), effort)
        except EvaluationError as error:
            return _failure(error)

    @cached_property
    def _spaces(self) -> Spaces:
        return Spaces.of(self.objective, self.region, self.threads)

    @cached_property
    def _decades(self) -> Space | None:
        """The rough space, with the logarithms of the model's parameters that begin at zero."""
        region = self._spaces.rough.in_decades()
        return None if region is None else Spaces.of(self.objective, region, self.threads).rough

    @cached_property
    def _fits(self) -> GoodFit:
        return GoodFit(self.objective.evaluator.layout.study.measurements)

    @cached_property
    def _rhythm(self) -> Rhythm | None:
        return find_rhythm(self.objective.evaluator.layout)

    @cached_property
    def _irrelevant(self) -> float:
        return _IRRELEVANT_SHARE * confidence_margin(len(self._spaces.fine.evaluator.columns))

    def _oscillating(
        self, space: Space, generator: np.random.Generator, effort: Effort
    ) -> Point | None:
        if self._rhythm is None or not len(space.evaluator.columns):
            return None
        # Of a long oscillation, the first periods are sought, and then followed to the end.
        ends = self._rhythm.horizons()
        early = space.until(ends[0]) if ends else None
        # A series that is normalised as a whole has no early part.
        if early is None or not self._rhythm.series(early.evaluator.layout):
            early, ends = space, []
        if (point := Seeker(early, self._rhythm, generator, effort).find()) is None:
            return None
        position = lengthen(space, ends, early.locate(point), self.settings.limits, effort)
        return attempt(space, position, effort)

    def _descend(self, space: Space, point: Point, effort: Effort, pulled: bool) -> Landing:
        """The default optimiser's rough stages. Any other optimiser does all its work itself."""
        if self.settings.optimizer != DEFAULT or not len(space.evaluator.columns):
            return Landing(point, OPTIMUM)
        limits = Limits(_ROUGH_TOLERANCE, self.settings.limits.max_iterations)
        window = _WINDOW if self._rhythm is None else _OSCILLATOR_WINDOW
        descent = Descent(limits, Patience(window, self._irrelevant, NEAR_OPTIMUM))
        if self.objective.options["sensitivities"] == "adjoint":
            descent = Descent(limits, Patience(4 * window, self._irrelevant, NEAR_OPTIMUM), "bfgs")
        begun = point
        if pulled and not self._fits(point):
            patience = Patience(descent.patience.window // 2, 2 * self._irrelevant)
            first = replace(descent, patience=patience, pull=_pull(space), good_enough=self._fits)
            if (landing := first(space, point, effort)).status == ITERATION_LIMIT:
                return landing
            point = landing.point
        try:
            landing = descent(space, point, effort)
        except EvaluationError:
            # The pull may end where there are no derivatives. Only a rough space has a second try.
            if point is begun or space is not self._spaces.fine:
                raise
            return Landing(point, STALLED)
        return replace(landing, status=NEAR_OPTIMUM) if landing.status == OPTIMUM else landing

    def _down_to_zero(self, landing: Landing, effort: Effort) -> Landing:
        """Go on within the true bounds, from a landing among the decades."""
        space = self._spaces.rough
        try:
            return self._descend(space, space.at(space.locate(landing.point)), effort, pulled=False)
        except EvaluationError:
            return replace(landing, status=STALLED)

    def _finish(
        self, first: Point, landing: Landing, effort: Effort, generator: np.random.Generator
    ) -> Landing:
        """Run the chosen optimiser. If it cannot begin, the gains since ``first`` are kept."""
        if landing.status == ITERATION_LIMIT:
            return landing
        x = self._public_vector(landing.point)
        try:
            return self._optimize(self.settings.optimizer, x, effort, generator)
        except EvaluationError:
            if self.settings.optimizer != DEFAULT or landing.point.value >= first.value:
                raise
            return replace(landing, status=STALLED)

    def _optimize(
        self, choice: Choice, x: Floats, effort: Effort, generator: np.random.Generator
    ) -> Landing:
        space = self._spaces.fine
        point = self._point(space, x)
        if not len(space.evaluator.columns):
            return Landing(point, OPTIMUM)
        method = self.settings.method(choice, self.objective)
        with np.errstate(all="ignore"):
            return method(Task(self._spaces, point, self.settings.limits, effort, generator))

    def _point(self, space: Space, x: Floats) -> Point:
        return space.at(space.position(self.objective.evaluator.workspace(x)))

    def _public_vector(self, point: Point) -> Floats:
        public = self.objective.evaluator
        return public.scales.from_linear(self._spaces.fine.values(point)[public.outer])

    def _rough_record(self, landing: Landing, effort: Effort) -> Record:
        record, fine = self._record(landing, effort), self._spaces.fine
        # The readings, or a spline that stretches a small change, can ask for more precision.
        if abs(record["fval"] - landing.point.value) > self._irrelevant:
            with suppress(EvaluationError):
                landing = self._descend(fine, self._point(fine, record["x"]), effort, pulled=False)
                return self._record(landing, effort)
        return record

    def _record(self, landing: Landing, effort: Effort) -> Record:
        """The result in the terms of the user's own objective."""
        x = self._public_vector(landing.point)
        point = self.objective.evaluator.at(x)
        return {
            "x": x,
            "fval": point.value,
            "status": landing.status,
            "n_fval": effort.values,
            "n_grad": effort.derivatives,
            **self.objective.calculator.results(point),
            **landing.details,
        }


def _failure(error: EvaluationError) -> Record:
    return {"fval": np.inf, "status": f"failed: {error}"}


def _pull(space: Space) -> Pull:
    """Towards the middle of the start points, for logarithms: their plateaus lie at both ends."""
    columns = space.evaluator.columns
    centre = space.sampler.draw(np.full((1, len(columns)), 0.5))[0, columns]
    return Pull(centre, np.where(space.logarithmic, _PULL_WEIGHT, 0.0))
