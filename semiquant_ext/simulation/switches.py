"""The instants at which a model jumps: its events, and the conditions of its piecewise terms."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import permutations

import libsbml
import sympy

from semiquant_ext.simulation.sbml import Equations, nodes, triggered_events
from semiquant_ext.tables.formulas import names_in
from semiquant_ext.tables.study import TIME


@dataclass(frozen=True)
class Switch:
    gaps: frozenset[sympy.Expr]
    """For each of its comparisons, one side less the other."""
    targets: frozenset[str] = frozenset()
    """What it assigns to, if it is an event."""


def find_switches(equations: Equations) -> list[Switch]:
    model = equations.document.getModel()
    events = [
        Switch(
            _gaps(equations, [event.getTrigger()]),
            frozenset(change.getVariable() for change in event.getListOfEventAssignments()),
        )
        for event in triggered_events(model)
    ]
    laws = [reaction.getKineticLaw() for reaction in model.getListOfReactions()]
    pieces = _gaps(equations, [*model.getListOfRules(), *filter(None, laws)])
    return events + [Switch(frozenset([gap])) for gap in pieces]


def _gaps(equations: Equations, elements: Iterable[libsbml.SBase]) -> frozenset[sympy.Expr]:
    gaps = set()
    for element in elements:
        for node in filter(libsbml.ASTNode.isRelational, nodes(element.getMath())):
            left, right = (equations.formula(element, node.getChild(side)) for side in (0, 1))
            if isinstance(left, sympy.Expr) and isinstance(right, sympy.Expr):
                (gap,) = equations.resolve({"gap": left - right}, {}).values()
                gaps.add(-gap if gap.could_extract_minus_sign() else gap)
    return frozenset(gaps)


def entangled(switches: list[Switch], movers: Callable[[str], frozenset]) -> bool:
    """Whether a switch that the parameters move in time can coincide with another, or set it off.

    AMICI's sensitivities can be wrong there. ``movers`` names what moves the value of an id.
    """
    inputs = [names_in(switch.gaps) for switch in switches]
    moved_by = [frozenset().union(*map(movers, names)) for names in inputs]
    return any(
        moved_by[i] and (moved_by[i] & moved_by[j] or switches[i].targets & inputs[j])
        for i, j in permutations(range(len(switches)), 2)
    )


def scheduled_times(switches: list[Switch]) -> list[sympy.Expr]:
    """The times that comparisons such as ``time > delay`` name."""
    slopes = {gap: gap.diff(TIME) for switch in switches for gap in switch.gaps}
    return [
        -gap.subs(TIME, 0) / slope
        for gap, slope in slopes.items()
        if slope != 0 and not slope.has(TIME, sympy.Derivative)
    ]
