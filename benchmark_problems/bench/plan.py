"""What one run of the benchmark is asked to do."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Plan:
    out: Path
    collection: Path | None
    problems: Sequence[str]
    tools: Sequence[str]
    """Those whose multi-starts go on. The others are reported from their records."""
    budget: float
    """CPU minutes for a multi-start of pyPESTO."""
    our_budget: float
    seeds: Sequence[int]
    """Of the noise, in the accuracy study."""
    shapes: Sequence[str]
    starts: int
    """Per fit, in the accuracy study."""

    def chosen(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if name in self.problems]
