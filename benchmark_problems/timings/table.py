"""The table: each row's times, their ratios to pyPESTO's, their growth, and what is amiss."""

import math
from collections.abc import Sequence

from benchmark_problems.bench.report import Table, number
from benchmark_problems.timings.measure import Timing
from benchmark_problems.timings.row import Inputs, Row

STEEPEST = 1.15
"""Growth up to this passes for linear: over a twentyfold input, the noise of a shared machine."""

Pair = tuple[Timing, Timing | None]


def new_table() -> Table:
    columns = ("Feature", "Through", "Small, large", "CPU ms", "pyPESTO's", "Ratio", "Growth")
    target = f"no ratio below 1, and no growth above {STEEPEST}"
    return Table("Timings", target, (*columns, "Notes", "Flags"))


def growth(inputs: Inputs, small: Timing, large: Timing) -> float | None:
    """The power of the input that the time follows. Two different models have none."""
    if isinstance(inputs.small, str) or isinstance(inputs.large, str):
        return None
    return math.log(large.seconds / small.seconds, inputs.large / inputs.small)


def add_row(table: Table, row: Row, pairs: Sequence[Pair]) -> list[str]:
    """Returns the row's flags."""
    ours = [own for own, _ in pairs]
    theirs = [other for _, other in pairs if other is not None]
    ratios = [other.seconds / own.seconds for own, other in zip(ours, theirs, strict=False)]
    power = growth(row.inputs, *ours)
    flags = ["slower than pyPESTO"] * any(ratio < 1 for ratio in ratios)
    flags += ["grows faster than its input"] * (power is not None and power > STEEPEST)
    sizes = (f"{size:,}" if isinstance(size, int) else size.title() for size in row.inputs[:2])
    notes = " / ".join(timing.note for timing in ours if timing.note)
    if any(timing.note for timing in theirs):
        notes += f"; pyPESTO {' / '.join(timing.note or '?' for timing in theirs)}"
    table.add(
        row.feature,
        row.interface,
        f"{' / '.join(sizes)} {row.inputs.unit}".strip(),
        _cell([1000 * timing.seconds for timing in ours], ours),
        _cell([1000 * timing.seconds for timing in theirs], theirs),
        _cell(ratios, theirs),
        "" if power is None else f"{power:.2f}",
        notes,
        ", ".join(flags),
        figures={
            "semiquant": [timing._asdict() for timing in ours],
            "pypesto": [timing._asdict() for timing in theirs],
            "growth": power,
            "flags": flags,
        },
        key=row.label,
    )
    return flags


def _cell(values: list[float], timings: list[Timing]) -> str:
    pairs = zip(values, timings, strict=True)
    return " / ".join("at least " * timing.stopped + number(value) for value, timing in pairs)
