"""One integration without jumps, which steps onto each of its stops, and its derivatives.

Derivatives are by its own start states, constants and weights, in this order.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from semiquant_ext.arrays import Floats
from semiquant_ext.simulation.protocol import SimulationError
from semiquant_ext.ude.kernels import STEPS, Kernels, Setting

_STOPS, _CHUNK = 64, 32
# An explicit step is held back by stability from about this multiple of the fastest time scale.
_STIFF = 1.0
# So many steps of this share of the span would never get to its end.
_STUCK = 1e-9


class _Steps(NamedTuple):
    implicit: bool
    times: Floats
    """The start of the first step, and the end of each."""
    states: Floats


class Trajectory:
    def __init__(
        self,
        kernels: Kernels,
        setting: Setting,
        start: tuple[float, Floats],
        stops: Floats,
        solver: str,
        max_steps: int,
    ) -> None:
        """``stops`` rise, and none is before the start. Raises ``SimulationError``."""
        self._kernels, self._setting, self._may_switch = kernels, setting, solver == "auto"
        self._budget, self._pieces = max_steps + 2 * len(stops), list[_Steps]()
        first = _Steps(solver == "implicit", np.array([start[0]]), start[1][None])
        if not np.isfinite(first.states).all():
            raise SimulationError("an initial value is not finite")
        later = stops[stops > start[0]] if first.states.size else stops[:0]
        for begin in range(0, len(later), _STOPS):
            self._pieces += self._reach([first, *self._pieces][-1], later[begin : begin + _STOPS])
        times = np.concatenate([first.times, *(piece.times[1:] for piece in self._pieces)])
        states = np.concatenate([first.states, *(piece.states[1:] for piece in self._pieces)])
        # A step that ends within rounding of a stop counts as ending on it.
        self._ends = np.searchsorted((times[:-1] + times[1:]) / 2, stops)
        self.states = states[self._ends]
        self._width = states.shape[1] + len(setting.constants) + len(setting.weights)

    def _reach(self, before: _Steps, stops: Floats) -> list[_Steps]:
        """The explicit solver gives way to the implicit one if stiffness holds it back."""
        pieces, last, span = [], before, stops[-1] - before.times[-1]
        while (time := last.times[-1]) < stops[-1]:
            if self._budget <= 0:
                raise SimulationError(f"the solver needs too many steps, at time {time:g}")
            ahead = _padded(stops[stops > time], _STOPS)
            times, states, count = self._kernels.integrate(
                time, last.states[-1], ahead, self._setting, implicit=last.implicit
            )
            times, states = np.append(time, times[:count]), np.r_[last.states[-1:], states[:count]]
            pieces.append(last := _Steps(last.implicit, times, states))
            self._budget -= count if times[-1] >= stops[-1] else STEPS
            if not np.isfinite(states).all():
                raise SimulationError(f"a state is not finite, after time {time:g}")
            if times[-1] < stops[-1] and self._is_held_back(last):
                return self._reach(before._replace(implicit=True), stops)
            if times[-1] < stops[-1] and times[-1] - time <= _STUCK * min(span, abs(time)):
                raise SimulationError(f"the solution blows up at time {times[-1]:g}")
        return pieces

    def _is_held_back(self, steps: _Steps) -> bool:
        if steps.implicit or not self._may_switch:
            return False
        _, jacobian = self._kernels.linearise(steps.times[-1], steps.states[-1], self._setting)
        if len(steps.times) < 2 or not np.isfinite(jacobian).all():
            return len(steps.times) < 2
        fastest_decay = -np.linalg.eigvals(jacobian).real.min()
        return bool(fastest_decay * np.diff(steps.times[-4:]).mean() > _STIFF)

    def _chunks(self) -> Iterator[tuple[int, int, tuple, bool]]:
        """The count of earlier steps and of its own, and its own, padded with empty ones."""
        done = 0
        for implicit, times, states in self._pieces:
            for begin in range(0, len(times) - 1, _CHUNK):
                own = slice(begin, begin + _CHUNK + 1)
                ends, count = _padded(times[own], _CHUNK + 1), len(times[own]) - 1
                steps = np.c_[ends[:-1], ends[1:]], _padded(states[own], _CHUNK + 1)[:-1]
                yield done, count, steps, implicit
                done += count

    @cached_property
    def slopes(self) -> Floats:
        """Shape (stops, states, start states + constants + weights)."""
        latest = np.eye(self.states.shape[1], self._width)
        slopes = np.tile(latest, (len(self._ends), 1, 1))
        for done, count, steps, implicit in self._chunks():
            found = self._kernels.push_forward(latest, *steps, self._setting, implicit=implicit)
            within = (done < self._ends) & (self._ends <= done + count)
            slopes[within], latest = found[self._ends[within] - done - 1], found[count - 1]
        return slopes

    def pull_back(self, weights: Floats) -> Floats:
        """The gradient of the sum of the states at the stops, each times its weight."""
        n_states, gradient = self.states.shape[1], np.zeros(self._width)
        by_step = np.zeros((self._ends.max() + 1, n_states))
        np.add.at(by_step, self._ends, weights)
        for done, count, steps, implicit in reversed(list(self._chunks())):
            added = np.zeros((_CHUNK, n_states))
            added[:count] = by_step[done + 1 : done + count + 1]
            gradient = self._kernels.pull_back(
                gradient, added, *steps, self._setting, implicit=implicit
            )
        return gradient + np.pad(by_step[0], (0, self._width - n_states))


def at_each(kernel: Callable, times: Floats, states: Floats, setting: Setting) -> Floats:
    """A kernel of times and states, for any number of them."""
    blocks = [slice(begin, begin + _STOPS) for begin in range(0, len(times), _STOPS)]
    found = [kernel(_padded(times[b], _STOPS), _padded(states[b], _STOPS), setting) for b in blocks]
    return np.concatenate(found)[: len(times)]


def _padded(rows: Floats, length: int) -> Floats:
    return rows[np.minimum(np.arange(length), len(rows) - 1)]
