"""Time, evaluations, converged starts and their rate, for each problem and method."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import stats

from benchmark_problems.bench.rates import LEVEL, Tally, rate_ratio, tally
from benchmark_problems.bench.records import Record
from benchmark_problems.bench.report import number
from benchmark_problems.studies.showing import writing as w

_COLOURS = {
    "hierarchical": w.GREEN,
    "joint": w.BLUE,
    "powell": w.ORANGE,
    "barrier": w.YELLOW,
    "pypesto": w.PINK,
    "default": w.GREY,
}
_PANELS = {
    "seconds": "CPU seconds a start",
    "evaluations": "evaluations a start",
    "share": "converged, %",
    "rate": "converged per CPU hour",
}


def show(records: list[Record]) -> w.Page:
    problems = list(dict.fromkeys(record["problem"] for record in records))
    figure, axes = w.panels(len(problems), len(_PANELS), 1.45, sharex="col", sharey="row")
    table = []
    for row, problem in zip(axes, problems, strict=True):
        starts = [record for record in records if record["problem"] == problem]
        counts = tallies(starts)
        for method, count in counts.items():
            own = pd.DataFrame(s for s in starts if s["method"] == method).dropna(subset="batch")
            estimates = _estimates(count, own)
            for ax, panel in zip(row, _PANELS, strict=True):
                _draw(ax, method, *estimates[panel])
            table.append(
                {
                    "Problem": problem,
                    "Method": method,
                    "Converged": f"{count.converged} of {count.starts}",
                    "CPU s a start": count.cpu_seconds / count.starts,
                    "Values": round(own["n_values"].mean()),
                    "Gradients": round(own["n_gradients"].mean()),
                    "Per CPU hour": _interval(*estimates["rate"]),
                    "Hierarchical over this": ""
                    if method == "hierarchical"
                    else _lead(counts, count),
                }
            )
        row[0].set_ylabel(problem, fontweight="bold")
        row[0].invert_yaxis()
    for ax, (panel, words) in zip(axes[-1], _PANELS.items(), strict=True):
        ax.set(xlabel=words, xscale="linear" if panel == "share" else "log")
    return w.Page("Ways to fit, from equal starts", figure, {"methods": pd.DataFrame(table)})


def tallies(starts: list[Record]) -> dict[str, Tally]:
    """Our methods share an objective, and so a best value. pyPESTO has its own."""
    best = tally([start for start in starts if start["method"] != "pypesto"]).best
    counts = {
        method: tally(
            [start for start in starts if start["method"] == method],
            math.inf if method == "pypesto" else best,
        )
        for method in _COLOURS
    }
    return {method: count for method, count in counts.items() if count.starts}


def _estimates(count: Tally, starts: pd.DataFrame) -> dict[str, tuple[float, float, float]]:
    """A mean with the range of the starts, or a share or a rate with its 95% interval."""
    # Exact for a Poisson count, as the interval of a ratio is.
    low = stats.gamma.ppf((1 - LEVEL) / 2, count.converged) if count.converged else 0.0
    counts = np.array([count.converged, low, stats.gamma.ppf((1 + LEVEL) / 2, count.converged + 1)])
    return {
        "seconds": tuple(starts["cpu_seconds"].agg(["mean", "min", "max"])),
        "evaluations": tuple(starts["n_values"].agg(["mean", "min", "max"])),
        "share": w.percent(count.converged, count.starts),
        "rate": tuple(counts * 3600 / count.cpu_seconds),
    }


def _draw(ax: Axes, method: str, value: float, low: float, high: float) -> None:
    if value:
        ax.plot([low, high], [method] * 2, color=_COLOURS[method], lw=1.2)
    # Where nothing converged, a triangle marks the interval's upper end.
    ax.plot(value or high, method, "o" if value else "<", color=_COLOURS[method], ms=5)
    ax.margins(y=0.12)


def _interval(value: float, low: float, high: float) -> str:
    if math.isinf(high):
        return f"{number(low)} or more"
    return f"{number(value)} ({number(low)} to {number(high)})"


def _lead(counts: dict[str, Tally], other: Tally) -> str:
    ours = counts.get("hierarchical")
    if ours is None or not (ours.converged or other.converged):
        return ""
    ratio = rate_ratio(ours, other)
    return _interval(ratio.value, ratio.low, ratio.high)
