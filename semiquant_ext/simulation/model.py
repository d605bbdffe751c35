"""A compiled model, joined to the equations that give its values at the start of a period."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import sympy

from semiquant_ext.errors import InputError
from semiquant_ext.simulation.assignment import evaluator, positions
from semiquant_ext.simulation.cache import load_model
from semiquant_ext.simulation.dynamics import FIRES, ID, UNIT, UNUSED, VALUE, reduce_to_dynamics
from semiquant_ext.simulation.sbml import names_in, read_equations, symbol
from semiquant_ext.simulation.switches import find_switches, scheduled_times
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


@dataclass(frozen=True)
class Recipe:
    """What a model takes from a study: nothing that measurements, bounds or numbers change."""

    sbml: str
    version: int
    outputs: tuple[sympy.Expr, ...]
    parameters: tuple[str, ...]
    targets: frozenset[str]
    """The ids that conditions set."""


class Model:
    """The model's values at an instant lie in one vector, at the positions in ``slots``.

    Nothing here changes after construction, so threads share it.
    """

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.equations = equations = read_equations(recipe.sbml)
        given = recipe.targets.union(recipe.parameters)
        if ruled := sorted(given & equations.rules.keys()):
            raise InputError(
                *(
                    f"{name!r} is computed by a rule of the SBML model, so the parameter table "
                    "and the conditions cannot set it. Remove it from them, or remove the rule."
                    for name in ruled
                )
            )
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
        self._defaults = dict.fromkeys(sorted(recipe.targets), sympy.nan) | equations.initial
        own = self._defaults.keys() | names_in(recipe.outputs)
        self.table = [f"table {name}" if name in own else name for name in recipe.parameters]
        """The table's entries, as formulas name them: apart from the model's value of that id."""
        for name, entry in zip(recipe.parameters, self.table, strict=True):
            if entry != name:
                self._defaults[name] = symbol(entry)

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
        self.slots = {name: i for i, name in enumerate([*self._defaults, *self.flags, ONE])}
        self.state_slots = positions(self.states, self.slots)
        self.scheduled_times = evaluator(scheduled_times(self.switches), self.slots)
        self.free_slots = positions([_source(name) for name in free], self.slots)
        self.fixed_slots = positions([_source(name) for name in fixed], self.slots)

    def changes(self, period: Period, before: float | None) -> dict[str, sympy.Expr]:
        """The values that a period starts with, as formulas of those that it finds.

        ``before`` is the time at which the previous period ended; None if this is the first.
        """
        start = period.start if math.isfinite(period.start) else 0.0
        now = {TIME.name: sympy.Float(start)}
        if before is None or self.recipe.version == 1:
            # A v1 condition describes the whole model, and inherits nothing but states.
            kept = set() if before is None else set(self.states) - period.changes.keys()
            definitions = self._defaults | {
                name: formula.xreplace({symbol(name): self._defaults[name]})
                for name, formula in period.changes.items()
            }
            wanted = {name: symbol(name) for name in definitions if name not in kept}
            changes = self.equations.resolve(wanted, definitions | now)
        else:
            changes = self.equations.resolve(period.changes, now)
        return changes | self._firing(changes, start, before)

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
