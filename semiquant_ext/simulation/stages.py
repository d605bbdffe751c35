"""Plan a request as a forest of stages. A stage is one period of an experiment: one AMICI run.

A stage starts from its parent's final state, so periods need no events, and experiments with the
same pre-equilibration share it.

AMICI integrates one sensitivity per *column*: the response to one compiled parameter, plus that
to a given change of the initial state. With R these responses, the derivatives by the free
parameters are ``R @ chain``, where a row of ``chain`` is the gradient of the column's parameter.
The initial state's derivative by a free parameter rides on a column whose parameter *is* that
one; if there is no such column, it gets one whose parameter does nothing.
"""

import math
from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass

import numpy as np
import sympy

from semiquant_ext.arrays import Floats, Ints
from semiquant_ext.errors import InputError
from semiquant_ext.simulation.assignment import Assignment, positions
from semiquant_ext.simulation.model import ONE, Model
from semiquant_ext.simulation.protocol import Request
from semiquant_ext.simulation.sbml import names_in
from semiquant_ext.tables.study import Experiment, Period


@dataclass(frozen=True)
class Dependence:
    """How a value depends on the request's free parameters, each named by its position there."""

    on: frozenset[int] = frozenset()
    equals: int | None = None


CONSTANT = Dependence()


@dataclass(frozen=True)
class Scope:
    """What the stages of one request share."""

    model: Model
    request: Request
    logarithmic: frozenset[int]
    """The free parameters on a log scale."""
    dependence: dict[str, Dependence]
    """Of the parameter table's entries."""


class Stage:
    """Holds index arrays, resolved once. Nothing here changes after construction."""

    def __init__(
        self, scope: Scope, parent: "Stage | None", period: Period, probes: Ints, end: float | None
    ) -> None:
        """``end`` is the time at which a later stage takes over, if one does."""
        self.model = model = scope.model
        self.parent, self.probes, self.end = parent, probes, end
        self.depth: int = parent.depth + 1 if parent else 0
        self.start = period.start if math.isfinite(period.start) else 0.0
        times = scope.request.time[probes]
        self.times = np.unique(times if end is None else np.append(times, end))
        self.time_index = np.searchsorted(self.times, times)
        self.output_index = scope.request.output[probes]
        self.cells = self.time_index * len(model.recipe.outputs) + self.output_index

        found = parent.dependence if parent else scope.dependence
        changes = model.changes(period, self.start, parent.end if parent else None)
        live = {name for name in names_in(changes.values()) if found.get(name, CONSTANT).on}
        self._assignment = Assignment(changes, model.slots, live)
        changed = {name: _dependence(formula, found) for name, formula in changes.items()}
        self.dependence: MutableMapping[str, Dependence] = ChainMap(changed, found)
        # The parent's parameters come first, so that its derivatives are copied as one block.
        inherited = parent.free if parent else np.empty(0, dtype=np.intp)
        reached = self._choose_columns(scope)
        new = sorted(reached.union(*(d.on for d in changed.values())).difference(inherited))
        self.free: Ints = np.array([*inherited, *new], dtype=np.intp)
        """The positions of this stage's parameters among the request's free ones."""
        self._seeds = (scope.request.free[self.free], np.arange(len(self.free)))
        local = {int(parameter): index for index, parameter in enumerate(self.free)}
        self._carried = np.array([local[p] for p in self._initial], dtype=np.intp)
        changed |= dict.fromkeys(model.states, Dependence(reached))

    def _choose_columns(self, scope: Scope) -> frozenset[int]:
        """Return the free parameters that the columns depend on."""
        model, dependence = self.model, self.dependence
        outputs = np.unique(self.output_index)
        needed = model.drivers.union(*(model.output_inputs[index] for index in outputs))
        columns = [
            name
            for name in model.differentiable
            if name in needed and dependence.get(name, CONSTANT).on
        ]
        self.plist = [model.differentiable[name] for name in columns]
        self._initial = sorted({p for name in model.states for p in dependence[name].on})
        carriers = {dependence[name].equals: index for index, name in enumerate(columns)}
        for parameter in self._initial:
            if parameter not in carriers:
                carriers[parameter] = len(columns)
                columns.append(model.table[scope.request.free[parameter]])
                self.plist.append(model.unused)
        self._carriers = np.array([carriers[p] for p in self._initial], dtype=np.intp)
        relative = {name for name in columns if dependence[name].equals in scope.logarithmic}
        self.parameter_slots = model.parameter_slots(relative)
        self._column_slots = positions(columns, model.slots)
        self._unit_slots = positions([n if n in relative else ONE for n in columns], model.slots)
        return frozenset().union(*(dependence[name].on for name in columns))

    def begin(
        self, values: Floats, inherited: Floats | None, differentiate: bool
    ) -> tuple[Floats, Floats | None]:
        """Apply the period's changes to the values that it finds, and to their derivatives."""
        values, derivatives = values.copy(), None
        if differentiate:
            derivatives = np.zeros((len(values), len(self.free)))
            derivatives[self._seeds] = 1
            if inherited is not None:
                derivatives[:, : inherited.shape[1]] = inherited
        self._assignment.apply(values, derivatives)
        return values, derivatives

    def chain(self, values: Floats, derivatives: Floats) -> Floats:
        """Shape (columns, this stage's free parameters)."""
        return derivatives[self._column_slots] / values[self._unit_slots, None]

    def initial_sensitivities(self, values: Floats, derivatives: Floats) -> Floats:
        """Shape (columns, states)."""
        sensitivities = np.zeros((len(self.plist), len(self.model.states)))
        if len(self._carriers):
            sensitivities[self._carriers] = derivatives[self.model.state_slots].T[self._carried]
            sensitivities *= values[self._unit_slots, None]
        return sensitivities


def _dependence(formula: sympy.Expr, found: Mapping[str, Dependence]) -> Dependence:
    if isinstance(formula, sympy.Symbol):
        return found.get(formula.name, CONSTANT)
    return Dependence(frozenset().union(*(found.get(n, CONSTANT).on for n in names_in([formula]))))


def plan(
    model: Model, experiments: Sequence[Experiment], logarithmic: Sequence[bool], request: Request
) -> list[Stage]:
    """The stages that the request needs, parents first."""
    scope = Scope(
        model,
        request,
        frozenset(index for index, entry in enumerate(request.free) if logarithmic[entry]),
        {model.table[e]: Dependence(frozenset([i]), i) for i, e in enumerate(request.free)},
    )
    stages: list[Stage] = []
    equilibria: dict[frozenset, Stage] = {}
    order = np.argsort(request.experiment, kind="stable")
    indices, firsts = np.unique(request.experiment[order], return_index=True)
    for index, probes in zip(indices, np.split(order, firsts)[1:], strict=True):
        periods, parent = experiments[index].periods, None
        if periods[0].start == -math.inf:
            key = frozenset(periods[0].changes.items())
            if key not in equilibria:
                equilibria[key] = Stage(scope, None, periods[0], probes[:0], math.inf)
            periods, parent = periods[1:], equilibria[key]
        starts = [period.start for period in periods]
        # A probe at the start of a period sees that period's changes.
        within = np.searchsorted(starts, request.time[probes], side="right") - 1
        if within.min() < 0:
            raise InputError(
                f"Experiment {experiments[index].id!r} starts at time {starts[0]:g}, and has no "
                f"value at time {request.time[probes].min():g}. Start it earlier."
            )
        last = within.max()
        for number, period in enumerate(periods[: last + 1]):
            # A period ends an instant early, so that events at the next start follow its changes.
            end = math.nextafter(starts[number + 1], period.start) if number < last else None
            parent = Stage(scope, parent, period, probes[within == number], end)
            stages.append(parent)
    return [*equilibria.values(), *stages]
