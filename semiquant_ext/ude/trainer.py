"""One start of a hybrid model's training, from its draws to its record."""

import heapq
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.stats import qmc

from semiquant_ext.arrays import Bools, Floats, Ints
from semiquant_ext.objective.adapter import Objective
from semiquant_ext.objective.evaluator import EvaluationError, Evaluator, Point
from semiquant_ext.runs.records import Record
from semiquant_ext.search.results import TRAINING
from semiquant_ext.search.space import Region, Space
from semiquant_ext.search.walk import Effort, attempt
from semiquant_ext.simulation.protocol import Accuracy
from semiquant_ext.tables.hybrid import weights as entries
from semiquant_ext.tables.hybrid.declaration import Hybrid
from semiquant_ext.tables.restriction import restrict
from semiquant_ext.terms.decay import ROUNDING, Decay
from semiquant_ext.ude import recipes
from semiquant_ext.ude.hyperparameters import Hyperparameters, draw
from semiquant_ext.ude.lesson import Lesson
from semiquant_ext.ude.sizing import measure_sizes
from semiquant_ext.ude.validation import Validation

_ACCURACY = Accuracy(1e-5, 1e-6)
# A course that the readings resolve needs no more steps than this, and a hopeless one fails soon.
_STEPS, _STEPS_PER_TIME = 1000, 10
_PILOT_DRAWS, _PILOTS = 300, 12
_FIRST_HORIZON, _HORIZONS = (0.25, 0.7), 3
_NEGLIGIBLE_WEIGHT = 5 * ROUNDING


@dataclass(frozen=True, eq=False)
class Trainer:
    """Each record depends on these fields and on the start's number alone."""

    objective: Objective
    region: Region
    hybrid: Hybrid
    held: Bools
    """The validation readings."""
    seed: int
    given: Floats
    """For the first starts, values by parameter of the layout. NaN is drawn at random."""
    mechanistic: Floats | None = None
    """The same for all other starts."""

    def start(self, number: int) -> Record:
        training, columns = self.hybrid.training, self._kinetic.evaluator.columns
        hyperparameters, shares = draw(training, self.seed, number, len(columns))
        generator = np.random.default_rng([self.seed, number])
        lesson = self._lesson(hyperparameters, generator)
        known = self.given[number] if number < len(self.given) else self.mechanistic
        details = {"hyperparameters": hyperparameters._asdict()}
        record: Record = {"x0": None, TRAINING: json.dumps(details)}
        try:
            first = self._screened(lesson, shares, known, generator)
            record["x0"] = self._public_vector(lesson.space.values(first))
            status = self._train(lesson, first, hyperparameters, generator)
            return record | self._outcome(lesson, hyperparameters, details) | {"status": status}
        except EvaluationError as error:
            return record | {"fval": np.inf, "status": f"failed: {error}"}

    @cached_property
    def _slots(self) -> dict[str, int]:
        return {p.id: slot for slot, p in enumerate(self.objective.evaluator.layout.parameters)}

    @cached_property
    def _weight_slots(self) -> Ints:
        return self.objective.evaluator.layout.study.weight_slots

    @cached_property
    def _kinetic(self) -> Space:
        """Of all readings and of the estimated parameters that are no weights."""
        values, free = self.region.values.copy(), np.setdiff1d(self.region.free, self._weight_slots)
        objective, public = self.objective, self.objective.evaluator
        if self.hybrid.training.recipe == "standard":
            # Plain least squares: every noise parameter is 1, and there are no priors.
            noise = np.unique(public.layout.likelihood.noise_formulas[0].arguments)
            noise = np.intersect1d(noise, free[~public.layout.simulated[free]])
            values[noise], free = 1.0, np.setdiff1d(free, noise)
            layout = replace(public.layout, priors=None)
            objective = Objective(public.changed(layout=layout), objective.options)
        space = Space.build(objective, replace(self.region, values=values, free=free))
        own, n_times = public.accuracy, len(np.unique(public.layout.probes.time))
        accuracy = replace(
            own,
            rtol=max(own.rtol, _ACCURACY.rtol),
            atol=max(own.atol, _ACCURACY.atol * own.scaled),
            max_steps=min(own.max_steps, _STEPS + _STEPS_PER_TIME * n_times),
        )
        return space.at_accuracy(accuracy, accuracy)

    @cached_property
    def _on_training_rows(self) -> Evaluator:
        whole = self._kinetic.evaluator
        if not self.held.any():
            return whole
        return whole.on(restrict(whole.layout, np.flatnonzero(~self.held), constrained=True))

    @cached_property
    def _sizes(self) -> dict[str, float]:
        """At the random points that fit best, which are likelier than others to be like the fit."""
        space, count = self._kinetic, len(self._kinetic.evaluator.columns)
        shares = qmc.LatinHypercube(max(count, 1), rng=0).random(_PILOT_DRAWS)[:, :count]
        values = self._candidates(space.region.values, shares, self.mechanistic)
        points = filter(None, (attempt(space, space.position(own), Effort()) for own in values))
        best = heapq.nsmallest(_PILOTS, points, key=lambda point: point.value)
        return measure_sizes(space.evaluator, [point.evaluation.workspace for point in best])

    def _candidates(self, base: Floats, shares: Floats, known: Floats | None) -> Iterator[Floats]:
        """Values by parameter, with the kinetic ones that are not ``known`` drawn at these shares."""
        kinetic, region = self._kinetic, self._kinetic.region
        slots = kinetic.evaluator.column_slots
        stated = np.full(len(slots), np.nan) if known is None else known[slots]
        for x in kinetic.sampler.draw(shares if np.isnan(stated).any() else shares[:1]):
            values, drawn = base.copy(), kinetic.evaluator.workspace(kinetic.sampler.complete(x))
            chosen = np.where(np.isnan(stated), drawn[slots], stated)
            values[slots] = np.clip(chosen, region.lower[slots], region.upper[slots])
            yield values

    def _lesson(self, drawn: Hyperparameters, generator: np.random.Generator) -> Lesson:
        weights, training, region = self.hybrid.weights, self.hybrid.training, self._kinetic.region
        sizes = self._sizes
        if drawn.normalisation in ("none", "log"):
            sizes = sizes | weights.neutral
        values = region.values.copy()
        stated = sizes | dict(zip(entries.FORM, drawn.architecture.form, strict=True))
        for name, value in (stated | {entries.COMPLEXITY: 0.0}).items():
            values[self._slots[name]] = value
        values[self._weight_slots] = weights.initial(drawn.architecture, generator)
        used = self._weight_slots[weights.used(drawn.architecture)]
        # The authors' code adds its penalty to the mean of the readings' terms.
        factor = (~self.held).sum() if training.recipe == "paper" else 1
        decay, evaluator = (
            Decay(used, factor * drawn.penalty, drawn.sparsity),
            self._on_training_rows,
        )
        evaluator = evaluator.changed(layout=replace(evaluator.layout, other_terms=(decay,)))

        def space(free: Ints) -> Space:
            own = evaluator.changed(free=np.flatnonzero(np.isin(evaluator.outer, free)))
            return Space(own, own, replace(region, values=values, free=free))

        free = np.union1d(region.free, used)
        shallow = space(np.setdiff1d(free, self._weight_slots[weights.hidden()]))
        validation = Validation(self._kinetic.evaluator, self.held) if self.held.any() else None
        budget = training.screening + training.max_evaluations
        return Lesson(space(free), shallow, decay, validation, budget)

    def _screened(
        self, lesson: Lesson, shares: Floats, known: Floats | None, generator: np.random.Generator
    ) -> Point:
        """The best of the start's own kinetic parameters and further random ones."""
        space, count = lesson.space, self.hybrid.training.screening
        further = qmc.LatinHypercube(max(len(shares), 1), rng=generator).random(count - 1)
        every = np.r_[shares[None], further[:, : len(shares)]]
        positions = list(map(space.position, self._candidates(space.region.values, every, known)))
        points = filter(None, (attempt(space, position, lesson.effort) for position in positions))
        return min(points, key=lambda point: point.value, default=None) or space.at(positions[0])

    def _train(
        self, lesson: Lesson, first: Point, drawn: Hyperparameters, generator: np.random.Generator
    ) -> str:
        training = self.hybrid.training
        if drawn.learning_rate is None:
            # One first horizon for all would lead most starts into one optimum, good or bad.
            shortest = generator.uniform(*_FIRST_HORIZON)
            horizons = np.geomspace(shortest, 1, _HORIZONS, endpoint=False)
            return recipes.trust_region(lesson, first, horizons if training.horizon else ())
        return recipes.adam_then_bfgs(lesson, first, drawn.learning_rate, training.bounds)

    def _outcome(self, lesson: Lesson, drawn: Hyperparameters, details: dict) -> Record:
        """On all readings, in the terms of the user's own objective."""
        assert lesson.kept is not None
        values = lesson.space.values(lesson.kept)
        if drawn.sparsity:
            small = np.abs(values[self._weight_slots]) < _NEGLIGIBLE_WEIGHT
            values[self._weight_slots[small]] = 0.0
        used = lesson.degrees_of_freedom()
        if self.hybrid.training.selection == "aic":
            values[self._slots[entries.COMPLEXITY]] = used
        x = self._public_vector(values)
        point = self.objective.evaluator.at(x)
        losses = {
            "nll": point.evaluation.nll,
            "training_nll": lesson.kept.evaluation.nll,
            "validation_nll": lesson.validation_nll,
            "network_degrees_of_freedom": used,
        }
        return {
            "x": x,
            "fval": point.value,
            "n_fval": lesson.effort.values,
            "n_grad": lesson.effort.derivatives,
            TRAINING: json.dumps(details | losses),
            **self.objective.calculator.results(point),
        }

    def _public_vector(self, values: Floats) -> Floats:
        public = self.objective.evaluator
        return public.scales.from_linear(values[public.outer])
