"""A mapping laid over the current outputs of its rows, with the derivatives that follow.

For a stretched basis, ``u = (y - y_low) / span`` and the expected reading is ``f(u)``. Both ends
move with the parameters, so

    d f(u_i) = f'(u_i) / span * (dy_i - (1 - u_i) dy_low - u_i dy_high).

This is written here once, for every mapping.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from semiquant_ext.arrays import Bools, Floats, Ints
from semiquant_ext.mappings.base import Basis


class Resolution(NamedTuple):
    """The smallest difference between outputs that is more than integration error."""

    relative: float
    absolute: float

    def blurs(self, low: Any, high: Any) -> Any:
        """For numbers, or for arrays of them."""
        return high - low <= self.relative * abs(high) + self.absolute


@dataclass(frozen=True, eq=False)
class Curve:
    """A mapping on some rows.

    Its penalty joins the objective as ``P / 2 * penalty_weight * mean(sigma^-penalty_power)``.
    """

    label: str
    rows: Ints
    slots: Ints
    """Where the coefficients are in the workspace."""
    basis: Basis
    penalty_weight: float
    penalty_power: int

    def penalty_factor(self, scales: Floats) -> float:
        """What multiplies ``P / 2``, given the noise scale of each of the curve's rows."""
        if not self.penalty_power:
            return self.penalty_weight
        return self.penalty_weight * (scales**-self.penalty_power).sum() / len(scales)


class Placement:
    """A curve's design matrix at the current outputs."""

    __slots__ = ("_shift", "basis", "design", "flat", "high", "inputs", "low", "penalty", "span")

    def __init__(self, basis: Basis, outputs: Floats, resolution: Resolution) -> None:
        self.basis = basis
        self.low, self.high = outputs.argmin(), outputs.argmax()
        bottom, top = float(outputs[self.low]), float(outputs[self.high])
        # Stretching an output that only integration error moves would fit that error.
        self.flat = bool(resolution.blurs(bottom, top))
        self.span = np.inf if self.flat else top - bottom
        self.inputs = (outputs - bottom) / self.span if basis.stretched else outputs
        self.design = basis.functions(self.inputs, 0)
        self._shift = bottom / self.span
        self.penalty = basis.penalty
        if basis.penalty is not None and basis.penalty_drift is not None:
            self.penalty = basis.penalty + self._shift * basis.penalty_drift

    def slopes(self, coefficients: Floats) -> Floats:
        """The derivative of each expected reading by its own output, with the ends held."""
        slopes = self.basis.functions(self.inputs, 1) @ coefficients
        return slopes / self.span if self.basis.stretched else slopes

    def pull_back(
        self, slopes: Floats, weights: Floats, coefficients: Floats, by_bend: Floats | None
    ) -> Floats:
        """The gradient by the outputs, from those by the readings and by ``L @ coefficients``."""
        gradient = weights * slopes
        if self.basis.stretched:
            at_high = gradient @ self.inputs
            at_low = gradient.sum() - at_high
            if self.basis.penalty_drift is not None and by_bend is not None:
                by_shift = by_bend @ (self.basis.penalty_drift @ coefficients) / self.span
                at_low -= (1.0 + self._shift) * by_shift
                at_high += self._shift * by_shift
            gradient[self.low] -= at_low
            gradient[self.high] -= at_high
        return gradient

    def push_forward(self, slopes: Floats, jacobian: Floats) -> Floats:
        """The Jacobian of the expected readings at fixed coefficients, from the outputs'."""
        if self.basis.stretched:
            low = jacobian[self.low]
            jacobian = jacobian - low - self.inputs[:, None] * (jacobian[self.high] - low)
        return slopes[:, None] * jacobian

    def push_penalty(self, coefficients: Floats, jacobian: Floats) -> Floats | float:
        """The same for ``L @ coefficients``."""
        if self.basis.penalty_drift is None:
            return 0.0
        shift = (1.0 + self._shift) * jacobian[self.low] - self._shift * jacobian[self.high]
        return np.outer(self.basis.penalty_drift @ coefficients, shift / self.span)


@dataclass(frozen=True, eq=False)
class FittedMapping:
    """An estimated mapping. It keeps its range, and continues as a straight line beyond it."""

    basis: Basis
    coefficients: Floats
    low: float
    high: float
    output_is_flat: bool
    """Whether the outputs differ by no more than integration error."""

    def __call__(self, outputs: Floats) -> Floats:
        """The readings that are expected of these model outputs."""
        outputs = np.asarray(outputs, dtype=float)
        inputs, ends = outputs.ravel(), (self.low, self.high)
        if self.basis.stretched:
            span = np.inf if self.output_is_flat else self.high - self.low
            inputs, ends = (inputs - self.low) / span, (0.0, 1.0)
        inside = np.clip(inputs, *ends)
        value, slope = (self.basis.functions(inside, d) @ self.coefficients for d in (0, 1))
        return (value + slope * (inputs - inside)).reshape(outputs.shape)

    def extrapolates(self, outputs: Floats) -> Bools:
        """Which outputs lie outside the range that the mapping was fitted on."""
        return (np.asarray(outputs) < self.low) | (np.asarray(outputs) > self.high)
