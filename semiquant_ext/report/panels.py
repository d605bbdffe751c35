"""The parts of the report's page that hold plots."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Panel(NamedTuple):
    description: str
    draw: Callable[..., Any]
    """Takes ``ax``."""


class Section(NamedTuple):
    title: str
    caption: str
    panels: list[Panel]
