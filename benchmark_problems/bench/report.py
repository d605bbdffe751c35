"""The benchmark's results, as Markdown and as JSON."""

import json
import math
import os
import platform
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmark_problems.bench.rates import Ratio, Tally
from benchmark_problems.bench.records import Record, library_versions, source_digest


@dataclass
class Table:
    title: str
    target: str
    columns: tuple[str, ...]
    rows: list[tuple[str, ...]] = field(default_factory=list)
    figures: dict[str, Record] = field(default_factory=dict)
    """The numbers behind each row, by its label."""

    def add(self, label: str, *cells: str, figures: Record, key: str = "") -> None:
        self.rows.append((label, *cells))
        self.figures[key or label] = figures

    def markdown(self) -> str:
        lines = [self.columns, ("---",) * len(self.columns), *self.rows]
        body = "".join(f"| {' | '.join(line)} |\n" for line in lines)
        return f"## {self.title}\n\nTarget: {self.target}.\n\n{body}"


def number(value: float) -> str:
    """Three significant digits, or all that stand before the point."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def rate(count: Tally) -> str:
    if not count.starts:
        return "not run"
    return (
        f"{number(count.per_hour)}"
        f" ({count.converged} of {count.starts} in {count.cpu_seconds:.0f} s)"
    )


def ratio_cells(ratio: Ratio | None) -> tuple[str, str]:
    if ratio is None:
        return "", ""
    value = f"at least {number(ratio.value)}" if ratio.is_lower_bound else number(ratio.value)
    high = "or more" if math.isinf(ratio.high) else f"to {number(ratio.high)}"
    return value, f"{number(ratio.low)} {high}"


def write_report(out: Path, tables: dict[str, Table]) -> str:
    """Write results.md and results.json, and return the Markdown."""
    setup = {
        "platform": platform.platform(),
        "cores": os.cpu_count(),
        "python": platform.python_version(),
        **library_versions(),
        "source": source_digest(),
    }
    heading = "# Benchmark\n\n" + ", ".join(f"{key} {value}" for key, value in setup.items())
    text = "\n".join([heading + "\n", *(table.markdown() for table in tables.values())])
    figures = {"setup": setup} | {name: table.figures for name, table in tables.items()}
    (out / "results.md").write_text(text)
    (out / "results.json").write_text(json.dumps(_finite(figures), indent=2) + "\n")
    return text


def _finite(value: Any) -> Any:
    """JSON has no infinity, so null stands for it."""
    if isinstance(value, dict):
        return {key: _finite(entry) for key, entry in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value
