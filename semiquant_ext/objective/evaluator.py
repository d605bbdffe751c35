"""The objective on plain arrays: simulate, solve the inner problems, add the terms."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from semiquant_ext.arrays import Bools, Floats, Ints
from semiquant_ext.inner.barrier import InnerSolveError
from semiquant_ext.inner.curves import Resolution
from semiquant_ext.inner.likelihood import Evaluation
from semiquant_ext.inner.planning import Plan, plan
from semiquant_ext.simulation.protocol import (
    Accuracy,
    Derivatives,
    Request,
    Simulation,
    SimulationError,
    Simulator,
    absolute_error,
)
from semiquant_ext.tables.layout import Layout
from semiquant_ext.tables.scales import ScaleMap
from semiquant_ext.tables.study import Parameter
from semiquant_ext.terms.base import Term

# The error that builds up along a trajectory is some tens of times the tolerance of one step.
_ERROR_GROWTH = 100.0


class EvaluationError(Exception):
    """The objective has no finite value, or no finite derivatives, at this point."""


def plan_inner(layout: Layout, wanted: Sequence[int], **options: bool) -> Plan:
    """How to solve for the ``wanted`` parameters, as far as that is possible."""
    obstacles = dict.fromkeys(map(int, np.flatnonzero(layout.simulated)), "the model uses it")
    if layout.priors is not None:
        obstacles |= dict.fromkeys(map(int, layout.priors.slots), "it has a prior")
    mask = np.zeros(len(layout.workspace), dtype=bool)
    mask[[slot for slot in wanted if slot not in obstacles]] = True
    lower, upper = np.array([(p.lower, p.upper) for p in layout.parameters]).reshape(-1, 2).T
    solver, others = plan(layout.likelihood, mask, lower, upper, **options)
    return Plan(solver, {slot: obstacles[slot] for slot in wanted if slot in obstacles} | others)


@dataclass(frozen=True, eq=False)
class Evaluator:
    """A function of x: every parameter that is not inner, fixed ones too, on its scale."""

    layout: Layout
    simulator: Simulator
    plan: Plan
    free: Ints | None = None
    """The positions in x to differentiate by; by default, those of estimated parameters."""
    accuracy: Accuracy = field(default_factory=Accuracy)
    sensitivities: Literal["forward", "adjoint"] = "forward"
    """How a gradient is computed when no Hessian is wanted with it."""
    threads: int = 1
    rescaled: frozenset[int] = frozenset()
    """Parameters that x holds as their log10, whatever the table says."""

    def changed(self, **changes: Any) -> "Evaluator":
        return replace(self, **changes)

    @cached_property
    def outer(self) -> Ints:
        """Where the entries of x go in the workspace."""
        return np.setdiff1d(np.arange(len(self.layout.parameters)), self.plan.solver.slots)

    @cached_property
    def parameters(self) -> list[Parameter]:
        return [self.layout.parameters[slot] for slot in self.outer]

    @cached_property
    def scales(self) -> ScaleMap:
        pairs = zip(self.outer, self.parameters, strict=True)
        return ScaleMap("log10" if slot in self.rescaled else p.scale for slot, p in pairs)

    @cached_property
    def columns(self) -> Ints:
        """The positions in x that derivatives refer to."""
        if self.free is not None:
            return self.free
        return np.flatnonzero([parameter.estimate for parameter in self.parameters])

    @cached_property
    def column_slots(self) -> Ints:
        return self.outer[self.columns]

    @cached_property
    def column_scales(self) -> ScaleMap:
        return ScaleMap(self.scales.names[column] for column in self.columns)

    @cached_property
    def _simulated_columns(self) -> Ints:
        return np.flatnonzero(self.layout.simulated[self.column_slots])

    @cached_property
    def request(self) -> Request:
        experiment, time, output, _ = self.layout.probes
        free = self.column_slots[self._simulated_columns]
        return Request(experiment, time, output, free, self.accuracy, self.threads)

    @cached_property
    def resolution(self) -> Resolution:
        atol = absolute_error(self.simulator, self.accuracy)
        return Resolution(_ERROR_GROWTH * self.accuracy.rtol, _ERROR_GROWTH * atol)

    @cached_property
    def _terms(self) -> list[Term]:
        return [] if self.layout.priors is None else [self.layout.priors]

    @cached_property
    def _tangent(self) -> Floats:
        """The Jacobian of the workspace by the columns and the inner directions, less outputs'."""
        solver, n_columns = self.plan.solver, len(self.columns)
        tangent = np.zeros((self.layout.n_varying + 1, n_columns + solver.width))
        tangent[self.column_slots, np.arange(n_columns)] = 1.0
        solver.seed_directions(tangent)
        return tangent

    @cached_property
    def noise_moves(self) -> bool:
        """Whether any noise parameter depends on the columns."""
        moving: Bools = np.zeros(len(self.layout.workspace), dtype=bool)
        moving[self.column_slots] = True
        moving[len(self.layout.parameters) : self.layout.n_varying] = True
        return any(moving[f.arguments].any() for f in self.layout.likelihood.noise_formulas)

    def workspace(self, x: Floats) -> Floats:
        workspace = self.layout.workspace.copy()
        workspace[self.outer] = self.scales.to_linear(x)
        return workspace

    def table_values(self, x: Floats) -> Floats:
        """The parameter table's values on linear scale, as the simulator takes them."""
        return self.workspace(x)[: len(self.layout.study.parameters)]

    def at(self, x: Floats, order: int = 0) -> "Point":
        """The objective at x, ready for derivatives up to ``order``. Raises ``EvaluationError``."""
        derivatives: Derivatives = "forward" if order > 1 else self.sensitivities
        if not order or not len(self._simulated_columns):
            derivatives = "none"
        with np.errstate(all="ignore"):
            workspace = self.workspace(x)
            table = workspace[: len(self.layout.study.parameters)]
            try:
                simulation = self.simulator.simulate(self.request, table, derivatives)
                workspace[self.layout.probes.slots] = simulation.values
                evaluation = self.plan.solver.solve(workspace, self.resolution)
            except (SimulationError, InnerSolveError) as error:
                raise EvaluationError(str(error)) from error
            value = evaluation.nll + evaluation.penalty
            for term in self._terms:
                value += term.value(workspace)
        if not np.isfinite(value):
            raise EvaluationError(
                "the likelihood is not finite: a prediction or a noise scale is outside its range"
            )
        return Point(self, simulation, evaluation, value)

    def differentiate(self, point: "Point") -> "Point":
        """A point of value alone, with sensitivities added at this evaluator's accuracy.

        They may be much rougher than the value: they steer a search, and the value judges it.
        """
        simulation = point.simulation
        if len(self._simulated_columns):
            table = point.evaluation.workspace[: len(self.layout.study.parameters)]
            try:
                simulation = self.simulator.simulate(self.request, table, "forward")
            except SimulationError as error:
                raise EvaluationError(str(error)) from error
        return Point(self, simulation, point.evaluation, point.value)


@dataclass(eq=False)
class Point:
    """One evaluation. Derivatives are by the evaluator's columns, on their scales."""

    evaluator: Evaluator
    simulation: Simulation
    evaluation: Evaluation
    value: float

    def _slopes(self) -> Floats:
        evaluator = self.evaluator
        return evaluator.column_scales.slopes(self.evaluation.workspace[evaluator.column_slots])

    def gradient(self) -> Floats:
        evaluator = self.evaluator
        with np.errstate(all="ignore"):
            by_workspace = self.evaluation.gradient()
            for term in evaluator._terms:
                term.add_gradient(self.evaluation.workspace, by_workspace)
            gradient = by_workspace[evaluator.column_slots]
            if len(simulated := evaluator._simulated_columns):
                by_outputs = _finite(by_workspace[evaluator.layout.probes.slots])
                try:
                    gradient[simulated] += self.simulation.pull_back(by_outputs)
                except SimulationError as error:
                    raise EvaluationError(str(error)) from error
            return _finite(gradient * self._slopes())

    def whitened(self) -> Floats:
        """The Jacobian of the standardised residuals, with the inner parameters projected out."""
        evaluator, workspace = self.evaluator, self.evaluation.workspace
        tangent = evaluator._tangent.copy()
        if len(simulated := evaluator._simulated_columns):
            tangent[evaluator.layout.probes.slots, simulated] = self.simulation.jacobian()
        with np.errstate(all="ignore"):
            joint = _finite(self.evaluation.whitened(tangent, evaluator.noise_moves))
            rows = evaluator.plan.solver.project(joint, workspace)
            for term in evaluator._terms:
                rows = np.concatenate([rows, term.whitened(workspace, tangent[:, : rows.shape[1]])])
            return rows * self._slopes()

    def hessian(self) -> Floats:
        """The reduced Fisher matrix."""
        rows = self.whitened()
        with np.errstate(all="ignore"):
            return _finite(rows.T @ rows)


def _finite(derivatives: Floats) -> Floats:
    if not np.isfinite(derivatives).all():
        raise EvaluationError("the derivatives are not finite")
    return derivatives
