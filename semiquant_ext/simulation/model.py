"""A compiled model, joined to the equations that give its values at the start of a period."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import sympy

from semiquant_ext.simulation.assignment import evaluator, positions
from semiquant_ext.simulation.cache import load_model
from semiquant_ext.simulation.dynamics import FIRES, ID, UNIT, UNUSED, VALUE, reduce_to_dynamics
from semiquant_ext.simulation.periods import Periods, Recipe, start_time
from semiquant_ext.simulation.sbml import read_equations
from semiquant_ext.simulation.switches import find_switches, scheduled_times
from semiquant_ext.tables.formulas import names_in, symbol
from semiquant_ext.tables.study import TIME, Period

# The names of our own slots hold a space, which no id can.
ONE = "number one"


def _flag(index: int | str) -> str:
    return f"event {index}"


def _positions_by_id(compiled: Sequence[str], prefix: str) -> dict[str, int]:
    return {n.removeprefix(prefix): i for i, n in enumerate(compiled) if n.startswith(prefix)}


def _source(compiled: str) -> str:
    """The slot that a compiled parameter is read from."""
    prefix, _, name = compiled.partition("_")
    return {ID: name, VALUE: name, FIRES: _flag(name)}.get(f"{prefix}_", ONE)


class Model:
    """The model's values at an instant lie in one vector, at the positions in ``slots``.

    Nothing here changes after construction, so threads share it.
    """

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.equations = equations = read_equations(recipe.sbml)
        self._periods = Periods(recipe, equations.initial)
        given = recipe.targets.union(recipe.parameters)
        derived = {name for name, value in equations.initial.items() if value.free_symbols}
        dynamics = reduce_to_dynamics(
            recipe.sbml,
            recipe.outputs,
            varying=derived | given,
            assigned=given.union(equations.assigned),
        )
        self.n_outputs = len(recipe.outputs)
        self.drivers = equations.inputs_of(dynamics.drivers)
        self.output_inputs = [equations.inputs_of(names_in([f])) for f in recipe.outputs]
        self.table = self._periods.table

        self.amici = load_model(dynamics)
        self.switches = find_switches(equations) if self.amici.ne else []
        self.states = [name.removeprefix(ID) for name in self.amici.get_state_ids()]
        free, fixed = self.amici.get_free_parameter_ids(), self.amici.get_fixed_parameter_ids()
        self.unused = free.index(UNUSED)
        self.amici.set_parameter_list([self.unused])
        self.differentiable = _positions_by_id(free, VALUE)
        """Each constant's position among AMICI's free parameters."""
        self.units = _positions_by_id(fixed, UNIT)
        self.flags = [_flag(i) for i in range(len(_positions_by_id(fixed, FIRES)))]
        names = [*self._periods.defaults, *self.flags, ONE]
        self.slots = {name: i for i, name in enumerate(names)}
        self.state_slots = positions(self.states, self.slots)
        self.scheduled_times = evaluator(scheduled_times(self.switches), self.slots)
        self.free_slots = positions([_source(name) for name in free], self.slots)
        self.fixed_slots = positions([_source(name) for name in fixed], self.slots)

    def changes(self, period: Period, before: float | None) -> dict[str, sympy.Expr]:
        """Those of ``Periods``, and which events fire."""
        changes = self._periods.changes(period, before, self.states)
        return changes | self._firing(changes, start_time(period), before)

    def _firing(
        self, changes: Mapping[str, sympy.Expr], start: float, before: float | None
    ) -> dict[str, sympy.Expr]:
        """An event fires at a period's start if its trigger turns true there."""
        if not self.flags:
            return {}
        after = {symbol(name): value for name, value in changes.items()}
        after[TIME] = sympy.Float(start)
        flags = {}
        for flag, (trigger, initially) in zip(self.flags, self.equations.triggers, strict=True):
            was = initially if before is None else trigger.xreplace({TIME: sympy.Float(before)})
            turns_true = sympy.And(sympy.Not(was), trigger.xreplace(after))
            flags[flag] = sympy.Piecewise((1, turns_true), (0, True))
        return flags


load = lru_cache(maxsize=32)(Model)
"""Copies of a simulator, and simulators of like studies, share a model within a process."""
