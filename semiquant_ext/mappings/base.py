"""A mapping turns a model output into the reading that is expected of it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Protocol

from semiquant_ext.arrays import Floats


class Functions(Protocol):
    """The functions that a mapping combines, or their first derivatives."""

    def __call__(self, inputs: Floats, derivative: int, /) -> Floats:
        """Shape (inputs, coefficients)."""


@dataclass(frozen=True, eq=False)
class Basis:
    """A mapping, sized for its readings: ``reading = functions(input) @ coefficients``."""

    names: tuple[str, ...]
    lower: Floats
    upper: Floats
    functions: Functions
    stretched: bool
    """Whether the input is the output stretched to [0, 1], rather than the output itself."""
    penalty: Floats | None = None
    """L, for the smoothing penalty ``P = |L @ coefficients|^2`` in squared reading units."""
    penalty_is_absolute: bool = False
    """Whether ``P / 2`` joins the objective as it is, rather than relative to the noise."""
    penalty_drift: Floats | None = None
    """The derivative of L by ``min(output) / range(output)``, if L refers to output zero."""


class Mapping(ABC):
    """The settings of a mapping. Subclasses are frozen dataclasses whose fields JSON can hold."""

    @abstractmethod
    def prepare(self, readings: Floats) -> Basis | None:
        """The basis for these readings, or None if the output is the reading already.

        Raises ``InputError`` if the readings cannot determine the mapping.
        """


@dataclass(frozen=True)
class Identity(Mapping):
    """No mapping: the observable's formula predicts the readings, however they are marked."""

    def prepare(self, readings: Floats) -> None:
        return None
