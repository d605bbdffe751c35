"""The mapping of T1: the best fit, the converged fit closest to the truth, and all the others."""

import pandas as pd
from matplotlib.axes import Axes

from benchmark_problems.bench.records import Record
from benchmark_problems.studies.showing import writing as w


def show(records: list[Record]) -> w.Page:
    first = [record for record in records if record["seed"] == 0]
    figure, axes = w.panels(1, len(first), sharex=True, sharey=True)
    for ax, record in zip(axes[0], first, strict=True):
        _draw(ax, record)
    axes[0, 0].set_ylabel("FRET ratio")
    w.legend_below(figure)
    return w.Page("The mapping of a FRET probe", figure, {"errors": _errors(records)})


def _closest(record: Record) -> Record:
    return min(record["fits"], key=lambda fit: fit["error"])


def _draw(ax: Axes, record: Record) -> None:
    def line(fit: Record, label: str, colour: str, width: float) -> None:
        ax.plot(fit["outputs"], fit["readings"], color=colour, lw=width, label=label)

    for fit in record["fits"]:
        line(fit, "converged starts", "#bbbbbb", 0.7)
    line(_closest(record), "closest to the truth", w.GREEN, 3)
    line(record["fits"][0], "best fit", w.ORANGE, 1.5)
    ax.plot(*record["truth"], "k--", lw=1.2, label="truth")
    ax.plot(*record["data"], "s", color=w.BLUE, ms=3, label="readings at the true outputs")
    ax.set(title=record["mapping"], xlabel="active fraction")


def _errors(records: list[Record]) -> pd.DataFrame:
    """Root mean square distances from the true mapping, over the data sets."""
    rows = []
    for mapping, part in pd.DataFrame(records).groupby("mapping", sort=False):
        fits = part["fits"]
        rows.append(
            {
                "Mapping": mapping,
                "Converged": f"{fits.map(len).sum()} of {part['starts'].sum()}",
                "Closest fit": _quartiles(part.apply(_closest, axis=1).str["error"]),
                "Best fit": _quartiles(fits.str[0].str["error"]),
                "Best fit, shape alone": _quartiles(fits.str[0].str["shape_error"]),
            }
        )
    return pd.DataFrame(rows)


def _quartiles(errors: pd.Series) -> str:
    """No mean: a fit whose outputs are tiny is off by any amount at the true ones."""
    return "{:.3g} ({:.3g} to {:.3g})".format(*errors.astype(float).quantile([0.5, 0.25, 0.75]))
