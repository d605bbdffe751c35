"""Checks of the numbers that users give as settings."""

import math
from numbers import Integral, Real
from typing import Any

from semiquant_ext.errors import InputError


def whole_number(name: str, value: Any, least: int, most: float = math.inf) -> int:
    """``value`` as a plain int, which JSON can hold."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise InputError(f"{name} must be a whole number, not {value!r}.")
    return int(real_number(name, value, least, most))


def real_number(name: str, value: Any, least: float = -math.inf, most: float = math.inf) -> Any:
    """``value`` as a finite, plain number. YAML reads ``1e-3`` as text, so text is welcome."""
    try:
        number = int(value) if isinstance(value, Integral) else float(value)
    except (TypeError, ValueError):
        number = math.nan
    if isinstance(value, bool) or not isinstance(value, Real | str) or not math.isfinite(number):
        raise InputError(f"{name} must be a finite number, not {value!r}.")
    if not least <= number <= most:
        limit = f"at least {least:g}" if number < least else f"at most {most:g}"
        raise InputError(f"{name} must be {limit}, not {value!r}.")
    return number


def flag(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise InputError(f"{name} must be true or false, not {value!r}.")
    return bool(value)
