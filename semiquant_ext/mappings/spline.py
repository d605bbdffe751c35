"""A monotone spline, for readings that an unknown instrument has bent.

On u in [0, 1] the mapping is a clamped B-spline with equally spaced knots. It rises if its control
points do, so the coefficients are the first control point (the intercept, which is free) and the
rise to each next one (at least 0). Function j is therefore the sum of the B-splines from j on.

The penalty is the bending of the control polygon, which approximates the integral of f''(u)^2 and
is zero for a straight line.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import BSpline

from semiquant_ext.arrays import Floats
from semiquant_ext.errors import InputError
from semiquant_ext.mappings.base import Basis, Mapping
from semiquant_ext.options import real_number, whole_number

MAX_COEFFICIENTS = 500


@dataclass(frozen=True)
class Spline(Mapping):
    """A rising spline between the lowest and the highest output of its rows.

    Parameters
    ----------
    n_coefficients
        Counts the intercept. By default 5 to 10, by the number of readings, and at most half of
        that number. It is always kept below the number of readings.
    degree
        3 is cubic. 1 is the piecewise-linear spline of Dorešić et al. (2024).
    smoothing
        The weight of the penalty on bending. It has no units, and 0 turns it off.
    """

    n_coefficients: int | None = None
    degree: int = 3
    smoothing: float = 1e-4

    def __post_init__(self) -> None:
        if self.n_coefficients is not None:
            count = whole_number("n_coefficients", self.n_coefficients, 2, MAX_COEFFICIENTS)
            object.__setattr__(self, "n_coefficients", count)
        object.__setattr__(self, "degree", whole_number("degree", self.degree, 1, 5))
        object.__setattr__(self, "smoothing", float(real_number("smoothing", self.smoothing, 0)))

    def prepare(self, readings: Floats) -> Basis:
        n_readings = len(readings)
        if n_readings < 3:
            raise InputError(
                f"a spline fits {n_readings} readings whatever the model does. It needs at least "
                "3: add readings, or leave these out."
            )
        usual = min(3 + round(math.sqrt(n_readings)), 10, (n_readings + 1) // 2)
        count = min(self.n_coefficients or usual, n_readings - 1)
        degree = min(self.degree, count - 1)
        knots = np.pad(np.linspace(0.0, 1.0, count - degree + 1), degree, mode="edge")
        penalised = self.smoothing > 0 and count > 2
        return Basis(
            names=("intercept", *(f"rise{j}" for j in range(1, count))),
            lower=np.r_[-np.inf, np.zeros(count - 1)],
            upper=np.full(count, np.inf),
            functions=BSpline(knots, np.tri(count), degree),
            stretched=True,
            penalty=math.sqrt(self.smoothing) * _bending(knots, degree) if penalised else None,
        )


def _bending(knots: Floats, degree: int) -> Floats:
    """The change of slope at each inner control point, weighted by the span that it stands for."""
    positions = np.convolve(knots[1:-1], np.full(degree, 1.0 / degree), mode="valid")
    gaps = np.diff(positions)
    slopes = np.eye(len(positions))[1:] / gaps[:, None]
    return np.diff(slopes, axis=0) / np.sqrt((gaps[1:] + gaps[:-1]) / 2)[:, None]
