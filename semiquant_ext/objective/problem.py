"""Builds the objective and the pyPESTO problem of a layout."""

from typing import Any

import numpy as np
from pypesto import Problem
from pypesto.problem import HierarchicalProblem

from semiquant_ext.errors import InputError, suggest
from semiquant_ext.inner.planning import Plan
from semiquant_ext.objective.adapter import Objective, PriorObjective
from semiquant_ext.objective.evaluator import Evaluator, plan_inner
from semiquant_ext.objective.starts import Startpoints
from semiquant_ext.options import flag
from semiquant_ext.registry import SIMULATORS
from semiquant_ext.simulation.protocol import Accuracy
from semiquant_ext.tables.layout import Layout

INNER_SOLVERS = ("auto", "barrier")
SENSITIVITIES = ("auto", "forward", "adjoint")


def marked_slots(layout: Layout) -> list[int]:
    """The parameters that the user wants solved inside: marked ones, and mappings' coefficients."""
    n_table = len(layout.study.parameters)
    return [s for s, p in enumerate(layout.parameters) if p.estimate and (p.role or s >= n_table)]


def build_objective(
    layout: Layout,
    hierarchical: bool = True,
    inner_solver: str = "auto",
    sensitivities: str = "auto",
    accuracy: Accuracy | None = None,
) -> Objective:
    hierarchical = flag("hierarchical", hierarchical)
    for name, value, valid in (
        ("inner_solver", inner_solver, INNER_SOLVERS),
        ("sensitivities", sensitivities, SENSITIVITIES),
    ):
        if value not in valid:
            raise InputError(f"Unknown {name} {value!r}. {suggest(str(value), valid)}")
    wanted = marked_slots(layout) if hierarchical else []
    plan = plan_inner(layout, wanted, use_barrier=inner_solver == "barrier")
    if inner_solver == "barrier":
        _refuse_beyond_barrier(layout, plan)
    simulator_class, settings = SIMULATORS.resolve(layout.settings.simulator, "simulator")
    simulator = simulator_class(layout.study, layout.outputs, **settings)
    evaluator = Evaluator(layout, simulator, plan, accuracy=accuracy or Accuracy())
    if sensitivities == "adjoint":
        evaluator = evaluator.changed(sensitivities="adjoint")
    options = {"hierarchical": hierarchical, "inner_solver": inner_solver}
    return Objective(evaluator, options | {"sensitivities": sensitivities})


def _refuse_beyond_barrier(layout: Layout, plan: Plan) -> None:
    faults = [
        f"The barrier solver cannot take the mapping of {curve.label}: "
        f"{plan.obstacles[curve.slots[0]]}. Use the inner solver 'auto'."
        for curve in layout.likelihood.curves
        if curve.slots[0] in plan.obstacles
    ]
    if faults:
        raise InputError(*faults)


def build_problem(
    objective: Objective, startpoint_options: dict[str, Any] | None = None, **options: Any
) -> Problem:
    """``options`` go to ``pypesto.Problem``."""
    evaluator = objective.evaluator
    layout, parameters = evaluator.layout, evaluator.parameters
    bounds = np.array([(p.lower, p.upper) for p in layout.parameters]).reshape(-1, 2).T
    # A marked noise scale keeps its floor when it is outer, so both problems share their optimum.
    scales = plan_inner(layout, marked_slots(layout), rough=True).solver.scales
    bounds[0, scales.slots] = scales.lower
    lower, upper = evaluator.scales.from_linear(bounds[:, evaluator.outer])
    fixed = [position for position, parameter in enumerate(parameters) if not parameter.estimate]
    hierarchical = len(evaluator.plan.solver.slots) > 0
    arguments = {
        "objective": objective,
        "lb": lower,
        "ub": upper,
        "x_fixed_indices": fixed,
        "x_fixed_vals": objective.nominal[fixed].tolist(),
        "x_names": [parameter.id for parameter in parameters],
        "x_scales": list(evaluator.scales.names),
        "x_priors_defs": None if layout.priors is None else PriorObjective(evaluator),
        "startpoint_method": Startpoints(**(startpoint_options or {})),
    }
    return (HierarchicalProblem if hierarchical else Problem)(**(arguments | options))
