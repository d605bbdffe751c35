"""Run a request's stages in AMICI.

The calls go to AMICI's C++ bindings directly: its Python wrappers build views and write logs.

**Adjoints.** AMICI differentiates only a likelihood. With noise scale ``s`` and measurements
``-s^2 w``, the slope of its negative log-likelihood in an output ``y`` is ``w + y / s^2``. With a
huge ``s`` that is ``w`` to the last bit, whatever the integration error of ``y``.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from amici._installation import amici as bindings

from semiquant_ext.arrays import Floats
from semiquant_ext.simulation.protocol import Accuracy, Derivatives, Request, SimulationError
from semiquant_ext.simulation.stages import Stage

NOISE_SCALE = 2.0**160
BACKWARD_ATOL = 1e-12
"""The least absolute tolerance of an adjoint, whose weights are scaled to at most one."""


@dataclass
class Outcome:
    """What one pass over the stages gives."""

    values: Floats
    blocks: list[tuple[Stage, Floats]] = field(default_factory=list)
    """Forward derivatives, as (the stage's probes, the stage's free parameters)."""
    gradients: list[tuple[Stage, Floats]] = field(default_factory=list)
    """Adjoint ones, already weighted and summed over the probes."""


@dataclass
class Batch:
    """Stages that do not wait for each other and need the same solver."""

    stages: list[Stage]
    method: Derivatives
    solver: Any
    data: list[Any]
    pointers: Any


class Runner:
    """Holds AMICI's inputs for one request, and overwrites them: one thread may use it."""

    def __init__(self, stages: list[Stage], request: Request, linear_solver: str) -> None:
        self._stages, self._linear_solver = stages, linear_solver
        # Keeping the request itself would keep it alive in the simulator's weak dictionary.
        self._accuracy, self._threads = request.accuracy, request.threads
        self._n_probes = len(request.time)
        self._batches: dict[Derivatives, list[Batch]] = {}

    def run(self, table: Floats, mode: Derivatives, weights: Floats | None = None) -> Outcome:
        """``table`` is the model's vector of values, with the parameter table filled in."""
        if mode not in self._batches:
            self._batches[mode] = self._make_batches(mode)
        outcome = Outcome(np.empty(self._n_probes))
        ends: dict[Stage | None, tuple[Floats, Floats | None]] = {None: (table, None)}
        with np.errstate(all="ignore"):
            for batch in self._batches[mode]:
                starts = [s.begin(*ends[s.parent], mode != "none") for s in batch.stages]
                for stage, data, start in zip(batch.stages, batch.data, starts, strict=True):
                    _fill(data, stage, *start, batch.method)
                    if weights is not None and batch.method == "adjoint":
                        _set_weights(data, stage, weights[stage.probes])
                # This copies solver and model for each stage, so no run sees an earlier one.
                model = batch.stages[0].model.amici.get()
                results = bindings.run_simulations(
                    batch.solver.get(), batch.pointers, model, True, self._threads
                )
                for result in results:
                    if result.status not in (bindings.AMICI_SUCCESS, bindings.AMICI_NOT_RUN):
                        raise SimulationError(_failure(result))
                for stage, result, start in zip(batch.stages, results, starts, strict=True):
                    _collect(result, stage, *start, batch.method, outcome)
                    if stage.end is not None:
                        ends[stage] = start
        if not np.isfinite(outcome.values).all():
            raise SimulationError("An output is not finite.")
        return outcome

    def _make_batches(self, mode: Derivatives) -> list[Batch]:
        groups: dict[tuple[int, Derivatives, bool], list[Stage]] = defaultdict(list)
        for stage in self._stages:
            groups[stage.depth, _method(stage, mode), stage.end is not None].append(stage)
        batches = []
        for (_, method, continued), stages in sorted(groups.items()):
            solver = stages[0].model.amici.create_solver()
            _configure(solver, self._accuracy, method, continued, self._linear_solver)
            data = [_make_data(stage, method) for stage in stages]
            batches.append(Batch(stages, method, solver, data, bindings.ExpDataPtrVector(data)))
        return batches


def _method(stage: Stage, mode: Derivatives) -> Derivatives:
    if not stage.plist:
        return "none"
    # A later stage needs the state's sensitivities, and the adjoint of a steady state need not
    # converge where the model conserves a quantity.
    ends_open = stage.end is not None or np.isinf(stage.times[-1])
    return "forward" if mode == "adjoint" and ends_open else mode


def _configure(
    solver: Any, accuracy: Accuracy, method: Derivatives, continued: bool, linear_solver: str
) -> None:
    solver.set_relative_tolerance(accuracy.rtol)
    solver.set_absolute_tolerance(accuracy.atol)
    solver.set_max_steps(accuracy.max_steps)
    solver.set_linear_solver(getattr(bindings.LinearSolver, linear_solver))
    solver.set_sensitivity_method(getattr(bindings.SensitivityMethod, method))
    if method != "none":
        solver.set_sensitivity_order(bindings.SensitivityOrder.first)
        solver.set_relative_tolerance_fsa(accuracy.sensitivity_rtol)
        solver.set_absolute_tolerance_fsa(accuracy.sensitivity_atol)
    if method == "adjoint":
        solver.set_relative_tolerance_b(accuracy.sensitivity_rtol)
        solver.set_absolute_tolerance_b(max(accuracy.sensitivity_atol, BACKWARD_ATOL))
        solver.set_relative_tolerance_quadratures(accuracy.sensitivity_rtol)
        solver.set_absolute_tolerance_quadratures(max(accuracy.sensitivity_atol, BACKWARD_ATOL))
    reporting = "full" if continued else "likelihood" if method == "adjoint" else "residuals"
    solver.set_return_data_reporting_mode(getattr(bindings.RDataReporting, reporting))


def _make_data(stage: Stage, method: Derivatives) -> Any:
    data = bindings.ExpData(stage.model.amici.get())
    data.set_timepoints(stage.times.tolist())
    data.t_start = stage.start
    data.plist = [stage.model.unused] if method == "none" else stage.plist
    if method == "adjoint":
        data.set_noise_scales([NOISE_SCALE] * (len(stage.times) * len(stage.model.recipe.outputs)))
    return data


def _fill(
    data: Any, stage: Stage, values: Floats, derivatives: Floats | None, method: Derivatives
) -> None:
    free, fixed = stage.parameter_slots
    data.free_parameters = values[free].tolist()
    data.fixed_parameters = values[fixed].tolist()
    data.x0 = values[stage.model.state_slots].tolist()
    if derivatives is not None and method != "none":
        data.sx0 = stage.initial_sensitivities(values, derivatives).ravel().tolist()


def _set_weights(data: Any, stage: Stage, weights: Floats) -> None:
    summed = np.bincount(stage.cells, weights, len(stage.times) * len(stage.model.recipe.outputs))
    data.set_measurements(np.where(summed == 0, np.nan, -(NOISE_SCALE**2) * summed).tolist())


def _collect(
    result: Any,
    stage: Stage,
    values: Floats,
    derivatives: Floats | None,
    method: Derivatives,
    outcome: Outcome,
) -> None:
    """Add a stage's result to the outcome, and move its values and derivatives to its end."""
    states, shape = stage.model.state_slots, (len(stage.times), len(stage.plist), -1)
    outcome.values[stage.probes] = 0 if method == "adjoint" else _array(result.y)[stage.cells]
    if derivatives is not None and method != "none":
        chain = stage.chain(values, derivatives)
        if method == "adjoint":
            outcome.gradients.append((stage, _finite(-_array(result.sllh) @ chain)))
        elif len(stage.probes):
            responses = _array(result.sy).reshape(shape)[stage.time_index, :, stage.output_index]
            outcome.blocks.append((stage, _finite(responses @ chain)))
        if stage.end is not None and len(states):
            derivatives[states] = _array(result.sx).reshape(shape)[-1].T @ chain
    if stage.end is not None and len(states):
        values[states] = result.x[-len(states) :]


def _array(numbers: tuple[float, ...]) -> Floats:
    return np.fromiter(numbers, float, len(numbers))


def _finite(derivatives: Floats) -> Floats:
    if not np.isfinite(derivatives).all():
        raise SimulationError("A sensitivity is not finite.")
    return derivatives


def _failure(result: Any) -> str:
    status = bindings.simulation_status_to_str(result.status)
    errors = [m.message for m in result.messages if m.severity == bindings.LogSeverity_error]
    return " ".join([f"The integration failed ({status}).", *errors[-1:]])
