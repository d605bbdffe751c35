"""The parameters' distance from the truth, against the number of unknown mappings."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from benchmark_problems.bench.records import Record
from benchmark_problems.studies.showing import writing as w

_COLOURS = {
    "known": w.BLUE,
    "straight": w.GREY,
    "spline": w.GREEN,
    "linear": w.ORANGE,
    "discarded": w.PINK,
}
_RECOVERABLE = np.log10(2)
_CASE = ["treatment", "count", "seed"]


def recoverable(errors: pd.DataFrame) -> pd.DataFrame:
    """For each number of unknown mappings: is a parameter's median error below a factor of 2?

    The control decides that, so the choice favours neither the spline nor the line.
    """
    return errors.loc["straight"].groupby("count").median() < _RECOVERABLE


def _of_recoverable(errors: pd.DataFrame) -> pd.Series:
    chosen = recoverable(errors).loc[errors.index.get_level_values("count")]
    return errors.where(chosen.to_numpy()).mean(axis=1)


# The first is the paper's. Each takes the fits' absolute errors, with a column for each parameter.
_MEASURES: dict[str, Callable[[pd.DataFrame], pd.Series]] = {
    "distance": lambda errors: np.sqrt((errors**2).sum(axis=1)) / errors.shape[1],
    "median_error": lambda errors: errors.median(axis=1),
    "recoverable_error": _of_recoverable,
}


def show(records: list[Record]) -> w.Page:
    frame = pd.DataFrame(records)
    frame["count"] = frame["unknown"].map(len)
    problems, levels = (list(frame[key].unique()) for key in ("problem", "noise"))
    figure, axes = w.panels(len(levels), len(problems), 2.2, sharey="col")
    rows: dict[str, list[Record]] = {name: [] for name in (*_MEASURES, "parameters", "misses")}
    for (problem, noise), fits in frame.groupby(["problem", "noise"], sort=False):
        case, errors = {"Problem": problem, "Noise": noise}, _errors(fits)
        scores = {name: _by_data_set(measure(errors)) for name, measure in _MEASURES.items()}
        for name, table in scores.items():
            rows[name] += [case | row for row in _rows(table)]
        rows["parameters"] += [case | row for row in _parameters(errors)]
        misses = fits.groupby("treatment", sort=False)["missed"]
        rows["misses"].append(case | dict(misses.agg(lambda own: f"{own.sum()} of {len(own)}")))
        ax = axes[levels.index(noise), problems.index(problem)]
        _draw(ax, scores["distance"])
        ax.set_title(f"{problem}, noise {noise}")
    for ax in axes.flat:
        ax.set(xlabel="unknown mappings", ylim=(0, None), visible=ax.has_data())
    for ax in axes[:, 0]:
        ax.set_ylabel("distance, decades")
    w.legend_below(figure)
    return w.Page("Parameter errors", figure, {n: pd.DataFrame(own) for n, own in rows.items()})


def _errors(fits: pd.DataFrame) -> pd.DataFrame:
    """The fits with known mappings stand beside those of each number of unknown ones."""
    known, others = fits[fits["count"] == 0], fits[fits["count"] > 0]
    every = pd.concat([others, *(known.assign(count=n) for n in others["count"].unique())])
    return pd.DataFrame(every["errors"].tolist(), pd.MultiIndex.from_frame(every[_CASE])).abs()


def _by_data_set(scores: pd.Series) -> pd.DataFrame:
    """Sets of one size share their noise, so they are averaged: only data sets are independent."""
    return scores.groupby(_CASE).mean().unstack("treatment").reindex(columns=list(_COLOURS))


def _draw(ax: Axes, table: pd.DataFrame) -> None:
    counts = table.index.unique("count")
    step = 0.02 * (counts.max() - counts.min() + 1)
    for place, (treatment, colour) in enumerate(_COLOURS.items(), -2):
        means, margins = zip(*table[treatment].groupby("count").agg(w.mean_and_margin), strict=True)
        places = counts + place * step
        ax.errorbar(places, means, margins, fmt="o-", color=colour, ms=4, lw=1.2, label=treatment)
    ax.set(xticks=counts, xlim=(counts.min() - 10 * step, counts.max() + 10 * step))


def _rows(table: pd.DataFrame) -> list[Record]:
    def row(label: object, part: pd.DataFrame) -> Record:
        def less(other: str) -> str:
            return w.with_margin((part["spline"] - part[other]).groupby("seed").mean())

        return {
            "Unknown": label,
            "Data sets": len(part.index.unique("seed")),
            **part.mean().rename(str.capitalize),
            **{f"Spline less {other}": less(other) for other in ("linear", "discarded")},
        }

    rows = [row(count, part) for count, part in table.groupby("count")]
    return rows + [row("any", table)] * (len(rows) > 1)


def _parameters(errors: pd.DataFrame) -> list[Record]:
    """Each one's root mean square error, which shows where the distance comes from."""
    sizes = np.sqrt((errors**2).groupby("treatment").mean()).T.reindex(columns=list(_COLOURS))
    chosen = recoverable(errors)
    return [
        {
            "Parameter": id_,
            "Recoverable with unknown": " ".join(map(str, chosen.index[chosen[id_]])),
            **own.rename(str.capitalize),
        }
        for id_, own in sizes.iterrows()
    ]
