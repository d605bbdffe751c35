"""Gaussian noise. The scale is the standard deviation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from semiquant_ext.arrays import Floats
from semiquant_ext.noise.base import InformationRoot, Noise

_HALF_LOG_TAU = 0.5 * math.log(math.tau)


@dataclass(frozen=True)
class Normal(Noise):
    @property
    def power(self) -> int:
        return 2

    def value(self, readings: Floats, mean: Floats, parameters: Sequence[Floats]) -> Floats:
        error = (mean - readings) / parameters[0]
        return 0.5 * error * error + np.log(parameters[0]) + _HALF_LOG_TAU

    def score(self, readings: Floats, mean: Floats, parameters: Sequence[Floats]) -> list[Floats]:
        scale = parameters[0]
        error = (mean - readings) / scale
        return [error / scale, (1.0 - error * error) / scale]

    def information_root(
        self, readings: Floats, mean: Floats, parameters: Sequence[Floats]
    ) -> InformationRoot:
        precision = 1.0 / parameters[0]
        return {(0, 0): precision, (1, 1): math.sqrt(2) * precision}
