"""What the successful starts on glycolysis have in common: hyperparameters and start points."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import stats

from benchmark_problems.bench.records import Record
from benchmark_problems.studies.showing import writing as w

_SUCCESS = 0.15
"""The paper's limit on the test error."""
_RANGES = ("penalty", "learning_rate")
_COUNTS = ["starts", "successes"]


def succeeded(starts: pd.DataFrame) -> pd.Series:
    return starts["test_nmae"].astype(float) < _SUCCESS


def pooled(batches: list[Record]) -> list[Record]:
    """Those of a multi-start with draws of its own. The penalties' arms all repeat the same."""
    return [batch for batch in batches if batch["part"] == "grid" or batch["arm"] == "multi-start"]


def show(axes: list[Axes], records: list[Record]) -> dict[str, pd.DataFrame]:
    batches = pooled(records)
    counts = pd.DataFrame(
        [{**row, "data_set": b["data_set"]} for b in batches for row in b.get("success", ())],
        columns=["hyperparameter", "value", *_COUNTS, "data_set"],
    )
    counts = counts.sort_values("value", key=_upper_ends, kind="stable")
    settings = _settings(counts)
    is_range = settings["hyperparameter"].isin(_RANGES)
    _draw_settings(axes[0], settings[~is_range], "successes by network, %")
    _draw_settings(axes[1], settings[is_range], "successes by training, %")
    points = [point for batch in batches for point in batch.get("points", ())]
    return {
        "hyperparameters": settings,
        "penalty_by_data": _penalty_by_data(counts[counts["hyperparameter"] == "penalty"]),
        "start_points": _start_points(axes[2], points),
    }


def _upper_ends(values: pd.Series) -> pd.Series:
    return pd.to_numeric(values.map(lambda words: words.split()[-1]), errors="coerce")


def _settings(counts: pd.DataFrame) -> pd.DataFrame:
    """``p`` is that of Pearson's test of equal shares for all values of a hyperparameter."""
    rows = []
    for name, part in counts.groupby("hyperparameter"):
        own = part.groupby("value", sort=False, as_index=False)[_COUNTS].sum()
        outcomes = np.array([own["successes"], own["starts"] - own["successes"]])
        p = stats.chi2_contingency(outcomes).pvalue if outcomes.any(axis=1).all() else np.nan
        rows += [(name, *row, p) for row in own.itertuples(index=False)]
    return pd.DataFrame(rows, columns=["hyperparameter", "value", *_COUNTS, "p"])


def _draw_settings(ax: Axes, settings: pd.DataFrame, title: str) -> None:
    for row in settings.itertuples():
        share, low, high = w.percent(row.successes, row.starts)
        label, ends = f"{row.hyperparameter} {row.value}", [[share - low], [high - share]]
        ax.errorbar([share], [label], xerr=ends, fmt="o", color=w.GREEN, ms=3)
    ax.set_xlim(left=0)
    _label_rows(ax, title)


def _penalty_by_data(counts: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for place, words in enumerate(("{} points", "{}% noise")):
        levels = [int(name.split("_")[place]) for name in counts["data_set"]]
        for level, part in counts.groupby(np.array(levels)):
            own = part.groupby("value", sort=False)[_COUNTS].sum()
            cells = {row.Index: f"{row.successes} of {row.starts}" for row in own.itertuples()}
            rows.append({"Data": words.format(level), **cells})
    return pd.DataFrame(rows, columns=["Data", *counts["value"].unique()])


def _start_points(ax: Axes, points: list[Record]) -> pd.DataFrame:
    """``p`` is that of Kolmogorov and Smirnov's test of the successes against the others."""
    success = succeeded(pd.DataFrame(points, columns=["test_nmae"]))
    rows = []
    for id_, shares in pd.DataFrame([point["shares"] for point in points]).items():
        good, others = shares[success], shares[~success]
        ax.plot(shares, [id_] * len(shares), "|", color="#dddddd", ms=7)
        ax.plot(good, [id_] * len(good), ".", color=w.GREEN, ms=3)
        p = stats.ks_2samp(good, others).pvalue if len(good) and len(others) else np.nan
        rows.append((id_, good.min(), good.max(), good.median(), others.median(), p))
    ax.set(xlim=(0, 1), xlabel="from lower to upper bound")
    _label_rows(ax, "start points (dots: successes)")
    headings = "Lowest success", "Highest", "Median", "Median of the others", "p"
    return pd.DataFrame(rows, columns=["Parameter", *headings])


def _label_rows(ax: Axes, title: str) -> None:
    ax.set_title(title)
    ax.tick_params("y", labelsize=7)
    ax.invert_yaxis()
