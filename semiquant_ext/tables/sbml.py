"""What the tables need to know about the SBML model."""

import math
from dataclasses import dataclass
from xml.parsers import expat

import libsbml

from semiquant_ext.errors import InputError
from semiquant_ext.tables.faults import Faults

MAX_XML_DEPTH = 500

_UNCHECKED = (libsbml.LIBSBML_CAT_UNITS_CONSISTENCY, libsbml.LIBSBML_CAT_MODELING_PRACTICE)


@dataclass(frozen=True)
class ModelIds:
    kinds: dict[str, str]
    """Id -> species, compartment, parameter or reaction."""
    assigned: frozenset[str]
    """Targets of assignment rules."""
    integrated: frozenset[str]
    """Targets of rate rules."""
    constants: dict[str, str]
    """The model's own value, as a formula, of each parameter and compartment without a rule."""
    states: tuple[str, ...]
    """The ids that have a derivative: species that reactions may change, and ``integrated``."""


def read_model_ids(sbml: str, origin: str) -> ModelIds:
    _check_xml(sbml, origin)
    document = libsbml.readSBMLFromString(sbml)
    if not _errors(document):
        for category in _UNCHECKED:
            document.setConsistencyChecks(category, False)
        document.checkConsistency()
    faults = Faults()
    faults.add_each(
        _errors(document),
        lambda error: f"{origin}, line {error.getLine()}",
        lambda error: f"invalid SBML. {' '.join(error.getMessage().split())} Correct the model.",
    )
    faults.raise_any()
    model = document.getModel()
    if model is None:
        raise InputError(f"{origin}: the file holds no model. Export the model to SBML again.")

    elements = {
        "species": model.getListOfSpecies(),
        "compartment": model.getListOfCompartments(),
        "parameter": model.getListOfParameters(),
        "reaction": model.getListOfReactions(),
    }
    rules = list(model.getListOfRules())
    assigned = frozenset(rule.getVariable() for rule in rules if rule.isAssignment())
    integrated = frozenset(rule.getVariable() for rule in rules if rule.isRate())
    numbers = {element.getId(): element.getValue() for element in elements["parameter"]}
    numbers |= {element.getId(): element.getSize() for element in elements["compartment"]}
    values = {name: repr(number) for name, number in numbers.items() if not math.isnan(number)}
    for assignment in model.getListOfInitialAssignments():
        if assignment.getSymbol() in numbers and assignment.isSetMath():
            settings = libsbml.L3ParserSettings()
            settings.setParseUnits(False)
            text = libsbml.formulaToL3StringWithSettings(assignment.getMath(), settings)
            values[assignment.getSymbol()] = text
    ruled = assigned | integrated
    reacting = [
        species.getId()
        for species in elements["species"]
        if not (species.getConstant() or species.getBoundaryCondition() or species.getId() in ruled)
    ]
    return ModelIds(
        kinds={item.getId(): kind for kind, items in elements.items() for item in items},
        assigned=assigned,
        integrated=integrated,
        constants={name: value for name, value in values.items() if name not in ruled},
        states=(*reacting, *sorted(integrated)),
    )


def _errors(document: libsbml.SBMLDocument) -> list[libsbml.SBMLError]:
    entries = (document.getError(i) for i in range(document.getNumErrors()))
    return [entry for entry in entries if entry.getSeverity() >= libsbml.LIBSBML_SEV_ERROR]


def _check_xml(sbml: str, origin: str) -> None:
    """Keep from libsbml what would overflow its stack, fill memory or make it open other files."""
    parser = expat.ParserCreate()
    depth = 0

    def refuse(cause: str) -> None:
        raise InputError(f"{origin}, line {parser.CurrentLineNumber}: {cause}")

    def enter(name: str, _: object) -> None:
        nonlocal depth
        depth += 1
        if depth > MAX_XML_DEPTH:
            refuse(f"the nesting is above the limit of {MAX_XML_DEPTH} levels. Split the formula.")
        if name.endswith("externalModelDefinition"):
            refuse("the model refers to another file. Flatten it into one SBML file.")

    def leave(_: str) -> None:
        nonlocal depth
        depth -= 1

    parser.StartElementHandler = enter
    parser.EndElementHandler = leave
    parser.EntityDeclHandler = lambda *_: refuse("SBML has no XML entities. Remove the DOCTYPE.")
    try:
        parser.Parse(sbml, True)
    except expat.ExpatError as error:
        raise InputError(
            f"{origin}, line {error.lineno}: invalid SBML ({expat.ErrorString(error.code)}). "
            "Export the model to SBML again."
        ) from None
