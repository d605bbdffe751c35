"""A straight line: relative readings, without a scale and an offset in the tables."""

from dataclasses import dataclass

import numpy as np

from semiquant_ext.arrays import Floats
from semiquant_ext.errors import InputError
from semiquant_ext.mappings.base import Basis, Mapping
from semiquant_ext.options import flag


@dataclass(frozen=True)
class Affine(Mapping):
    """``reading = offset + scale * output``, with a scale of at least 0.

    ``offset=False`` makes the readings proportional to the output.
    """

    offset: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "offset", flag("offset", self.offset))

    def prepare(self, readings: Floats) -> Basis:
        names = ("offset", "scale") if self.offset else ("scale",)
        if len(readings) <= len(names):
            raise InputError(
                f"a line with {len(names)} coefficients fits {len(readings)} readings whatever "
                "the model does. Add readings, or leave these out."
            )
        lower = np.array([-np.inf, 0.0])[-len(names) :]
        return Basis(names, lower, np.full(len(names), np.inf), self._functions, stretched=False)

    def _functions(self, outputs: Floats, derivative: int) -> Floats:
        columns = np.empty((len(outputs), 1 + self.offset))
        columns[:, 0] = 1.0 - derivative
        columns[:, -1] = 1.0 if derivative else outputs
        return columns
