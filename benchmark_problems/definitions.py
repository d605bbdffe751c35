"""The definitions in ``models/``: equations and true values in Antimony, the rest in TOML.

An ``original`` is the id of the same thing in the PEtab benchmark collection.
"""

import functools
import tomllib
from dataclasses import dataclass
from pathlib import Path

import antimony
import libsbml

from semiquant_ext.errors import InputError

NAMES = ("t1", "m1", "m2", "m3", "m4")
MODELS = Path(__file__).parent / "models"


@dataclass(frozen=True)
class Parameter:
    """An estimated parameter. All are estimated on log10 scale."""

    true_value: float
    bounds: tuple[float, float]
    original: str | None = None


@dataclass(frozen=True)
class Observable:
    formula: str
    shape: str
    times: dict[str, list[float]]
    """Condition id -> rising times of the readings."""
    original: str | None = None


@dataclass(frozen=True)
class Definition:
    sbml: str
    title: str
    credit: str
    parameters: dict[str, Parameter]
    conditions: dict[str, dict[str, float]]
    observables: dict[str, Observable]
    remark: str = ""
    original_noise: str = "additive"
    """That of the published model: ``additive``, ``log10`` or ``proportional``."""
    original: str | None = None


@functools.cache
def read_definition(name: str) -> Definition:
    if name not in NAMES:
        raise InputError(f"There is no problem {name!r}. Choose from {', '.join(NAMES)}.")
    fields = tomllib.loads((MODELS / f"{name}.toml").read_text(encoding="utf-8"))
    document = read_antimony(MODELS / f"{name}.ant")
    model = document.getModel()
    fields["parameters"] = {
        id_: Parameter(model.getParameter(id_).getValue(), **entry)
        for id_, entry in fields["parameters"].items()
    }
    fields["observables"] = {
        id_: Observable(**entry) for id_, entry in fields["observables"].items()
    }
    return Definition(libsbml.writeSBMLToString(document), **fields)


def read_antimony(path: Path) -> libsbml.SBMLDocument:
    antimony.clearPreviousLoads()
    if antimony.loadAntimonyFile(str(path)) < 0:
        raise InputError(f"{path}: {antimony.getLastError()}")
    return libsbml.readSBMLFromString(antimony.getSBMLString(antimony.getMainModuleName()))
