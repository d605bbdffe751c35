"""The likelihood of a reading, given its prediction and the noise parameters."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from semiquant_ext.arrays import Floats

InformationRoot = dict[tuple[int, int], Floats]


class Noise(ABC):
    """A noise family. Subclasses are frozen dataclasses whose fields JSON can hold.

    Every array has one entry per reading. Index 0 of a score or of an information matrix is the
    prediction, and index 1 onwards are the noise parameters, of which the first is the scale.
    """

    @property
    def power(self) -> int | None:
        """q, if the value is ``|residual / scale|^q / q + log(scale)`` plus a constant.

        The best scale then has a closed form.
        """
        return None

    @property
    def additive(self) -> bool:
        """Whether the residual is the plain difference of prediction and reading."""
        return True

    def residual(self, readings: Floats, mean: Floats) -> Floats:
        """The error of the prediction, in the units of the noise scale."""
        return mean - readings

    def residual_slope(self, mean: Floats) -> Floats | float:
        """The derivative of the residual by the prediction."""
        return 1.0

    @abstractmethod
    def value(self, readings: Floats, mean: Floats, parameters: Sequence[Floats]) -> Floats:
        """The negative log-density, with its constants."""

    @abstractmethod
    def score(self, readings: Floats, mean: Floats, parameters: Sequence[Floats]) -> list[Floats]:
        """The derivatives of the value."""

    @abstractmethod
    def information_root(
        self, readings: Floats, mean: Floats, parameters: Sequence[Floats]
    ) -> InformationRoot:
        """The entries (i, j), i <= j, of R, where R'R is the Fisher information of a reading."""
