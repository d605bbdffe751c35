"""Run a request's stages in AMICI.

The calls go to AMICI's C++ bindings directly: its Python wrappers build views and write logs.

**Adjoints.** AMICI differentiates only a likelihood. With noise scale ``s`` and measurements
``-s^2 w``, the slope of its negative log-likelihood in an output ``y`` is ``w + y / s^2``. With a
huge ``s`` that is ``w`` to the last bit, whatever the integration error of ``y``.
"""

import ctypes
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from amici._installation import amici as bindings

from semiquant_ext.arrays import Floats
from semiquant_ext.simulation.differences import central_differences
from semiquant_ext.simulation.protocol import Derivatives, SimulationError
from semiquant_ext.simulation.solvers import Method, Solvers
from semiquant_ext.simulation.stages import Stage, Status

NOISE_SCALE = 2.0**160
_NO_FAILURE = (bindings.AMICI_SUCCESS, bindings.AMICI_NOT_RUN)
_POINTERS = ctypes.c_size_t * 2


@dataclass
class Outcome:
    """What one pass over the stages gives."""

    values: Floats
    blocks: list[tuple[Stage, Floats]] = field(default_factory=list)
    """Forward derivatives, as (the stage's probes, the stage's free parameters)."""
    gradients: list[tuple[Stage, Floats]] = field(default_factory=list)
    """Adjoint ones, already weighted and summed over the probes."""


class Batch:
    """Stages that do not wait for each other and need the same solver."""

    def __init__(self, stages: list[Stage], method: Method, solvers: Solvers, threads: int) -> None:
        self.stages, self.method, self._threads = stages, method, threads
        self.data = [_make_data(stage, method.derivatives) for stage in stages]
        self._solvers = solvers.attempts(method)
        self._inputs = bindings.ExpDataPtrVector(self.data), solvers.model.amici.get()

    def run(self) -> list[Any]:
        for solver in self._solvers:
            # This copies solver and model for each stage, so no run sees an earlier one.
            results = bindings.run_simulations(solver.get(), *self._inputs, True, self._threads)
            failed = [r for r in results if r.status not in _NO_FAILURE]
            if not failed:
                return results
        raise SimulationError(_failure(failed[0]))


class Runner:
    """Holds AMICI's inputs for one request, and overwrites them: one thread may use it."""

    def __init__(self, stages: list[Stage], solvers: Solvers, n_probes: int, threads: int) -> None:
        self.stages, self._solvers = stages, solvers
        self._n_probes, self._threads = n_probes, threads
        self._differenced = {
            stage: Differences(stage, solvers, n_probes)
            for stage in stages
            if stage.by_differences and len(stage.probes)
        }
        self._batches: dict[Derivatives, list[Batch]] = {}

    def run(self, parameters: Floats, mode: Derivatives, weights: Floats | None = None) -> Outcome:
        if mode not in self._batches:
            self._batches[mode] = self._make_batches(mode)
        outcome = Outcome(np.empty(self._n_probes))
        ends: dict[Stage | None, Status] = {}
        wanted = mode != "none"
        with np.errstate(all="ignore"):
            for batch in self._batches[mode]:
                derivatives = batch.method.derivatives
                starts = [s.begin(parameters, ends.get(s.parent), wanted) for s in batch.stages]
                for stage, data, start in zip(batch.stages, batch.data, starts, strict=True):
                    _fill(data, stage, start)
                    if weights is not None and derivatives == "adjoint":
                        _set_weights(data, stage, weights[stage.probes])
                for stage, result, start in zip(batch.stages, batch.run(), starts, strict=True):
                    _collect(result, stage, start, derivatives, outcome)
                    if stage.end is not None:
                        ends[stage] = start
            for stage, differences in self._differenced.items() if wanted else ():
                outcome.blocks.append((stage, differences.block(parameters)))
        return outcome

    def _make_batches(self, mode: Derivatives) -> list[Batch]:
        groups: dict[tuple[int, Method], list[Stage]] = defaultdict(list)
        for stage in self.stages:
            groups[stage.depth, self._solvers.method(stage, mode)].append(stage)
        return [
            Batch(stages, method, self._solvers, self._threads)
            for (_, method), stages in sorted(groups.items())
        ]


class Differences:
    """A stage's derivatives by central differences, where AMICI's own may be wrong."""

    def __init__(self, stage: Stage, solvers: Solvers, n_probes: int) -> None:
        rtol = np.clip(solvers.accuracy.rtol / 100, 1e-12, 1e-7)
        accuracy = replace(solvers.accuracy, rtol=rtol, atol=min(solvers.accuracy.atol, rtol / 1e3))
        # The rounding in an event's time does not shrink with the tolerance.
        self._stage, self._step = stage, np.cbrt(max(rtol, 1e-10))
        self._settings = replace(solvers, accuracy=accuracy), n_probes, 1

    @cached_property
    def _runner(self) -> Runner:
        return Runner(self._stage.lineage(), *self._settings)

    def block(self, parameters: Floats) -> Floats:
        stage = self._stage
        sizes = np.maximum(np.abs(parameters[stage.positions]), self._step * stage.least_units)
        steps = self._step * np.where(sizes == 0, 1.0, sizes)
        columns = central_differences(self._values, parameters, stage.positions, steps)
        return np.reshape(columns, (len(steps), len(stage.probes))).T

    def _values(self, parameters: Floats) -> Floats:
        return self._runner.run(parameters, "none").values[self._stage.probes]


def _make_data(stage: Stage, derivatives: Derivatives) -> Any:
    data = bindings.ExpData(stage.model.amici.get())
    data.set_timepoints(stage.times.tolist())
    data.t_start = stage.start
    data.plist = [stage.model.unused] if derivatives == "none" else stage.plist
    if derivatives == "adjoint":
        data.set_noise_scales([NOISE_SCALE] * (len(stage.times) * stage.model.n_outputs))
    return data


def _fill(data: Any, stage: Stage, start: Status) -> None:
    free, fixed = stage.compiled_parameters(start)
    data.free_parameters = free.tolist()
    data.fixed_parameters = fixed.tolist()
    data.x0 = start.values[stage.model.state_slots].tolist()
    if stage.waits:
        times = [*stage.times[:-2], 0.0, np.inf]
        scheduled = np.array(stage.model.scheduled_times(start.values), float)
        # Just past the switch, so that its jump lies behind the solver.
        scheduled = scheduled[np.isfinite(scheduled)]
        times[-2] = (scheduled + 1e-6 * np.abs(scheduled)).max(initial=stage.times[-2])
        data.set_timepoints(times)
    if start.derivatives is not None and stage.plist:
        data.sx0 = stage.initial_sensitivities(start).ravel().tolist()


def _set_weights(data: Any, stage: Stage, weights: Floats) -> None:
    summed = np.zeros((len(stage.times), stage.model.n_outputs))
    np.add.at(summed, (stage.time_index, stage.output_index), weights)
    measurements = np.where(summed == 0, np.nan, -(NOISE_SCALE**2) * summed)
    data.set_measurements(measurements.ravel().tolist())


def _collect(
    result: Any, stage: Stage, status: Status, derivatives: Derivatives, outcome: Outcome
) -> None:
    """Add a stage's result to the outcome, and move its status from its start to its end."""
    if derivatives == "adjoint":
        outcome.values[stage.probes] = 0
        gradient = -_array(result.sllh) @ stage.chain(status)
        outcome.gradients.append((stage, _finite(gradient)))
        return
    states, n_outputs = stage.model.state_slots, stage.model.n_outputs
    values = _side_by_side(stage, result.y, result.x)
    outcome.values[stage.probes] = _finite(
        values[stage.time_index, stage.output_index], "An output"
    )
    if derivatives == "forward":
        chain = stage.chain(status)
        responses = _side_by_side(stage, result.sy, result.sx, len(stage.plist))
        block = responses[stage.time_index, :, stage.output_index] @ chain
        outcome.blocks.append((stage, _finite(block)))
        if stage.end is not None and status.derivatives is not None:
            status.derivatives[states] = responses[-1, :, n_outputs:].T @ chain
    if stage.end is not None:
        status.values[states] = values[-1, n_outputs:]


def _side_by_side(stage: Stage, outputs: Any, states: Any, *columns: int) -> Floats:
    """By time, then by column if there are any, then the outputs followed by the states."""
    shape = (len(stage.times), *columns)
    first = _array(outputs).reshape(*shape, stage.model.n_outputs)
    if not stage.with_states:
        return first
    return np.concatenate((first, _array(states).reshape(*shape, len(stage.model.states))), -1)


def _array(vector: Any) -> Floats:
    """Copy a ``std::vector<double>``, which starts with pointers to its beginning and its end.

    Iterating over SWIG's proxy takes a microsecond for each number, and AMICI's
    ``stdVec2ndarray`` calls NumPy without the interpreter's lock, which crashes Python 3.12.
    """
    begin, end = _POINTERS.from_address(int(vector.this))
    return np.frombuffer(ctypes.string_at(begin, end - begin))


def _finite(numbers: Floats, what: str = "A sensitivity") -> Floats:
    if not np.isfinite(numbers).all():
        raise SimulationError(f"{what} is not finite.")
    return numbers


def _failure(result: Any) -> str:
    status = bindings.simulation_status_to_str(result.status)
    errors = [m.message for m in result.messages if m.severity == bindings.LogSeverity_error]
    return " ".join([f"The integration failed ({status}).", *errors[-1:]])
