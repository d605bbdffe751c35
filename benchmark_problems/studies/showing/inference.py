"""The parameters' distance from the truth, against the number of unknown mappings."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from benchmark_problems.bench.records import Record
from benchmark_problems.studies.showing import writing as w

_COLOURS = {"known": w.BLUE, "spline": w.GREEN, "linear": w.ORANGE, "discarded": w.PINK}
# The first is the paper's. A few parameters that the readings leave open make most of it.
_MEASURES = {
    "distance": lambda errors: np.linalg.norm(errors, axis=1) / errors.shape[1],
    "median error": lambda errors: np.median(np.abs(errors), axis=1),
}


def show(records: list[Record]) -> w.Page:
    frame = pd.DataFrame(records)
    frame["count"] = frame["unknown"].map(len)
    problems = frame.groupby("problem", sort=False)
    figure, axes = w.panels(len(_MEASURES), len(problems), 2.2, sharex="col")
    rows: dict[str, list[Record]] = {name: [] for name in _MEASURES}
    for column, (problem, fits) in zip(axes.T, problems, strict=True):
        errors = pd.DataFrame(fits["errors"].tolist()).to_numpy()
        for ax, (name, measure) in zip(column, _MEASURES.items(), strict=True):
            # Sets of one size share their noise, so they are averaged: data sets are independent.
            scored = fits.assign(score=measure(errors))
            table = scored.pivot_table("score", ["count", "seed"], "treatment")
            table = table.reindex(columns=list(_COLOURS))
            _draw(ax, table)
            rows[name] += [{"Problem": problem, **row} for row in _rows(table)]
        column[0].set_title(problem)
        column[-1].set(xlabel="unknown mappings", xticks=fits["count"].unique())
    for ax, name in zip(axes[:, 0], _MEASURES, strict=True):
        ax.set_ylabel(f"{name}, decades")
    w.legend_below(figure)
    tables = {name.replace(" ", "_"): pd.DataFrame(table) for name, table in rows.items()}
    misses = problems["missed"].agg(**{"Fits": "size", "Worse than the truth": "sum"})
    return w.Page(
        "Parameter errors", figure, tables | {"misses": misses.reset_index(names="Problem")}
    )


def _draw(ax: Axes, table: pd.DataFrame) -> None:
    for place, (treatment, colour) in enumerate(_COLOURS.items()):
        if (values := table[treatment].dropna()).empty:
            continue
        shift = 0.015 * (place - 2) * (table.index.levels[0].max() + 1) if place else 0.0
        means = values.groupby("count").mean()
        ax.plot(values.index.get_level_values("count") + shift, values, ".", color=colour, ms=3)
        ax.plot(means.index + shift, means, "o-", color=colour, mfc="white", label=treatment)
    ax.axhline(table["known"].mean(), color=w.BLUE, lw=0.7, ls=":")
    ax.set_ylim(bottom=0)


def _rows(table: pd.DataFrame) -> list[Record]:
    return [
        {
            "Unknown": count,
            "Data sets": len(part),
            "Known": table["known"].mean(),
            **{name.capitalize(): part[name].mean() for name in ("spline", "linear", "discarded")},
            "Spline less linear": w.with_margin(part["spline"] - part["linear"]),
            "Spline less discarded": w.with_margin(part["spline"] - part["discarded"]),
        }
        for count, part in table.groupby("count")
        if count
    ]
