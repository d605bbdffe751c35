"""The time of one value and gradient, beside pyPESTO's and beside the bare simulation."""

from time import process_time

import numpy as np
import pypesto

from benchmark_problems.bench import cases
from benchmark_problems.bench.plan import Plan
from benchmark_problems.bench.records import Record, RecordFile, problem_digest
from benchmark_problems.bench.report import Table, number
from benchmark_problems.bench.tools import Case, Ours, Stock, nominal_point
from semiquant_ext.arrays import Floats
from semiquant_ext.errors import SemiquantError
from semiquant_ext.simulation.protocol import Accuracy, Derivatives

# Points differ as an optimiser's do. At one repeated point, pyPESTO's warm-started inner solver
# would have nothing to do.
SPREAD = 0.02
MIN_POINTS = 2
MAX_POINTS = 300
CPU_SECONDS = 12
PARTS = ("pypesto", "semiquant", "default", "bare")
# AMICI's defaults.
TOLERANCES = Accuracy(1e-8, 1e-16, 1e-8, 1e-16, scaled=False)


def synthetic(plan: Plan) -> Table:
    chosen = [cases.bundled(name) for name in plan.chosen(cases.SYNTHETIC)]
    target = "3 times faster than pyPESTO, and at most 15% beyond the bare simulation"
    return _table(plan, "Value and gradient", target, chosen)


def large(plan: Plan) -> Table:
    originals = [cases.published(name, plan.collection) for name in plan.chosen(cases.LARGE)]
    chosen = [each for case in originals for each in (case, cases.with_splines(case, plan.out))]
    return _table(plan, "Value and gradient on large problems", "2 times faster", chosen)


def _table(plan: Plan, title: str, target: str, chosen: list[Case]) -> Table:
    columns = ("pyPESTO, ms", "semiquant_ext, ms", "Ratio", "Default tolerances, ms", "Beyond")
    table = Table(title, target, ("Problem", *columns))
    for case in chosen:
        key = (problem_digest(case.yaml), case.inner_options, Ours().settings, SPREAD)
        figures = RecordFile(plan.out, f"evaluation-{case.name}", *key).once(_measure, plan, case)
        theirs, ours, default, bare = (figures[f"{part}_ms"] for part in PARTS)
        cells = map(number, (theirs, ours, theirs / ours, default))
        table.add(case.name, *cells, f"{default / bare - 1:.0%}", figures=figures)
    return table


def _measure(plan: Plan, case: Case) -> Record:
    """Mean CPU times. The parts take turns at each point, so a busy machine slows them alike.

    Our default tolerances are looser than AMICI's, so the share beyond the simulation is larger.
    """
    theirs, ours, default = Stock(plan.out).load(case), Ours().load(case), Ours().load(case)
    for problem in theirs, ours:
        _set_accuracy(problem, TOLERANCES)
    evaluator = default.objective.evaluator
    mode: Derivatives = "adjoint" if evaluator.uses_adjoint else "forward"

    timings = []
    began = process_time()
    points = (points_near(nominal_point(case, problem), problem) for problem in (theirs, ours))
    for their_point, our_point in zip(*points, strict=True):
        table_values = evaluator.table_values(ours.get_full_vector(our_point))
        marks, values = [process_time()], []
        for problem, point in (theirs, their_point), (ours, our_point), (default, our_point):
            values.append(problem.objective(point, sensi_orders=(0, 1))[0])
            marks.append(process_time())
        # A failed evaluation ends early, and would flatter its tool.
        if np.isfinite(values).all():
            simulation = evaluator.simulator.simulate(evaluator.request, table_values, mode)
            if mode == "adjoint":
                simulation.pull_back(np.ones(len(simulation.values)))
            timings.append(np.diff([*marks, process_time()]))
        if len(timings) > MIN_POINTS and process_time() - began > CPU_SECONDS:
            break
    if len(timings) <= MIN_POINTS:
        raise SemiquantError(f"{case.name}: the two objectives are finite at too few points.")

    # The first round pays for imports and caches.
    means = 1000 * np.mean(timings[1:], axis=0)
    figures = {f"{part}_ms": mean for part, mean in zip(PARTS, means, strict=True)}
    return figures | {"sensitivities": mode, "points": len(timings) - 1}


def points_near(centre: Floats, problem: pypesto.Problem, spread: float = SPREAD) -> Floats:
    """A parameter's steps depend on its id, and not on the tool."""
    steps = [
        np.random.default_rng(list(problem.x_names[i].encode())).normal(0, spread, MAX_POINTS)
        for i in problem.x_free_indices
    ]
    return np.clip(centre + np.transpose(steps), problem.lb, problem.ub)


def _set_accuracy(problem: pypesto.Problem, accuracy: Accuracy) -> None:
    objective = problem.objective
    # With priors, pyPESTO wraps its AMICI objective, and offers no public way to it.
    if isinstance(objective, pypesto.objective.AggregatedObjective):
        objective = objective._objectives[0]
    solver = objective.amici_solver
    solver.set_relative_tolerance(accuracy.rtol)
    solver.set_absolute_tolerance(accuracy.atol)
    solver.set_relative_tolerance_fsa(accuracy.sensitivity_rtol)
    solver.set_absolute_tolerance_fsa(accuracy.sensitivity_atol)
