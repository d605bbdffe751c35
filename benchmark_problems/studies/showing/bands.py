"""The credible bands of M1's mappings, and how much of the truth lies inside them."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from benchmark_problems.bench.records import Record
from benchmark_problems.studies.showing import writing as w

_INNER = {"optimum": (w.ORANGE, "splines at their optimum"), "drawn": (w.GREEN, "drawn too")}


def show(records: list[Record]) -> w.Page:
    by_observable = pd.DataFrame(records).groupby("observable", sort=False)
    figure, axes = w.panels(2, len(by_observable), 2.2, sharey=True)
    for (top, bottom), (observable, part) in zip(axes.T, by_observable, strict=True):
        for record in part.to_dict("records"):
            band, (colour, words) = record["band"], _INNER[record["inner"]]
            style = {"color": colour, "alpha": 0.3, "lw": 0, "label": words}
            shares = np.linspace(0, 1, len(band["reading"]))
            top.fill_between(band["modelOutput"], band["lower"], band["upper"], **style)
            bottom.fill_between(shares, band["shapeLower"], band["shapeUpper"], **style)
        (grid, truth), (outputs, readings) = record["truth"], record["data"]
        _draw(top, (band["modelOutput"], band["reading"]), (grid, truth), (outputs, readings))
        among = np.interp(outputs, grid, shares)
        _draw(bottom, (shares, band["reading"]), (shares, truth), (among, readings))
        top.set(title=observable, xlabel="output", ylim=(0.2, 1.9))
        bottom.set_xlabel("output, share of its range")
    for ax in axes[:, 0]:
        ax.set_ylabel("reading")
    w.legend_below(figure)
    return w.Page("Credible bands", figure, {"coverage": pd.DataFrame(map(_row, records))})


def _draw(ax: Axes, best: tuple, truth: tuple, data: tuple) -> None:
    ax.plot(*best, color=w.GREY, label="best fit")
    ax.plot(*truth, "k--", lw=1.2, label="truth")
    ax.plot(*data, "s", color=w.BLUE, ms=3, label="readings")


def _row(record: Record) -> Record:
    band, (outputs, readings) = pd.DataFrame(record["band"]), record["truth"]
    # The true mapping made no readings outside the true outputs' range.
    shared = band["modelOutput"].between(outputs[0], outputs[-1])
    inside = pd.Series(record["true_readings"]).between(band["lower"], band["upper"])[shared]
    shape_inside = pd.Series(readings).between(band["shapeLower"], band["shapeUpper"])
    return {
        "Splines": record["inner"],
        "Observable": record["observable"],
        "Truth inside": f"{inside.sum()} of {len(inside)}",
        "Median width": np.median(band["upper"] - band["lower"]),
        "Its shape inside": f"{shape_inside.sum()} of {len(band)}",
        "Median width of that": np.median(band["shapeUpper"] - band["shapeLower"]),
        "Largest R-hat": record["r_hat"],
        "Fewest effective draws": record["effective_draws"],
    }
