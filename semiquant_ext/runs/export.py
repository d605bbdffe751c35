"""Results as text for other programs: strict JSON, and TSV that is safe in a spreadsheet."""

import json
import math
import re
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

_NUMBER = r"[+-]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?|inf)"
_NUMBERS = re.compile(rf"{_NUMBER}(?:;{_NUMBER})*", re.IGNORECASE)  # PEtab's lists too
_FORMULA = re.compile(r"\s*[=+\-@]")
_CONTROL = re.compile(r"[\x00-\x1f]")


def json_text(value: Any) -> str:
    """Strict JSON, with null for non-finite numbers."""
    return json.dumps(_finite(value), indent=2, allow_nan=False) + "\n"


def table_text(frame: "pd.DataFrame") -> str:
    """TSV with floats that read back exactly. The index is written if it has a name."""
    named = any(name is not None for name in frame.index.names)
    safe = frame.reset_index(allow_duplicates=True) if named else frame.copy()
    for position, (_, column) in enumerate(safe.items()):
        if column.dtype.kind == "O":
            safe.isetitem(position, np.fromiter(map(_inert, column), object, len(column)))
    return safe.rename(columns=_inert).to_csv(sep="\t", index=False, lineterminator="\n")


def _finite(value: Any) -> Any:
    match value:
        case np.ndarray() | np.generic():
            return _finite(value.tolist())
        case float() if not math.isfinite(value):
            return None
        case list() | tuple():
            return [_finite(item) for item in value]
        case dict():
            return {key: _finite(item) for key, item in value.items()}
    return value


def _inert(cell: Any) -> Any:
    """Text on one line, behind an apostrophe if a spreadsheet would evaluate it."""
    if not isinstance(cell, str):
        return cell
    text = _CONTROL.sub(" ", cell)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBERS.fullmatch(text) else text
