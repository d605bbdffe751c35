"""A compiled model, joined to the equations that give its values at the start of a period."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache

import sympy

from semiquant_ext.arrays import Ints
from semiquant_ext.errors import InputError
from semiquant_ext.simulation.assignment import positions
from semiquant_ext.simulation.cache import load_model
from semiquant_ext.simulation.dynamics import FIRES, ID, UNIT, UNUSED, VALUE, reduce_to_dynamics
from semiquant_ext.simulation.sbml import Equations, names_in, symbol
from semiquant_ext.tables.study import TIME, Period

# The names of our own slots hold a space, which no id can.
ONE = "number one"


def _flag(index: int) -> str:
    return f"event {index}"


@dataclass(frozen=True)
class Recipe:
    """What a model takes from a study: nothing that measurements, bounds or numbers change."""

    sbml: str
    version: int
    outputs: tuple[sympy.Expr, ...]
    parameters: tuple[str, ...]
    targets: frozenset[str]
    """The ids that conditions set."""
    formula_targets: frozenset[str]
    """Those that some condition sets to more than a number."""
    restarts: bool
    """Whether some experiment has several periods."""


class Model:
    """All numbers that a period starts from lie in one vector, at the positions in ``slots``.

    The parameter table comes first. Nothing here changes after construction, so threads share it.
    """

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self._equations = equations = Equations(recipe.sbml)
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
            varying=derived | recipe.formula_targets | set(recipe.parameters),
            assigned=given.union(equations.assigned),
            restarts=recipe.restarts,
        )
        self.drivers = equations.inputs_of(dynamics.drivers)
        self.output_inputs = [equations.inputs_of(names_in([f])) for f in recipe.outputs]
        self._defaults = dict.fromkeys(sorted(recipe.targets), sympy.nan) | equations.initial
        # Where the model or a condition can change a value, the table's entry keeps its own slot.
        self.table = [f"table {n}" if n in self._defaults else n for n in recipe.parameters]
        for name, entry in zip(recipe.parameters, self.table, strict=True):
            if entry != name:
                self._defaults[name] = symbol(entry)

        self.amici = load_model(dynamics)
        self._free = self.amici.get_free_parameter_ids()
        self._fixed = self.amici.get_fixed_parameter_ids()
        self.states = [name.removeprefix(ID) for name in self.amici.get_state_ids()]
        self.unused = self._free.index(UNUSED)
        self.amici.set_parameter_list([self.unused])
        self.differentiable = {
            name.removeprefix(VALUE): i for i, name in enumerate(self._free) if name != UNUSED
        }
        """Each constant's position among AMICI's free parameters."""
        self._flags = [_flag(i) for i in range(sum(n.startswith(FIRES) for n in self._fixed))]
        names = [*self.table, *self._defaults, *self._flags, ONE]
        self.slots = {name: index for index, name in enumerate(names)}
        self.state_slots = positions(self.states, self.slots)

    def parameter_slots(self, relative: Collection[str]) -> tuple[Ints, Ints]:
        """Where AMICI's free and fixed parameters are read from.

        The ``relative`` constants are their own unit, and the others have the unit one.
        """
        source = {UNUSED: ONE} | {f"{FIRES}{i}": flag for i, flag in enumerate(self._flags)}
        for name in self.differentiable:
            pair = (name, ONE) if name in relative else (ONE, name)
            source[UNIT + name], source[VALUE + name] = pair
        free, fixed = (
            positions([source.get(name, name.removeprefix(ID)) for name in ids], self.slots)
            for ids in (self._free, self._fixed)
        )
        return free, fixed

    def changes(self, period: Period, start: float, before: float | None) -> dict[str, sympy.Expr]:
        """The values that a period starts with, as formulas of those that it finds.

        ``before`` is the time at which the previous period ended; None if this is the first.
        """
        now = {TIME.name: sympy.Float(start)}
        if before is None or self.recipe.version == 1:
            # A v1 condition describes the whole model, and inherits nothing but states.
            kept = set() if before is None else set(self.states) - period.changes.keys()
            definitions = self._defaults | {
                name: formula.xreplace({symbol(name): self._defaults[name]})
                for name, formula in period.changes.items()
            }
            wanted = {name: symbol(name) for name in definitions if name not in kept}
            changes = self._equations.resolve(wanted, definitions | now)
        else:
            changes = self._equations.resolve(period.changes, now)
        return changes | self._firing(changes, start, before)

    def _firing(
        self, changes: Mapping[str, sympy.Expr], start: float, before: float | None
    ) -> dict[str, sympy.Expr]:
        """An event fires at a period's start if its trigger turns true there."""
        if not self._flags:
            return {}
        after = {symbol(name): value for name, value in changes.items()}
        after[TIME] = sympy.Float(start)
        flags = {}
        for flag, (trigger, initially) in zip(self._flags, self._equations.triggers, strict=True):
            was = initially if before is None else trigger.xreplace({TIME: sympy.Float(before)})
            turns_true = sympy.And(sympy.Not(was), trigger.xreplace(after))
            flags[flag] = sympy.Piecewise((1, turns_true), (0, True))
        return flags


load = lru_cache(maxsize=32)(Model)
"""Copies of a simulator, and simulators of like studies, share a model within a process."""
