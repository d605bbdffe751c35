"""The values with which each period of an experiment starts, whatever integrates it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import sympy

from semiquant_ext.errors import InputError
from semiquant_ext.simulation.sbml import read_equations
from semiquant_ext.tables.formulas import names_in, symbol
from semiquant_ext.tables.study import TIME, Experiment, Period, Study


@dataclass(frozen=True)
class Recipe:
    """What a model takes from a study: nothing that measurements, bounds or numbers change."""

    sbml: str
    version: int
    outputs: tuple[sympy.Expr, ...]
    parameters: tuple[str, ...]
    targets: frozenset[str]
    """The ids that conditions set."""

    @classmethod
    def of(cls, study: Study, outputs: Sequence[sympy.Expr]) -> "Recipe":
        ids = tuple(parameter.id for parameter in study.parameters)
        files = study.files
        return cls(files.sbml, files.version, tuple(outputs), ids, study.condition_targets)


class Periods:
    def __init__(self, recipe: Recipe, initial: Mapping[str, sympy.Expr]) -> None:
        """``initial`` is the model's own value of each quantity."""
        self._equations, self._version = read_equations(recipe.sbml), recipe.version
        if ruled := sorted(recipe.targets.union(recipe.parameters) & self._equations.rules.keys()):
            raise InputError(
                *(
                    f"{name!r} is computed by a rule of the SBML model, so the parameter table "
                    "and the conditions cannot set it. Remove it from them, or remove the rule."
                    for name in ruled
                )
            )
        self.defaults = dict.fromkeys(sorted(recipe.targets), sympy.nan) | dict(initial)
        own = self.defaults.keys() | names_in(recipe.outputs)
        self.table = [f"table {name}" if name in own else name for name in recipe.parameters]
        """The table's entries, as formulas name them: apart from the model's value of that id."""
        for name, entry in zip(recipe.parameters, self.table, strict=True):
            if entry != name:
                self.defaults[name] = symbol(entry)

    def changes(
        self, period: Period, before: float | None, states: Iterable[str]
    ) -> dict[str, sympy.Expr]:
        """The values that a period starts with, as formulas of those that it finds.

        ``before`` is the time at which the previous period ended; None if this is the first.
        """
        now = {TIME.name: sympy.Float(start_time(period))}
        if before is not None and self._version > 1:
            return self._equations.resolve(period.changes, now)
        # A v1 condition describes the whole model, and inherits nothing but states.
        kept = set() if before is None else set(states) - period.changes.keys()
        definitions = self.defaults | {
            name: formula.xreplace({symbol(name): self.defaults[name]})
            for name, formula in period.changes.items()
        }
        wanted = {name: symbol(name) for name in definitions if name not in kept}
        return self._equations.resolve(wanted, definitions | now)


def start_time(period: Period) -> float:
    """A pre-equilibration starts at 0."""
    return period.start if math.isfinite(period.start) else 0.0


def require_started(experiment: Experiment, start: float, time: float) -> None:
    if not time >= start:
        raise InputError(
            f"Experiment {experiment.id!r} is simulated from time {start:g}, and has no value at "
            f"time {time:g}. Start it earlier."
        )
