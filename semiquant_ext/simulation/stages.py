"""A stage is one period of an experiment: one AMICI run, from its parent's final state.

AMICI integrates one sensitivity per *column*: the response to one compiled parameter, plus that
to a given change of the initial state. With R these responses, the derivatives by the free
parameters are ``R @ chain``, where a row of ``chain`` is the gradient of the column's parameter.
The initial state's derivative by a free parameter rides on a column whose parameter *is* that
one; if there is no such column, it gets one whose parameter does nothing.

A column's parameter is measured in a *unit* of about its own size, so that all responses have the
size of the states. Units are powers of two, which change no digit.
"""

from collections import ChainMap
from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import sympy

from semiquant_ext.arrays import Floats, Ints
from semiquant_ext.simulation.assignment import Assignment, positions
from semiquant_ext.simulation.model import Model
from semiquant_ext.simulation.protocol import Request
from semiquant_ext.simulation.switches import entangled
from semiquant_ext.tables.formulas import names_in


class Dependence(NamedTuple):
    """How a value depends on the request's free parameters, each named by its position there."""

    on: frozenset[int] = frozenset()
    equals: int | None = None


CONSTANT = Dependence()


@dataclass(frozen=True)
class Scope:
    """What the stages of one request share."""

    model: Model
    request: Request
    inputs: Mapping[str, int]
    """The name in formulas of each entry of the parameter vector, and its position there."""
    dependence: MutableMapping[str, Dependence]
    """Of the inputs that are free."""
    least_units: Floats
    """Of the free parameters."""


class Status(NamedTuple):
    """The model's values at one instant. The stage's own inputs follow them."""

    values: Floats
    derivatives: Floats | None = None
    """Shape (values, the stage's free parameters)."""
    units: Floats = np.empty(0)
    """Of the stage's columns."""


class Stage:
    """Holds index arrays, resolved once. Nothing here changes after construction."""

    def __init__(
        self,
        scope: Scope,
        parent: "Stage | None",
        changes: Mapping[str, sympy.Expr],
        span: tuple[float, float | None],
        probes: Ints,
    ) -> None:
        """The ``span`` ends where a later stage takes over, and at None if none does."""
        self.model = model = scope.model
        self.parent, self.probes = parent, probes
        self.start, self.end = span
        self.depth: int = parent.depth + 1 if parent else 0
        times = scope.request.time[probes]
        self.times = np.unique(times if self.end is None else np.append(times, self.end))
        self.waits = bool(model.switches) and self.end is None and bool(np.isinf(self.times[-1]))
        """A steady state is sought only after the last scheduled switch, at ``times[-2]``."""
        if self.waits:
            self.times = np.insert(self.times, -1, self.times[:-1].max(initial=self.start))
        self.time_index = np.searchsorted(self.times, times)
        self.output_index = scope.request.output[probes]
        self.with_states = self.end is not None or bool(self.output_index.max() >= model.n_outputs)

        used = names_in(changes.values())
        inputs = sorted(used - model.slots.keys())
        slots = model.slots | {name: len(model.slots) + i for i, name in enumerate(inputs)}
        self._inputs = positions(inputs, scope.inputs)
        self._blank = np.ones(len(model.slots))
        found = parent.dependence if parent else scope.dependence
        live = {name for name in used if found.get(name, CONSTANT).on}
        self._assignment = Assignment(changes, slots, live)
        changed = {name: _dependence(formula, found) for name, formula in changes.items()}
        self.dependence: MutableMapping[str, Dependence] = ChainMap(changed, found)

        reached, unattached = self._choose_columns(scope)
        # The parent's parameters come first, so that its derivatives are copied as one block.
        inherited = parent.free if parent else np.empty(0, dtype=np.intp)
        new = sorted(reached.union(*(d.on for d in changed.values())).difference(inherited))
        self.free: Ints = np.array([*inherited, *new], dtype=np.intp)
        """The positions of this stage's parameters among the request's free ones."""
        local = {int(parameter): index for index, parameter in enumerate(self.free)}
        seeded = {
            slots[name]: local[p] for name in live.intersection(inputs) for p in found[name].on
        }
        self._seeds = np.array([[*seeded], [*seeded.values()]], dtype=np.intp)
        self._carried = np.array([local[p] for p in self._initial], dtype=np.intp)
        self._unattached = scope.request.free[unattached]
        self._unattached_chain = np.equal.outer(unattached, self.free).astype(float)
        self.positions = scope.request.free[self.free]
        """Of this stage's parameters in the parameter vector."""
        self.least_units = scope.least_units[self.free]
        self.by_differences: bool = bool(parent and parent.by_differences) or self._unsafe()
        changed |= dict.fromkeys(model.states, Dependence(reached))

    def _unsafe(self) -> bool:
        """Whether AMICI's sensitivities may be wrong. Version 1.0 crashes on algebraic states."""
        model = self.model

        def movers(name: str) -> frozenset:
            if name in model.states:
                return frozenset([name])
            return self.dependence.get(name, CONSTANT).on

        return bool(self.plist) and (model.equations.algebraic or entangled(model.switches, movers))

    def _choose_columns(self, scope: Scope) -> tuple[frozenset[int], list[int]]:
        """Return the free parameters that the columns depend on, and those with an idle column."""
        model, dependence = self.model, self.dependence
        outputs = np.unique(self.output_index[self.output_index < model.n_outputs])
        needed = model.drivers.union(*(model.output_inputs[index] for index in outputs))
        names = [n for n in model.differentiable if n in needed and dependence[n].on]
        self._column_slots = positions(names, model.slots)
        self._value_positions = positions(names, model.differentiable)
        self._unit_positions = positions(names, model.units)

        columns = [dependence[name].equals for name in names]
        self._initial = sorted({p for name in model.states for p in dependence[name].on})
        unattached = sorted(set(self._initial).difference(columns))
        columns += unattached
        self.plist = self._value_positions.tolist() + [model.unused] * len(unattached)
        self._carriers = np.array([columns.index(p) for p in self._initial], dtype=np.intp)
        self._least_units = np.array([1.0 if p is None else scope.least_units[p] for p in columns])
        return frozenset(self._initial).union(*(dependence[name].on for name in names)), unattached

    def begin(self, parameters: Floats, found: Status | None, differentiate: bool) -> Status:
        """Apply the period's changes to the values that it finds, and to their derivatives."""
        n_slots = len(self._blank)
        values = self._blank if found is None else found.values[:n_slots]
        values = np.concatenate((values, parameters[self._inputs]))
        if not differentiate or self.by_differences:
            self._assignment.apply(values, None)
            return Status(values)
        derivatives = np.zeros((len(values), len(self.free)))
        derivatives[self._seeds[0], self._seeds[1]] = 1
        if found is not None and found.derivatives is not None:
            derivatives[:n_slots, : found.derivatives.shape[1]] = found.derivatives[:n_slots]
        self._assignment.apply(values, derivatives)
        sizes = np.concatenate((values[self._column_slots], parameters[self._unattached]))
        _, exponents = np.frexp(np.maximum(np.abs(sizes), self._least_units))
        return Status(values, derivatives, np.ldexp(1.0, exponents))

    def lineage(self) -> list["Stage"]:
        return [*self.parent.lineage(), self] if self.parent else [self]

    def compiled_parameters(self, status: Status) -> tuple[Floats, Floats]:
        """AMICI's free and fixed parameters."""
        free, fixed = status.values[self.model.free_slots], status.values[self.model.fixed_slots]
        if status.derivatives is not None:
            units = status.units[: len(self._column_slots)]
            free[self._value_positions] /= units
            fixed[self._unit_positions] = units
        return free, fixed

    def chain(self, status: Status) -> Floats:
        """Shape (columns, this stage's free parameters)."""
        assert status.derivatives is not None
        rows = np.concatenate((status.derivatives[self._column_slots], self._unattached_chain))
        return rows / status.units[:, None]

    def initial_sensitivities(self, status: Status) -> Floats:
        """Shape (columns, states)."""
        assert status.derivatives is not None
        sensitivities = np.zeros((len(self.plist), len(self.model.states)))
        if len(self._carriers):
            by_parameter = status.derivatives[self.model.state_slots].T
            sensitivities[self._carriers] = by_parameter[self._carried]
            sensitivities *= status.units[:, None]
        return sensitivities


def _dependence(formula: sympy.Expr, found: Mapping[str, Dependence]) -> Dependence:
    if isinstance(formula, sympy.Symbol):
        return found.get(formula.name, CONSTANT)
    return Dependence(frozenset().union(*(found.get(n, CONSTANT).on for n in names_in([formula]))))
