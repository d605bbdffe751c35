"""Laplace noise. The scale is the mean absolute error."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from semiquant_ext.arrays import Floats
from semiquant_ext.noise.base import InformationRoot, Noise


@dataclass(frozen=True)
class Laplace(Noise):
    @property
    def power(self) -> int:
        return 1

    def value(self, readings: Floats, mean: Floats, parameters: Sequence[Floats]) -> Floats:
        return np.abs(mean - readings) / parameters[0] + np.log(2.0 * parameters[0])

    def score(self, readings: Floats, mean: Floats, parameters: Sequence[Floats]) -> list[Floats]:
        scale = parameters[0]
        error = (mean - readings) / scale
        return [np.sign(error) / scale, (1.0 - np.abs(error)) / scale]

    def information_root(
        self, readings: Floats, mean: Floats, parameters: Sequence[Floats]
    ) -> InformationRoot:
        precision = 1.0 / parameters[0]
        return {(0, 0): precision, (1, 1): precision}
