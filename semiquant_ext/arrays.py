"""Names for the array types that the package passes around."""

from collections.abc import Callable
from typing import cast

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Bools = NDArray[np.bool_]

scatter = cast(Callable[[Ints, Floats, int], Floats], np.bincount)
"""``scatter(positions, values, size)`` sums the values by position."""
