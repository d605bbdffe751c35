"""Derivatives of a simulation from its values alone."""

from collections.abc import Callable

import numpy as np

from semiquant_ext.arrays import Floats, Ints


def central_differences(
    values: Callable[[Floats], Floats], parameters: Floats, positions: Ints, steps: Floats
) -> list[Floats]:
    """The derivatives by the parameters at these positions, each taken with its own step."""
    columns = []
    for position, step in zip(positions, steps, strict=True):
        shift = np.zeros(len(parameters))
        shift[position] = step
        columns.append((values(parameters + shift) - values(parameters - shift)) / (2 * step))
    return columns
