"""Finds a start at which the model oscillates as the readings do.

By value, an oscillation of the wrong period or phase is worse than a flat line, so neither
screening nor a descent leads to one. The number of swings does not depend on the phase. Random
mutations first bring that number to the readings', and then lower the objective while it stays.
"""

from itertools import islice

import numpy as np

from semiquant_ext.arrays import Floats
from semiquant_ext.objective.evaluator import Point
from semiquant_ext.search.screening import random_positions
from semiquant_ext.search.space import Space
from semiquant_ext.search.swings import Rhythm, count_swings
from semiquant_ext.search.walk import Effort, attempt
from semiquant_ext.simulation.protocol import SimulationError

# Budgets, in simulations for each parameter: all lineages together, one that makes no progress,
# and the alignment with the readings.
_SEEKING, _STUCK, _ALIGNING = 100, 5, 8
# Few of a large model's parameters bear on one oscillation, so the budgets stop growing.
_MOST_COUNTED = 25
# How far the count of swings may be from the readings': to begin aligning, and during that.
_NEAR, _SLACK = 1.0, 1.5
_MUTATED_SHARE = 0.3
_REDRAWN = 0.3
_STEP_SHARES = (0.02, 0.06, 0.16)


class Seeker:
    def __init__(
        self, space: Space, rhythm: Rhythm, generator: np.random.Generator, effort: Effort
    ) -> None:
        layout = space.evaluator.layout
        self._space, self._generator, self._effort = space, generator, effort
        self._series = rhythm.series(layout)
        last = layout.probes.time[self._series[0][-1]]
        self._swings = 1 + int((rhythm.turns < last).sum())
        self._positions = random_positions(space, generator)
        self._size = len(space.evaluator.columns)
        self._counted = min(self._size, _MOST_COUNTED)
        self._spans = np.ptp(list(islice(self._positions, 16)), axis=0)

    def find(self) -> Point | None:
        """None if the budget ends before the model oscillates."""
        end = self._effort.values + _SEEKING * self._counted
        while self._effort.values < end:
            position = next(self._positions)
            # Among monotone courses, the count shows no way to go.
            if (gap := self._simulated_gap(position)) < self._swings - 1.05:
                position, gap = self._grow(position, gap)
                if gap <= _NEAR and (point := attempt(self._space, position, self._effort)):
                    return self._align(position, point)
        return None

    def _gap(self, outputs: Floats) -> float:
        """How far the number of swings is from the readings'."""
        return min(abs(count_swings(outputs[probes]) - self._swings) for probes in self._series)

    def _simulated_gap(self, position: Floats) -> float:
        self._effort.values += 1
        try:
            return self._gap(self._space.outputs(position))
        except SimulationError:
            return np.inf

    def _grow(self, position: Floats, gap: float) -> tuple[Floats, float]:
        idle, record = 0, gap
        while gap > _NEAR and idle < _STUCK * self._counted:
            trial, idle = self._mutated(position), idle + 1
            # Drifting among equals finds ways on.
            if (trial_gap := self._simulated_gap(trial)) <= gap + 0.02:
                position, gap = trial, trial_gap
                if gap < record - 0.1:
                    idle, record = 0, gap
        return position, gap

    def _align(self, position: Floats, point: Point) -> Point:
        for _ in range(_ALIGNING * self._counted):
            found = attempt(self._space, trial := self._mutated(position), self._effort)
            no_worse = found is not None and found.value <= point.value + 1e-6
            if found and no_worse and self._gap(found.simulation.values) <= _SLACK:
                position, point = trial, found
        return point

    def _mutated(self, position: Floats) -> Floats:
        generator, trial = self._generator, position.copy()
        if generator.random() < _REDRAWN:
            index = generator.integers(self._size)
            trial[index] = next(self._positions)[index]
            return trial
        chosen = generator.random(self._size) < _MUTATED_SHARE
        chosen[generator.integers(self._size)] = True
        step = _STEP_SHARES[generator.integers(len(_STEP_SHARES))] * self._spans
        trial += chosen * step * generator.standard_normal(self._size)
        return np.clip(trial, *self._space.bounds)
