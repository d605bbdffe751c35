"""What a row of the table is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

PYTHON, HOOK, COMMAND = "Python", "hook", "command"


class Done(NamedTuple):
    """What a job may return."""

    note: str = ""
    units: float = 1.0
    """The time is divided by this."""


Job: TypeAlias = Callable[[], object]
"""The timed work. It must bear being repeated."""
Setup: TypeAlias = Callable[[Any], Job]
"""Prepares the job for one of a row's inputs, off the clock."""


class Inputs(NamedTuple):
    """Two counts of ``unit``, or without one the names of two problems."""

    small: int | str
    large: int | str
    unit: str = ""


@dataclass(frozen=True)
class Row:
    feature: str
    """Rows with the same feature and inputs share pyPESTO's measurement."""
    interface: str
    inputs: Inputs
    ours: Setup
    theirs: Setup | None = None
    capped: bool = True
    """Whether pyPESTO may be stopped, which leaves a lower bound of its time."""

    @property
    def label(self) -> str:
        return f"{self.feature} ({self.interface}, by {self.inputs.unit or 'problem'})"
