"""Checks of the settings that users give: numbers, choices and folders to write to."""

import math
import os
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from semiquant_ext.errors import InputError, suggest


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


def seconds(name: str, value: Any) -> None:
    """Refuse a time limit that is neither None nor positive."""
    if value is not None and not (isinstance(value, Real) and float(value) > 0):
        raise InputError(f"{name} is {value!r}. Give a positive number of seconds.")


def flag(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise InputError(f"{name} must be true or false, not {value!r}.")
    return bool(value)


def choice(name: str, value: Any, valid: Collection[str]) -> str:
    if not isinstance(value, str) or value not in valid:
        raise InputError(f"Unknown {name} {value!r}. {suggest(str(value), valid)}")
    return value


def number_or_text(name: str, value: Any, least: float = -math.inf) -> float | str:
    """A number, or the text of an id or a formula, which is checked against the problem later."""
    if isinstance(value, str) and value.strip():
        try:
            value = float(value)
        except ValueError:
            return value.strip()
    return float(real_number(name, value, least))


def check_free(folder: Path, names: Iterable[str]) -> None:
    """Refuse a folder in which writing these files would overwrite any."""
    if blocking := [path for path in (folder, *folder.parents) if path.is_file()]:
        raise InputError(f"{blocking[0]} is a file. Name a folder.")
    if taken := sorted(name for name in names if os.path.lexists(folder / name)):
        raise InputError(f"{folder} already holds {', '.join(taken)}. Name another folder.")
