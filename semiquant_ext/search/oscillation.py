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

# Budgets, in simulations for each parameter: all lineages together, one that makes no progress,
# and the alignment with the readings.
_SEEKING, _STUCK, _ALIGNING = 100, 5, 8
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
        self._spans = np.ptp(list(islice(self._positions, 16)), axis=0)

    def find(self) -> Point | None:
        """None if the budget ends before the model oscillates."""
        end = self._effort.values + _SEEKING * self._size
        while self._effort.values < end:
            position = next(self._positions)
            # Among monotone courses, the count shows no way to go.
            if (found := self._measure(position)) and found[1] < self._swings - 1.05:
                position, point, gap = self._grow(position, *found)
                if gap <= _NEAR:
                    return self._align(position, point)
        return None

    def _measure(self, position: Floats) -> tuple[Point, float] | None:
        """The point, and how far its number of swings is from the readings'."""
        if (point := attempt(self._space, position, self._effort)) is None:
            return None
        values = point.simulation.values
        return point, min(abs(count_swings(values[s]) - self._swings) for s in self._series)

    def _grow(self, position: Floats, point: Point, gap: float) -> tuple[Floats, Point, float]:
        idle, record = 0, gap
        while gap > _NEAR and idle < _STUCK * self._size:
            trial, idle = self._mutated(position), idle + 1
            # Drifting among equals finds ways on.
            if (found := self._measure(trial)) and found[1] <= gap + 0.02:
                position, (point, gap) = trial, found
                if gap < record - 0.1:
                    idle, record = 0, gap
        return position, point, gap

    def _align(self, position: Floats, point: Point) -> Point:
        for _ in range(_ALIGNING * self._size):
            found = self._measure(trial := self._mutated(position))
            if found and found[1] <= _SLACK and found[0].value <= point.value + 1e-6:
                position, point = trial, found[0]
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
