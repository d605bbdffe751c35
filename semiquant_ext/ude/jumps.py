"""Where a model jumps. An integration stops there, so that it misses no pulse.

Derivatives are right across a jump at a time that the constants give. A jump that the states set
off is refused.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import sympy
from sympy.core.relational import Relational

from semiquant_ext.simulation.sbml import Equations, triggered_events
from semiquant_ext.simulation.switches import Switch, scheduled_times
from semiquant_ext.tables.formulas import names_in, symbol
from semiquant_ext.tables.study import TIME
from semiquant_ext.ude.kinetics import Formulas, unsupported

_STEPS = (sympy.floor, sympy.ceiling, sympy.sign, sympy.Mod, sympy.Heaviside)
_REMEDY = "Compare time with constants, or write the switch as a steep sigmoid."


class Event(NamedTuple):
    trigger: sympy.Basic
    initially: bool
    changes: Formulas


def read_events(equations: Equations, given: Mapping[str, sympy.Expr]) -> list[Event]:
    model, events = equations.document.getModel(), []
    for event, trigger in zip(triggered_events(model), equations.triggers, strict=True):
        assignments = [a for a in event.getListOfEventAssignments() if a.isSetMath()]
        changes = equations.resolve(
            {a.getVariable(): equations.formula(a) for a in assignments}, {}
        )
        if event.isSetDelay() or event.isSetPriority() or any(map(model.getCompartment, changes)):
            raise unsupported(
                "an event with a delay or a priority, or one that resizes a compartment",
                "Write it as a period of the experiment.",
            )
        if shared := sorted(given.keys() & {*changes, *names_in([*changes.values(), trigger[0]])}):
            raise unsupported(
                f"an event that uses {shared[0]!r}, whose value a network gives",
                "Drop one of them.",
            )
        events.append(Event(*trigger, changes))
    return events


def jump_times(
    formulas: Iterable[sympy.Expr], events: list[Event], moving: Collection[str]
) -> list[sympy.Expr]:
    """``moving`` are the ids other than time whose values change during an integration."""
    comparisons = set().union(*(event.trigger.atoms(Relational) for event in events))
    for formula in formulas:
        for step in formula.atoms(*_STEPS):
            if not names_in([step]).isdisjoint(moving):
                raise unsupported(f"the step {step}", _REMEDY)
        for cases in formula.atoms(sympy.Piecewise):
            conditions = set().union(*(case.cond.atoms(Relational) for case in cases.args))
            comparisons |= {
                comparison
                for comparison in conditions
                if not _is_seamless(cases, comparison, names_in([comparison]).intersection(moving))
            }
    times = []
    for comparison in sorted(comparisons, key=str):
        own = scheduled_times([Switch(frozenset([comparison.lhs - comparison.rhs]))])
        if not names_in([comparison]).isdisjoint(moving) or (comparison.has(TIME) and not own):
            raise unsupported(f"the jump at {comparison}", _REMEDY)
        times += own
    return list(dict.fromkeys(times))


def _is_seamless(cases: sympy.Piecewise, comparison: Relational, states: set[str]) -> bool:
    """Whether the cases meet where a comparison of states turns, as those of max(x, 0) do."""
    gap = comparison.lhs - comparison.rhs
    jump = cases.xreplace({comparison: sympy.true}) - cases.xreplace({comparison: sympy.false})
    for state in map(symbol, sorted(states)):
        if not (slope := gap.diff(state)).has(state) and slope != 0:
            exact = sympy.nsimplify(jump.subs(state, -gap.subs(state, 0) / slope), rational=True)
            return sympy.simplify(exact) == 0
    return False
