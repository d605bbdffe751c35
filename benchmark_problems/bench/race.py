"""The headline: converged starts per CPU hour, beside pyPESTO's."""

import math
from dataclasses import asdict, replace

from benchmark_problems.bench import cases
from benchmark_problems.bench.arm import Arm
from benchmark_problems.bench.plan import Plan
from benchmark_problems.bench.rates import geometric_mean, rate_ratio, tally
from benchmark_problems.bench.report import Table, rate, ratio_cells
from benchmark_problems.bench.tools import PAPER_SPLINE, Case, Ours, Stock

# Stopping at the k-th success overstates a rate by up to k / (k - 1), which favours pyPESTO.
ENOUGH_FOR_PYPESTO = 10
ENOUGH_FOR_US = 100
REAL_DATA_BUDGET_SHARE = 4 / 15


def defaults(plan: Plan) -> Table:
    pairs = [(case, case) for case in map(cases.bundled, plan.chosen(cases.SYNTHETIC))]
    target = "15 times on each, 50 times in the geometric mean"
    return _race(plan, "default settings", target, pairs)


def paper_spline(plan: Plan) -> Table:
    pairs = [
        (case, replace(case, inner_options=PAPER_SPLINE))
        for case in map(cases.bundled, plan.chosen(cases.SYNTHETIC))
    ]
    return _race(plan, "the paper's spline on both sides", "5 times on each", pairs)


def like_for_like(plan: Plan) -> Table:
    shared = [cases.like_for_like(name, plan.out) for name in plan.chosen(cases.SYNTHETIC)]
    title = "known sigma, 7 knots, regularised"
    return _race(plan, title, "5 times on each", [(case, case) for case in shared])


def real_data(plan: Plan) -> Table:
    shared = [cases.published(name, plan.collection) for name in plan.chosen(cases.REAL)]
    plan = replace(plan, budget=plan.budget * REAL_DATA_BUDGET_SHARE)
    pairs = [(case, case) for case in shared]
    return _race(plan, "real quantitative data", "3 times", pairs, same_objective=True)


def _race(
    plan: Plan,
    title: str,
    target: str,
    pairs: list[tuple[Case, Case]],
    same_objective: bool = False,
) -> Table:
    """Each pair holds pyPESTO's case, then ours."""
    columns = ("Problem", "pyPESTO", "semiquant_ext", "Ratio", "95% interval")
    table = Table(f"Converged starts per CPU hour: {title}", target, columns)
    ratios = []
    for their_case, our_case in pairs:
        arms = Arm(plan.out, Stock(plan.out), their_case), Arm(plan.out, Ours(), our_case)
        limits = (plan.budget, ENOUGH_FOR_PYPESTO), (plan.our_budget, ENOUGH_FOR_US)
        for arm, (minutes, enough) in zip(arms, limits, strict=True):
            if arm.tool.name in plan.tools:
                arm.run(minutes, enough)
        records = [arm.records.read() for arm in arms]
        best = min(tally(side).best for side in records) if same_objective else math.inf
        theirs, ours = (tally(side, best) for side in records)
        ratio = rate_ratio(ours, theirs) if ours.starts and theirs.starts else None
        ratios.append(ratio)
        figures = {
            "pypesto": asdict(theirs),
            "semiquant": asdict(ours),
            "ratio": ratio and asdict(ratio),
        }
        table.add(our_case.name, rate(theirs), rate(ours), *ratio_cells(ratio), figures=figures)
    known = [ratio for ratio in ratios if ratio]
    if len(known) == len(ratios) > 1:
        mean = geometric_mean(known)
        table.add("geometric mean", "", "", *ratio_cells(mean), figures={"ratio": asdict(mean)})
    return table
