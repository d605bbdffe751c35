"""Glycolysis: single starts beside the multi-start, the grid of data, and the penalty."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from benchmark_problems.bench.records import Record
from benchmark_problems.studies.showing import successes
from benchmark_problems.studies.showing import writing as w

_LEADERS = 10
_RECOVERED = {
    "oscillates": "Oscillation",
    "amplitude_recovered": "Amplitude",
    "frequency_recovered": "Frequency",
}


def show(records: list[Record]) -> w.Page:
    parts = {name: w.by_arm([r for r in records if r["part"] == name]) for name in _PARTS}
    figure, (*axes, last) = w.panels(len(parts) + 1, 3, 2.3, width=3.4)
    tables = {name: _PARTS[name](row, parts[name]) for name, row in zip(parts, axes, strict=True)}
    tables |= successes.show(last, records)
    return w.Page("Hybrid models of glycolysis", figure, tables)


def _summary(arm: w.Arm) -> Record:
    starts = arm.starts
    errors = starts["test_nmae"].astype(float).fillna(np.inf)
    return {
        "Successes": f"{successes.succeeded(starts).sum()} of {len(starts)}",
        "95% interval": "{1:.0f} to {2:.0f}%".format(*_share(arm)),
        "Median test NMAE": errors.median(),
        "Of the chosen start": errors.iloc[0],
        "CPU s a start": starts["cpu_seconds"].mean(),
    }


def _share(arm: w.Arm) -> tuple[float, ...]:
    return w.percent(successes.succeeded(arm.starts).sum(), len(arm.starts))


def _strategies(axes: list[Axes], arms: dict[str, w.Arm]) -> pd.DataFrame:
    for ax, (name, arm) in zip(axes, arms.items(), strict=True):
        readings = pd.DataFrame(arm.best["readings"]).query("observableId == 'A3_read'")
        ax.plot("time", "measurement", ".", data=readings, color=w.BLUE, ms=3, label="readings")
        if truth := arm.best.get("truth"):
            ax.plot("time", "A3", "k--", data=truth, lw=1, label="truth")
        if courses := arm.best.get("courses"):
            ax.plot("time", "A3", data=courses, color=w.ORANGE, label="fit")
        ax.set(title=f"{name}: best of {len(arm.starts)}", xlabel="time", ylim=(0, 4))
    axes[0].set_ylabel("ATP (A3)")
    axes[-1].legend(ncols=3, frameon=False, fontsize=7, loc="upper center", columnspacing=1)
    return pd.DataFrame({"Strategy": name, **_summary(arm)} for name, arm in arms.items())


def _grid(axes: list[Axes], arms: dict[str, w.Arm]) -> pd.DataFrame:
    rows = []
    for arm in arms.values():
        points, noise = map(int, arm.best["data_set"].split("_"))
        leaders = arm.starts.head(_LEADERS)
        recovered = {words: leaders[key].eq(True).sum() for key, words in _RECOVERED.items()}
        rows.append({"Points": points, "Noise, %": noise, **_summary(arm), **recovered})
    table = pd.DataFrame(rows)
    shown = table.assign(share=[_share(arm)[0] for arm in arms.values()])
    panels = (
        ("Of the chosen start", "test NMAE of the chosen start", "{:.2f}", "Oranges", 1.0),
        ("share", "successes, %", "{:.0f}", "Greens", 130),
        ("Oscillation", f"oscillating, of the best {len(leaders)}", "{:.0f}", "Greens", 13),
    )
    for ax, (column, title, form, colours, top) in zip(axes, panels, strict=True):
        cells = shown.pivot(index="Noise, %", columns="Points", values=column)
        ax.imshow(cells.clip(upper=0.7 * top), cmap=colours, vmin=0, vmax=top, aspect="auto")
        for (row, place), value in np.ndenumerate(cells.to_numpy()):
            ax.text(place, row, form.format(value), ha="center", va="center", fontsize=8)
        ax.set_xticks(range(cells.shape[1]), cells.columns)
        ax.set_yticks(range(cells.shape[0]), cells.index)
        ax.set(title=title, xlabel="points of each observable")
    axes[0].set_ylabel("noise, %")
    return table


def _penalties(axes: list[Axes], arms: dict[str, w.Arm]) -> pd.DataFrame:
    rows = []
    for name, arm in arms.items():
        share, low, high = _share(arm)
        axes[0].errorbar([name], [share], [[share - low], [high - share]], fmt="o", color=w.GREEN)
        for ax, column in zip(axes[1:], ("test_nmae", "parameter_error"), strict=True):
            values = arm.starts[column].astype(float)
            ax.plot([name] * len(values), values, "_", color=w.GREY)
            ax.plot([name], values[:1], "o", color=w.ORANGE)
            ax.set_yscale("log")
        errors = arm.starts["parameter_error"].astype(float)
        of_parameters = {"Median parameter error": errors.median(), "Of the chosen": errors.iloc[0]}
        rows.append({"Penalty": name, **_summary(arm), **of_parameters})
    titles = "successes, %", "test NMAE (dot: chosen)", "parameter error (dot: chosen)"
    for ax, title in zip(axes, titles, strict=True):
        ax.set(title=title, xlabel="penalty")
        ax.margins(x=0.15)
    return pd.DataFrame(rows)


_PARTS = {"strategy": _strategies, "grid": _grid, "penalty": _penalties}
