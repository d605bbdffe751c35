"""Names for the array types that the package passes around, and small tools for them."""

from collections.abc import Callable
from typing import cast

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Bools = NDArray[np.bool_]

scatter = cast(Callable[[Ints, Floats, int], Floats], np.bincount)
"""``scatter(positions, values, size)`` sums the values by position."""


def groups_of(labels: Ints) -> list[Ints]:
    """The positions of each distinct label, in order."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(order) else []


def spread(values: Floats) -> float:
    """A size for these readings, in their units."""
    return float(np.ptp(values) or np.abs(values).max() or 1.0)
