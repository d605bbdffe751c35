"""The parameters' distance from the truth, against the number of unknown mappings."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from benchmark_problems.bench.records import Record
from benchmark_problems.studies.showing import writing as w

DETERMINED = 1.0
"""With all mappings known, a determined parameter's median interval spans fewer decades."""
_COLOURS = {"known": w.BLUE, "spline": w.GREEN, "linear": w.ORANGE, "discarded": w.PINK}


def show(records: list[Record]) -> w.Page:
    problems = pd.DataFrame(records).groupby("problem", sort=False)
    figure, axes = w.panels(2, len(problems), 2.2, sharex="col")
    rows = []
    for column, (problem, fits) in zip(axes.T, problems, strict=True):
        every = list(fits["errors"].iloc[0])
        widths = pd.DataFrame(fits["decades"].dropna().tolist())[every].median()
        for ax, ids in zip(column, (every, list(widths.index[widths < DETERMINED])), strict=True):
            words = f"all {len(ids)}" if ids is every else f"{len(ids)} determined"
            ax.set_title(f"{problem}: {words}")
            if ids:
                table = distances(fits, ids)
                _draw(ax, table)
                rows += [{"Problem": problem, "Parameters": words, **row} for row in _rows(table)]
            else:
                ax.set_yticks([])
        column[1].set(xlabel="unknown mappings", xticks=fits["unknown"].map(len).unique())
    for ax in axes[:, 0]:
        ax.set_ylabel("distance / parameters")
    w.legend_below(figure)
    return w.Page("Parameter errors", figure, {"distances": pd.DataFrame(rows)})


def distances(fits: pd.DataFrame, ids: list[str]) -> pd.DataFrame:
    """The paper's measure, by count and data set, with a column for each treatment.

    Sets of one size are averaged first: they share their noise, so only data sets are independent.
    """
    errors = pd.DataFrame(fits["errors"].tolist())[ids]
    scored = fits.assign(
        distance=np.linalg.norm(errors, axis=1) / len(ids), count=fits["unknown"].map(len)
    )
    table = scored.pivot_table("distance", ["count", "seed"], "treatment")
    return table.reindex(columns=list(_COLOURS))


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
