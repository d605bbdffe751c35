"""What the analyses of a fit say, in the words of the report's first screen."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from semiquant_ext.report.findings import Answer, Estimate, some
from semiquant_ext.uncertainty.profiles import IDENTIFIABLE, STRUCTURALLY
from semiquant_ext.uncertainty.stored import Analyses

_COMMANDS = {
    "profiles": "profile",
    "posterior": "sample",
    "prediction": "predict",
    "verdicts": "verdict",
}
# An approximate interval that spans more than this factor tells no order of magnitude.
_VAGUE = 100.0


def by_id(analysis: Any, column: str = "parameterId") -> dict[str, Any]:
    """The rows of a table, or of an analysis's table. None has no rows."""
    table = getattr(analysis, "table", analysis)
    return {} if table is None else {getattr(row, column): row for row in table.itertuples()}


def knowledge(
    estimates: list[Estimate], fisher: pd.DataFrame | None, analyses: Analyses, has_doubts: bool
) -> Answer:
    """``has_doubts`` if a spline may fit at any rates, which the Fisher matrix cannot see."""
    profiled, quick = by_id(analyses.profiles), by_id(fisher)
    free = [estimate for estimate in estimates if estimate.place != "fixed"]
    unknown = [
        e.id
        for e in free
        if not (
            profiled[e.id].verdict == IDENTIFIABLE
            if e.id in profiled
            else _looks_known(e, quick.get(e.id)) and not (has_doubts and e.place == "outer")
        )
    ]
    headline, advice = f"{len(free) - len(unknown)} of {len(free)}", []
    detail = f"Not {some(unknown)}. " if unknown else ""
    if is_guess := any(estimate.id not in profiled for estimate in free):
        headline = f"Perhaps {headline}"
        detail += "This rests on the Fisher matrix, which is only approximate."
        advice.append("For intervals that hold, run semiquant profile.")
    else:
        detail += "By their profiles."
    if flat := [name for name, row in profiled.items() if row.verdict == STRUCTURALLY]:
        advice.append(
            f"More readings of the same kind cannot pin {some(flat)}. Fix one of them, or measure "
            "something else."
        )
    if stuck := [estimate.id for estimate in free if estimate.bound]:
        detail += f" On a bound: {some(stuck)}."
        advice.append(
            f"Widen the bounds of {some(stuck)}. If an estimate follows its bound, the data "
            "limit it on one side only: fix it, or simplify the model."
        )
    tone: Any = "doubt" if unknown else "plain" if is_guess else "good"
    return Answer("Which parameters are known?", tone, headline, detail, tuple(advice))


def _looks_known(estimate: Estimate, interval: Any) -> bool:
    if interval is None or not np.isfinite(interval.upper - interval.lower):
        return False
    inside = estimate.lower < interval.lower and interval.upper < estimate.upper
    return bool(inside and not 0 < _VAGUE * interval.lower < interval.upper)


def instruments(shapes: dict[str, str], analyses: Analyses) -> Answer:
    question, verdicts = "What is each mapping?", by_id(analyses.verdicts, "observableId")
    advice = []
    if shapes and analyses.posterior is None:
        advice.append("For a band around each mapping, and for predictions, run semiquant sample.")
    if not verdicts:
        if not shapes:
            detail = "semiquant verdict tests whether the readings are as linear as assumed."
            return Answer(question, "plain", "None is estimated", detail)
        looks = [f"{name} {shape.partition(', up to')[0]}" for name, shape in shapes.items()]
        advice.insert(0, "To test whether a simpler mapping will do, run semiquant verdict.")
        return Answer(question, "plain", "Not yet tested", f"By eye: {some(looks)}.", tuple(advice))
    counts = Counter(row.verdict for row in verdicts.values())
    headline = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
    detail = some([f"{name} is {row.verdict}" for name, row in verdicts.items()]) + "."
    if doubted := [name for name, row in verdicts.items() if row.doubt]:
        detail += f" There are doubts on {some(doubted)}."
    if any(row.change and not row.doubt for row in verdicts.values()):
        advice.insert(0, "Make the changes listed under 'What each mapping is', and fit again.")
    return Answer(question, "doubt" if doubted else "good", headline, detail, tuple(advice))


def warnings(analyses: Analyses) -> list[str]:
    found = [
        f"Left out, because it belongs to an earlier best fit: the {name}. "
        f"Run semiquant {_COMMANDS[name]} again."
        for name in analyses.outdated
    ]
    for name in _COMMANDS:
        found += getattr(getattr(analyses, name), "notes", [])
    return list(dict.fromkeys(found))
