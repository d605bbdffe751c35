"""What the user chooses about a search, checked before any work starts."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pypesto.optimize

from semiquant_ext.errors import InputError, suggest
from semiquant_ext.objective.adapter import Objective
from semiquant_ext.options import real_number, whole_number
from semiquant_ext.search import optimizers
from semiquant_ext.search.horizon import growing_horizon
from semiquant_ext.search.optimizers import restarted
from semiquant_ext.search.prelude import from_an_oscillation
from semiquant_ext.search.scipy_optimizers import (
    direction_set,
    least_squares,
    quasi_newton,
    whitened_quasi_newton,
)
from semiquant_ext.search.shooting.knots import PLACEMENTS, place_knots
from semiquant_ext.search.shooting.optimizer import MultipleShooting
from semiquant_ext.search.task import Optimizer
from semiquant_ext.search.walk import Limits

Choice: TypeAlias = str | pypesto.optimize.Optimizer

DEFAULT = "fides"
DEFAULT_TOLERANCE = 1e-6
DEFAULT_ITERATIONS = 1000
DEFAULT_SEGMENTS, MAX_SEGMENTS = 4, 64

_OPTIMIZERS: dict[str, Optimizer] = {
    DEFAULT: restarted(optimizers.trust_region("hybrid")),
    "gntr": restarted(optimizers.trust_region("fisher")),
    "trf": restarted(least_squares),
    "lbfgs": restarted(quasi_newton, whitened_quasi_newton),
    "powell": direction_set,
    # A population as wide as usual would lose an oscillation that it was given.
    "cmaes": from_an_oscillation(partial(optimizers.evolution, spread=0.1), optimizers.evolution),
    "horizon": growing_horizon,
}
_SHOOTING = "ms"
_NAMES = (*_OPTIMIZERS, _SHOOTING)


@dataclass(frozen=True)
class SearchSettings:
    """The fields are arguments of ``fit``."""

    optimizer: Choice = DEFAULT
    refine: Choice | None = None
    tolerance: float | None = None
    max_iterations: int | None = None
    segments: int | None = None
    knots: str | Sequence[float] | None = None

    def __post_init__(self) -> None:
        checked: dict[str, Any] = {"optimizer": _choice("optimizer", self.optimizer)}
        if self.refine is not None:
            checked["refine"] = _choice("refine", self.refine)
        if self.tolerance is not None:
            checked["tolerance"] = float(real_number("tolerance", self.tolerance, 0))
        if self.max_iterations is not None:
            checked["max_iterations"] = whole_number("max_iterations", self.max_iterations, 1)
        if self.segments is not None:
            checked["segments"] = whole_number("segments", self.segments, 2, MAX_SEGMENTS)
        if self.knots is not None:
            checked["knots"] = _placement(self.knots, self.segments)
        if {"segments", "knots"} & checked.keys() and _SHOOTING not in (
            checked["optimizer"],
            checked.get("refine"),
        ):
            raise InputError(
                "segments and knots are for multiple shooting. Choose the optimizer ms."
            )
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    @property
    def limits(self) -> Limits:
        tolerance = DEFAULT_TOLERANCE if self.tolerance is None else self.tolerance
        return Limits(tolerance, self.max_iterations or DEFAULT_ITERATIONS)

    @property
    def polishes_leaders_only(self) -> bool:
        """Limits that the user has set hold for every start."""
        return self.optimizer == DEFAULT and self.tolerance is self.max_iterations is None

    def check(self, objective: Objective) -> None:
        """Refuse an optimiser that cannot take this objective."""
        for choice in self.optimizer, self.refine:
            if choice == _SHOOTING:
                self.method(choice, objective)
            elif choice == "trf":
                _require_residuals("trf", objective)
            elif isinstance(choice, pypesto.optimize.Optimizer) and choice.is_least_squares():
                _require_residuals(repr(choice), objective)

    def method(self, choice: Choice, objective: Objective) -> Optimizer:
        if not isinstance(choice, str):
            return optimizers.from_pypesto(choice)
        if choice == _SHOOTING:
            placement = self.segments or DEFAULT_SEGMENTS, self.knots or PLACEMENTS[0]
            knots = place_knots(objective.evaluator, *placement)
            return from_an_oscillation(MultipleShooting(knots))
        if choice == DEFAULT and objective.options["sensitivities"] == "adjoint":
            return optimizers.trust_region("bfgs")
        return _OPTIMIZERS[choice]

    def identity(self) -> dict[str, Any]:
        """For JSON. A pyPESTO optimiser stands as its description."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {
            name: repr(value) if isinstance(value, pypesto.optimize.Optimizer) else value
            for name, value in values.items()
        }


def _choice(name: str, value: Any) -> Choice:
    if isinstance(value, pypesto.optimize.Optimizer):
        return value
    text = str(value).strip().lower()
    if text.startswith("<") and isinstance(value, str):
        raise InputError(
            f"This run's {name} is pyPESTO's {value}, which a run folder cannot hold. To go on, "
            "call fit from Python as before."
        )
    if text not in _NAMES:
        raise InputError(f"Unknown {name} {value!r}. {suggest(text, _NAMES)}")
    return text


def _placement(knots: Any, segments: int | None) -> str | list[float]:
    if isinstance(knots, str):
        if (text := knots.strip().lower()) not in PLACEMENTS:
            raise InputError(f"Unknown knots {knots!r}. Give times, or {' or '.join(PLACEMENTS)}.")
        return text
    times = sorted({float(real_number("A knot", time)) for time in np.ravel(knots).tolist()})
    whole_number("The number of knots", len(times), 1, MAX_SEGMENTS - 1)
    if segments not in (None, len(times) + 1):
        raise InputError(
            f"{len(times)} knots do not make {segments} segments. Give one of the two."
        )
    return times


def _require_residuals(name: str, objective: Objective) -> None:
    if not objective.has_res:
        raise InputError(
            f"{name} needs a sum of squares: Gaussian noise of known scale, and no priors or "
            "constraints. This objective is none. Use gntr, which takes the same kind of steps on "
            "the Fisher matrix, or fides or lbfgs."
        )
