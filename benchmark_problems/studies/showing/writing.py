"""What all studies' figures and tables have in common."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from scipy import stats

from benchmark_problems.bench.rates import LEVEL
from benchmark_problems.bench.records import Record

BLUE, ORANGE, GREEN = "#0072b2", "#d55e00", "#009e73"
PINK, YELLOW, GREY = "#cc79a7", "#e69f00", "#777777"
mpl.rcParams.update({"font.size": 9, "axes.spines.top": False, "axes.spines.right": False})


@dataclass(frozen=True)
class Page:
    title: str
    figure: Figure
    tables: dict[str, pd.DataFrame]


@dataclass(frozen=True)
class Arm:
    """All batches of a hybrid model's starts that differ in their seed alone."""

    best: Record
    """The batch with the best start."""
    starts: pd.DataFrame
    """Best first."""


def by_arm(batches: list[Record]) -> dict[str, Arm]:
    arms = {}
    for name in dict.fromkeys(batch["arm"] for batch in batches):
        own = [batch for batch in batches if batch["arm"] == name]
        starts = pd.concat(pd.DataFrame(batch["table"]) for batch in own)
        best = min(own, key=lambda batch: batch["objective"])
        arms[name] = Arm(best, starts.sort_values("objective", kind="stable", ignore_index=True))
    return arms


def percent(count: int, total: int) -> tuple[float, ...]:
    """With the ends of its exact 95% interval."""
    low, high = stats.binomtest(count, total).proportion_ci(LEVEL)
    return 100 * count / total, 100 * low, 100 * high


def panels(
    rows: int, columns: int, height: float = 2.5, width: float = 2.5, **options: Any
) -> tuple[Figure, Any]:
    """A figure, and its axes by row and column."""
    size = max(width * columns, 6.5), height * rows + 0.5
    figure = Figure(figsize=size, layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def legend_below(figure: Figure) -> None:
    entries: dict[str, Any] = {}
    for ax in figure.axes:
        handles, labels = ax.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    figure.legend(
        [*entries.values()], [*entries], loc="outside lower center", ncols=5, frameon=False
    )


def mean_and_margin(values: ArrayLike) -> tuple[float, float]:
    """The margin is half of Student's 95% interval, and NaN for a single value."""
    sample = pd.Series(values, dtype=float).dropna()
    return sample.mean(), sample.sem() * stats.t.ppf((1 + LEVEL) / 2, len(sample) - 1)


def with_margin(values: ArrayLike, digits: int = 3) -> str:
    mean, margin = mean_and_margin(values)
    if np.isnan(mean):
        return ""
    return f"{mean:.{digits}f}" + ("" if np.isnan(margin) else f" ± {margin:.{digits}f}")


def write(output: Path, page: Page) -> None:
    """The Markdown file comes last, because it tells Snakemake that all is there."""
    image = output.with_suffix(".png")
    page.figure.savefig(image, dpi=90)
    parts = [f"# {page.title}", f"![]({image.name})"]
    for name, table in page.tables.items():
        table.to_csv(output.with_name(f"{output.stem}_{name}.tsv"), sep="\t", index=False)
        text = (
            table.astype(object).where(table.notna(), None).to_markdown(index=False, floatfmt=".4g")
        )
        parts += [f"## {name.capitalize().replace('_', ' ')}", text]
    output.write_text("\n\n".join(parts) + "\n", encoding="utf-8")
