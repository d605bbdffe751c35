"""Any noise family, applied to the logarithm of the readings."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from semiquant_ext.arrays import Floats
from semiquant_ext.noise.base import InformationRoot, Noise


@dataclass(frozen=True)
class Logarithmic(Noise):
    """The density is that of the reading itself, so it includes the logarithm's Jacobian."""

    family: Noise
    base: float = math.e

    @property
    def power(self) -> int | None:
        return self.family.power

    @property
    def additive(self) -> bool:
        return False

    def _log(self, values: Floats) -> Floats:
        return np.log(values) / math.log(self.base)

    def residual(self, readings: Floats, mean: Floats) -> Floats:
        return self._log(mean / readings)

    def residual_slope(self, mean: Floats) -> Floats:
        return 1.0 / (mean * math.log(self.base))

    def value(self, readings: Floats, mean: Floats, parameters: Sequence[Floats]) -> Floats:
        on_log_scale = self.family.value(self._log(readings), self._log(mean), parameters)
        return on_log_scale - np.log(self.residual_slope(readings))

    def score(self, readings: Floats, mean: Floats, parameters: Sequence[Floats]) -> list[Floats]:
        by_mean, *others = self.family.score(self._log(readings), self._log(mean), parameters)
        return [by_mean * self.residual_slope(mean), *others]

    def information_root(
        self, readings: Floats, mean: Floats, parameters: Sequence[Floats]
    ) -> InformationRoot:
        root = self.family.information_root(self._log(readings), self._log(mean), parameters)
        slope = self.residual_slope(mean)
        return {(i, j): entry * slope if j == 0 else entry for (i, j), entry in root.items()}
