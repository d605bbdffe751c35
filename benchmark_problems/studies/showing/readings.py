"""The shape of each measured observable's spline, and the parameters with and without splines."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from benchmark_problems.bench.records import Record
from benchmark_problems.studies.showing import writing as w

_DETERMINED = 10
"""The ends of a determined parameter's 95% interval differ by a smaller factor."""
_HEADINGS = {
    "problem": "Problem",
    "observableId": "Observable",
    "nll_gain": "Spline's gain in log-likelihood",
    "aicc_gain": "In AICc",
    "bent": "Taken as bent",
    "verdict": "Verdict",
    "pLinear": "p of a line",
    "formula": "Formula",
    "doubt": "Doubt",
}


def show(records: list[Record]) -> w.Page:
    problems = list(dict.fromkeys(record["problem"] for record in records))
    observables = [record for record in records if "observableId" in record]
    refits = [record for record in records if "splines" in record]
    figure, axes = w.panels(2, len(problems), 2.7)
    for (top, bottom), problem in zip(axes.T, problems, strict=True):
        _draw_curves(top, [r for r in observables if r["problem"] == problem and "curve" in r])
        _draw_moves(bottom, [r for r in refits if r["problem"] == problem])
        top.set(title=problem, xlabel="output, share of its range")
    axes[0, 0].set_ylabel("spline, share of its rise")
    axes[1, 0].set_ylabel("log10 estimate with splines")
    tables = {
        "observables": pd.DataFrame(observables, columns=list(_HEADINGS)).rename(columns=_HEADINGS),
        "moves": pd.DataFrame(map(_moves, refits)),
        "parameters": pd.DataFrame(
            {"problem": refit["problem"], "splines": " ".join(refit["splines"]), **row}
            for refit in refits
            for row in _parameters(refit).to_dict("records")
        ),
    }
    return w.Page("Measured readings", figure, tables)


def _short(observable: str) -> str:
    return observable.removeprefix("observable_")


def _parameters(refit: Record) -> pd.DataFrame:
    table = pd.DataFrame(refit["parameters"])
    with np.errstate(all="ignore"):
        move = np.abs(np.log10(table["after"] / table["estimate"]))
    return table.assign(move=move, determined=table["upper"] < _DETERMINED * table["lower"])


def _moves(refit: Record) -> Record:
    table = _parameters(refit)
    sure = table[table["determined"]]
    return {
        "Problem": refit["problem"],
        "Splines for": ", ".join(map(_short, refit["splines"])),
        "Negative log-likelihood": "{before:.2f} to {after:.2f}".format(**refit["nll"]),
        "Determined parameters": f"{len(sure)} of {len(table)}",
        "Their median move, factor": 10 ** sure["move"].median(),
        "Their largest": 10 ** sure["move"].max(),
        "Leave their interval": (~sure["after"].between(sure["lower"], sure["upper"])).sum(),
        "Median move of all": 10 ** table["move"].median(),
    }


def _draw_curves(ax: Axes, observables: list[Record]) -> None:
    ax.plot([0, 1], [0, 1], "k:", lw=0.8)
    for record in observables:
        curve = np.array(record["curve"])
        shape = (curve - curve.min()) / (np.ptp(curve) or 1.0)
        label = _short(record["observableId"])
        style = {"lw": 2.2} if record["bent"] else {"lw": 1, "ls": "--"}
        ax.plot(np.linspace(0, 1, len(shape)), shape, label=label, **style)
    ax.set(ylim=(-0.03, 1.45), yticks=[0, 0.5, 1])
    ax.legend(fontsize=6.5, frameon=False, loc="upper left", ncols=2, columnspacing=0.8)


def _draw_moves(ax: Axes, refits: list[Record]) -> None:
    """The last refit has a spline for every observable."""
    ax.axline((0, 0), slope=1, color="k", ls=":", lw=0.8)
    ax.set_xlabel("log10 estimate as given")
    for refit in refits[-1:]:
        for sure, part in _parameters(refit).groupby("determined"):
            points = np.log10(part[["estimate", "after"]].where(lambda values: values > 0))
            label, fill = ("determined", w.BLUE) if sure else ("others", "none")
            ax.plot(*points.to_numpy().T, "o", color=w.BLUE, mfc=fill, ms=4, label=label)
        ax.legend(fontsize=6.5, frameon=False, loc="upper left")
