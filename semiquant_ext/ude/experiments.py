"""Runs one experiment: its periods, their jumps and any steady state, with the chain rule."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from semiquant_ext.arrays import Floats, Ints
from semiquant_ext.simulation.assignment import Assignment, evaluator, positions
from semiquant_ext.simulation.periods import require_started, start_time
from semiquant_ext.simulation.protocol import Request, SimulationError
from semiquant_ext.simulation.solvers import MOST_STEADY_DRIFT, STEADY_FACTOR
from semiquant_ext.tables.formulas import names_in
from semiquant_ext.tables.study import TIME, Experiment
from semiquant_ext.ude.kernels import Kernels, Setting
from semiquant_ext.ude.system import System
from semiquant_ext.ude.trajectory import Trajectory, at_each

# A model is followed for ten times as long, again and again, until its states stay. The
# sensitivities of a model that starts at rest need time too.
_LEAST_WAITS, _MOST_WAITS = 3, 12
# A comparison such as time / 60 > 0.1 turns within this share of its time.
_INSTANT = 1e-12

Integrate = Callable[[Setting, tuple[float, Floats], Floats, bool], Trajectory]


class Plan:
    """What is resolved once for the probes of one experiment."""

    def __init__(self, system: System, experiment: Experiment, request: Request, probes: Ints):
        self.probes, self.time, self.output = probes, request.time[probes], request.output[probes]
        starts = [period.start for period in experiment.periods]
        require_started(experiment, experiment.start, self.time.min())
        within = np.searchsorted(starts, self.time, side="right") - 1
        live = {system.table[entry] for entry in request.free if entry < system.n_plain}
        self.periods = []
        for number, period in enumerate(experiment.periods[: within.max() + 1]):
            changes = system.changes(experiment, number)
            assignment = Assignment(changes, system.slots, live)
            live = live | {n for n, f in changes.items() if not names_in([f]).isdisjoint(live)}
            live |= set(system.states)
            end = starts[number + 1] if number < within.max() else self.time.max()
            end = math.inf if period.start == -math.inf else end
            self.periods.append((assignment, start_time(period), end, within == number))
        self.is_live = np.array([name in live for name in (*system.states, *system.code.constants)])
        jumps = dict(zip(system.jump_names, system.jumps, strict=True))
        self.jumps = Assignment(jumps, system.slots, live)
        self.jump_slots = positions(system.jump_names, system.slots)
        self.triggers = evaluator([event.trigger for event in system.events], system.slots)
        self.events = [
            Assignment(event.changes, system.slots, live | {TIME.name}) for event in system.events
        ]


@dataclass(frozen=True, eq=False)
class Task:
    """One call of the simulator. The results are filled in, experiment by experiment."""

    system: System
    kernels: Kernels
    integrate: Integrate
    """Its last argument asks for the implicit solver."""
    parameters: Floats
    free: Ints
    tolerances: Floats
    duration: float
    values: Floats
    jacobian: Floats | None = None
    weights: Floats | None = None
    """Of the probes. With them, ``jacobian`` has one row: the weighted sum of the probes'."""


class Run:
    def __init__(self, task: Task, plan: Plan) -> None:
        self._task, self._plan, system = task, plan, task.system
        self._values = np.ones(len(system.slots))
        self._values[: system.n_plain] = task.parameters[: system.n_plain]
        self._clock, self._states = system.slots[TIME.name], system.state_slots
        self._fired = [event.initially for event in system.events]
        self._derivatives: Floats | None = None
        if task.jacobian is not None:
            self._derivatives = np.zeros((len(self._values), len(task.free)))
            plain = np.flatnonzero(task.free < system.n_plain)
            self._derivatives[task.free[plain], plain] = 1.0

    def complete(self) -> None:
        plan = self._plan
        for number, (assignment, start, end, is_own) in enumerate(plan.periods, 1):
            assignment.apply(self._values, self._derivatives)
            self._fire(start)
            self._period(start, end, np.flatnonzero(is_own), is_last=number == len(plan.periods))

    def _period(self, start: float, end: float, probes: Ints, is_last: bool) -> None:
        plan, values = self._plan, self._values
        plan.jumps.apply(values, self._derivatives)
        for time, first in zip(*np.unique(values[plan.jump_slots], return_index=True), strict=True):
            if start <= time < end or (time == end and is_last):
                margin, slot = _INSTANT * abs(time) or 1e-300, plan.jump_slots[first]
                self._leg(max(start, time - margin), probes[plan.time[probes] < time])
                self._cross(time, slot)
                self._leg(time, probes[plan.time[probes] == time])
                self._cross(time + margin, slot)
                probes = probes[plan.time[probes] > time]
        timed = np.isfinite(plan.time[probes])
        if math.isfinite(end):
            # A period ends an instant early, so that events at the next start follow its changes.
            self._leg(end if is_last else math.nextafter(end, -math.inf), probes, is_last)
        else:
            self._leg(plan.time[probes[timed]].max(initial=start), probes[timed])
            self._settle()
            self._leg(values[self._clock], probes[~timed])

    def _settle(self) -> None:
        rtol, atol = self._task.tolerances
        drift, start = min(STEADY_FACTOR * rtol, MOST_STEADY_DRIFT), self._values[self._clock]
        peak = 0.0
        for wait in range(_MOST_WAITS):
            before = self._values[self._states]
            self._leg(start + self._task.duration * 10.0**wait, np.empty(0, int), implicit=True)
            now = self._values[self._states]
            peak = np.abs([before, now]).max(initial=peak)
            least = min(STEADY_FACTOR * atol, drift * peak)
            if wait + 1 >= _LEAST_WAITS and np.allclose(now, before, drift, least):
                return
        raise SimulationError("the model does not come to a steady state")

    def _fire(self, time: float) -> None:
        """Move the clock, and apply the events whose triggers turn true with that."""
        self._values[self._clock] = time
        if self._plan.events:
            before, self._fired = self._fired, self._plan.triggers(self._values)
            for event, was, now in zip(self._plan.events, before, self._fired, strict=True):
                if now and not was:
                    event.apply(self._values, self._derivatives)

    def _cross(self, time: float, slot: int) -> None:
        """If the parameters move a jump, the states run under the old rates for longer."""
        if self._derivatives is None or not (delay := self._derivatives[slot]).any():
            self._fire(time)
            return
        self._derivatives[self._states] += np.outer(self._rates(), delay)
        self._derivatives[self._clock] = delay
        self._fire(time)
        self._derivatives[self._clock] = 0.0
        self._derivatives[self._states] -= np.outer(self._rates(), delay)

    def _rates(self) -> Floats:
        time, states = self._values[self._clock], self._values[self._states]
        return self._task.kernels.linearise(time, states, self._setting())[0]

    def _setting(self) -> Setting:
        system, parameters = self._task.system, self._task.parameters
        weights = parameters[system.n_plain :] if system.code.shapes else parameters[:0]
        form = parameters[system.form].astype(int)
        return Setting(self._values[system.constant_slots], weights, form, self._task.tolerances)

    def _leg(self, end: float, probes: Ints, is_last: bool = False, implicit: bool = False) -> None:
        """Integrate to ``end``, and answer these probes on the way."""
        task, plan, setting = self._task, self._plan, self._setting()
        start = self._values[self._clock], self._values[self._states]
        times = np.clip(plan.time[probes], start[0], max(start[0], end))
        stops, where = np.unique(np.append(times, max(start[0], end)), return_inverse=True)
        trajectory, where = task.integrate(setting, start, stops, implicit), where[:-1]
        if len(probes):
            observed = at_each(task.kernels.observe, stops, trajectory.states, setting)
            task.values[plan.probes[probes]] = observed[where, plan.output[probes]]
        if task.jacobian is not None and self._derivatives is not None:
            if len(probes):
                direct = self._direct(plan.output[probes], where, stops, trajectory, setting)
                self._add_rows(
                    task.jacobian, plan.probes[probes], direct, where, trajectory, is_last
                )
            if not is_last:
                self._derivatives[self._states] = self._chained(trajectory.slopes[-1])
        self._values[self._states] = trajectory.states[-1]
        self._fire(stops[-1])

    def _direct(
        self, outputs: Ints, where: Ints, stops: Floats, trajectory: Trajectory, setting: Setting
    ) -> Floats:
        """The probes' derivatives by the states at their times, the constants and the weights."""
        n_outputs = self._task.system.n_outputs
        rows = np.zeros((len(outputs), len(self._plan.is_live) + len(setting.weights)))
        if (own := outputs < n_outputs).any():
            slopes = at_each(self._task.kernels.output_slopes, stops, trajectory.states, setting)
            rows[own] = slopes[where[own], outputs[own]]
        rows[~own, outputs[~own] - n_outputs] = 1.0
        return rows

    def _add_rows(
        self,
        jacobian: Floats,
        probes: Ints,
        direct: Floats,
        where: Ints,
        trajectory: Trajectory,
        is_last: bool,
    ) -> None:
        weights, n_states = self._task.weights, len(self._states)
        by_states = direct[:, :n_states].copy()
        direct[:, :n_states] = 0.0
        if weights is not None and is_last:
            by_stop = np.zeros(trajectory.states.shape)
            np.add.at(by_stop, where, weights[probes, None] * by_states)
            jacobian += self._chained(
                (weights[probes] @ direct + trajectory.pull_back(by_stop))[None]
            )
            return
        rows = self._chained(direct + (by_states[:, None] @ trajectory.slopes[where])[:, 0])
        if weights is None:
            jacobian[probes] = rows
        else:
            jacobian += weights[probes] @ rows

    def _chained(self, local: Floats) -> Floats:
        """Derivatives by a leg's start states, constants and weights, as ones by the parameters."""
        assert self._derivatives is not None
        task, is_live = self._task, self._plan.is_live
        slots = np.append(self._states, task.system.constant_slots)[is_live]
        # An infinite slope by a constant, as of sqrt(0), must not turn a derivative into NaN.
        rows = local[:, np.flatnonzero(is_live)] @ self._derivatives[slots]
        if local.shape[1] > len(is_live):
            is_weight = task.free >= task.system.n_plain
            rows[:, is_weight] += local[
                :, len(is_live) + task.free[is_weight] - task.system.n_plain
            ]
        return rows
