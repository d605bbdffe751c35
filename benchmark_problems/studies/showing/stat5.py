"""STAT5: each scenario's best fit, and below it what its network has learned."""

import pandas as pd
from matplotlib.axes import Axes

from benchmark_problems.bench.records import Record
from benchmark_problems.studies.showing import writing as w

_OBSERVABLES = {"pSTAT5A": w.BLUE, "pSTAT5B": w.ORANGE, "rSTAT5A": w.GREEN}
_STATES = {"scenario_2": ("AA", "AB", "BB"), "scenario_3": ("K_A", "K_AB", "K_B")}


def show(records: list[Record]) -> w.Page:
    arms = w.by_arm(records)
    figure, axes = w.panels(2, len(arms), 2.2, width=2.1)
    rows, criteria = [], []
    for (top, bottom), (name, arm) in zip(axes.T, arms.items(), strict=True):
        best, words = arm.best, name.replace("_", " ")
        _draw_fit(top, best, list(_OBSERVABLES))
        top.set_title(words)
        _draw_learned(bottom, name, best)
        criteria += [{"scenario": words, **row} for row in best.get("criteria", ())]
        rows.append(
            {
                "Scenario": words,
                "Readings": best["origin"],
                "Starts": len(arm.starts),
                "Negative log-likelihood of the best": arm.starts["nll"].iloc[0],
                "Median": arm.starts["nll"].median(),
                "CPU s a start": arm.starts["cpu_seconds"].mean(),
                "Formula": best.get("formula"),
            }
        )
    axes[0, 0].set_ylabel("reading, %")
    axes[0, 0].legend(fontsize=6.5, frameon=False)
    tables = {"fits": pd.DataFrame(rows), "criteria": pd.DataFrame(criteria)}
    return w.Page("Hybrid models of STAT5", figure, tables)


def _draw_fit(ax: Axes, best: Record, observables: list[str]) -> None:
    readings = pd.DataFrame(best["readings"]).groupby("observableId")
    for name in observables:
        colour = _OBSERVABLES[name]
        ax.plot("time", "measurement", ".", data=readings.get_group(name), color=colour, label="_")
        if courses := best.get("courses"):
            ax.plot("time", name, data=courses, color=colour, lw=1.2)
    ax.set_xlabel("time, min")


def _draw_learned(ax: Axes, name: str, best: Record) -> None:
    if "terms" in best:
        ax.plot("input AA_nuclear", "term export_AA", data=best["terms"], color=w.PINK)
        ax.set(xlabel="nuclear A-A dimer", title="learned export rate")
    elif name in _STATES and best.get("courses"):
        for state, colour in zip(_STATES[name], (w.YELLOW, w.PINK, w.GREY), strict=True):
            ax.plot("time", state, data=best["courses"], color=colour)
        ax.set(xlabel="time, min", title="unobserved species")
        ax.legend(fontsize=6.5, frameon=False)
    else:
        _draw_fit(ax, best, ["rSTAT5A"])
        ax.set_title("rSTAT5A alone")
