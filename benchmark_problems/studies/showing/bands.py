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
            band, (colour, words) = pd.DataFrame(record["band"]), _INNER[record["inner"]]
            best = _over_best_fit(band)
            style = {"color": colour, "alpha": 0.3, "lw": 0, "label": words}
            shares = np.linspace(0, 1, len(best))
            top.fill_between(band["modelOutput"], band["lower"], band["upper"], **style)
            bottom.fill_between(shares, best["shapeLower"], best["shapeUpper"], **style)
        (grid, truth), (outputs, readings) = record["truth"], record["data"]
        _draw(top, (best["modelOutput"], best["reading"]), (grid, truth), (outputs, readings))
        among = np.interp(outputs, grid, shares)
        _draw(bottom, (shares, best["reading"]), (shares, truth), (among, readings))
        top.set(title=observable, xlabel="output", ylim=(0.2, 1.9))
        bottom.set_xlabel("output, share of its range")
    for ax in axes[:, 0]:
        ax.set_ylabel("reading")
    w.legend_below(figure)
    return w.Page("Credible bands", figure, {"coverage": pd.DataFrame(map(_row, records))})


def _over_best_fit(band: pd.DataFrame) -> pd.DataFrame:
    """Further rows reach out to the draws' range of outputs, and have no shape."""
    return band.dropna(subset="shapeLower").reset_index()


def _draw(ax: Axes, best: tuple, truth: tuple, data: tuple) -> None:
    ax.plot(*best, color=w.GREY, label="best fit")
    ax.plot(*truth, "k--", lw=1.2, label="truth")
    ax.plot(*data, "s", color=w.BLUE, ms=3, label="readings")


def _row(record: Record) -> Record:
    band, (outputs, readings) = pd.DataFrame(record["band"]), record["truth"]
    # At even steps over the true outputs, as far as the band reaches.
    lower, upper = (
        np.interp(outputs, band["modelOutput"], band[end], np.nan, np.nan)
        for end in ("lower", "upper")
    )
    inside = pd.Series(readings).between(lower, upper)[~np.isnan(lower)]
    best = _over_best_fit(band)
    shape_inside = pd.Series(readings).between(best["shapeLower"], best["shapeUpper"])
    return {
        "Splines": record["inner"],
        "Observable": record["observable"],
        "Truth inside": f"{inside.sum()} of {len(inside)}",
        "Median width": np.nanmedian(upper - lower),
        "Its shape inside": f"{shape_inside.sum()} of {len(best)}",
        "Median width of that": np.median(best["shapeUpper"] - best["shapeLower"]),
        "Largest R-hat": record["r_hat"],
        "Fewest effective draws": record["effective_draws"],
    }
