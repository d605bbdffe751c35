"""Starting an experiment part-way, from a given state.

The state must be all that the experiment remembers of its past. Its constants follow from the
periods so far, with no integration.
"""

from collections.abc import Sequence

import sympy

from semiquant_ext.simulation.model import Model
from semiquant_ext.simulation.sbml import Equations
from semiquant_ext.tables.formulas import names_in, symbol
from semiquant_ext.tables.study import Experiment, Period


def obstacle(equations: Equations, version: int, experiment: Experiment) -> str | None:
    label = f"Experiment {experiment.id!r} cannot be cut into segments"
    if equations.algebraic:
        return f"{label}: the model has algebraic rules, so its states cannot be chosen freely."
    if not equations.changing:
        return f"{label}: the model has no states."
    # A v1 condition reads nothing from the period before it.
    for period in experiment.periods[1:] if version > 1 else ():
        for name, formula in period.changes.items():
            sources = equations.inputs_of(names_in([formula])) & equations.changing
            if sources and name not in equations.changing:
                return (
                    f"{label}: at time {period.start:g} it sets the constant {name!r} from the "
                    f"state {min(sources)!r}, which a later segment does not know."
                )
    return None


def changes_at_cut(model: Model, periods: Sequence[Period]) -> dict[str, sympy.Expr]:
    """The constants during the last of these periods, as formulas of the parameter table."""
    total = model.changes(periods[0], None)
    for period in periods[1:]:
        before = {symbol(name): formula for name, formula in total.items()}
        total |= {n: f.xreplace(before) for n, f in model.changes(period, period.start).items()}
    return total | dict.fromkeys(model.flags, sympy.S.Zero)
