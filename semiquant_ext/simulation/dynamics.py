"""Reduce an SBML model to the part that is compiled: its dynamics and the outputs.

Initial values, parameter values, names and notes are taken out, so editing them compiles nothing
and no free text reaches the C++ code. Ids get a prefix, which keeps them apart from the names that
AMICI and C++ reserve.

A constant ``k`` that may need derivatives is written ``unit_k * value_k``, and AMICI differentiates
by ``value_k``. With a unit of the size of ``k``, the derivatives that it integrates have the
size of the states, so that one absolute tolerance suits them all. AMICI's own parameter scales
do not do this: they are applied after the integration.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import libsbml
import sympy

from semiquant_ext.errors import InputError
from semiquant_ext.simulation.sbml import (
    flat_document,
    ids_in,
    moving_ids,
    name_nodes,
    triggered_events,
)
from semiquant_ext.tables.formulas import names_in, symbol
from semiquant_ext.tables.study import TIME

ID, UNIT, VALUE, FIRES = "id_", "unit_", "value_", "fires_"
UNUSED = "unused"
"""A parameter that nothing depends on. Its sensitivity carries an initial one through time."""


@dataclass(frozen=True)
class Dynamics:
    """All that decides the compiled code."""

    sbml: str
    outputs: tuple[sympy.Expr, ...]
    fixed: tuple[str, ...]
    """The compiled parameters that need no derivatives."""
    drivers: frozenset[str]
    """The ids, as the user wrote them, that reactions, rate rules and events use directly."""


def reduce_to_dynamics(
    text: str,
    outputs: Sequence[sympy.Expr],
    *,
    varying: Collection[str],
    assigned: Collection[str],
) -> Dynamics:
    """``varying`` ids may need derivatives, and ``assigned`` ones take values from outside."""
    document = flat_document(text)
    model = document.getModel()
    _strip(model)
    drivers = _drivers(model)
    used = drivers | names_in(outputs) | ids_in([*model.getListOfRules()])
    for name in sorted(names_in(outputs) - {TIME.name}):
        if model.getElementBySId(name) is None:
            _add_parameter(model, name)

    moving = moving_ids(model)
    parameters = [p.getId() for p in model.getListOfParameters() if p.getId() not in moving]
    for name in set(parameters) - used:
        model.removeParameter(name)
    parameters = [name for name in parameters if name in used]
    sizes = [
        c.getId()
        for c in model.getListOfCompartments()
        if c.getId() not in moving and c.getId() in assigned
    ]
    scaled = [name for name in parameters if name in varying] + sizes
    for name in sizes:
        model.getCompartment(name).setSize(1)
    # Attributes name these too, so they keep their id and get the product as an initial value.
    named = {*sizes, *_conversion_factors(model)}
    inlined = set(scaled) - named
    for name in inlined:
        model.removeParameter(name)
    _rename(model, inlined)
    for name in scaled:
        _add_parameter(model, UNIT + name)
        _add_parameter(model, VALUE + name)
        if name in named:
            assignment = model.createInitialAssignment()
            assignment.setSymbol(ID + name)
            assignment.setMath(libsbml.parseL3Formula(f"{UNIT}{name} * {VALUE}{name}"))
    _add_parameter(model, UNUSED)
    flags = _add_start_events(model)

    renamed = {symbol(name): symbol(ID + name) for name in names_in(outputs) - {TIME.name}}
    renamed |= {symbol(name): symbol(UNIT + name) * symbol(VALUE + name) for name in inlined}
    return Dynamics(
        sbml=libsbml.writeSBMLToString(document),
        outputs=tuple(output.xreplace(renamed) for output in outputs),
        fixed=(
            *(ID + name for name in parameters if name not in varying),
            *(UNIT + name for name in scaled),
            *flags,
        ),
        drivers=frozenset(drivers),
    )


def _elements(model: libsbml.Model) -> list[libsbml.SBase]:
    return list(model.getListOfAllElements())


def _strip(model: libsbml.Model) -> None:
    model.setId("model")
    model.getListOfConstraints().clear()
    for element in [model, *_elements(model)]:
        element.unsetName()
        element.unsetNotes()
        element.unsetAnnotation()
        element.unsetMetaId()
    for species in model.getListOfSpecies():
        species.unsetInitialConcentration()
        species.setInitialAmount(0)
        model.removeInitialAssignment(species.getId())
    for parameter in model.getListOfParameters():
        parameter.setValue(1)
        model.removeInitialAssignment(parameter.getId())
    for compartment in model.getListOfCompartments():
        model.removeInitialAssignment(compartment.getId())


def _conversion_factors(model: libsbml.Model) -> set[str]:
    return {e.getConversionFactor() for e in (model, *model.getListOfSpecies())} - {""}


def _drivers(model: libsbml.Model) -> set[str]:
    species = {s.getId() for s in model.getListOfSpecies()}
    # A rule for a stoichiometry acts on the states without being named in any formula.
    acting = [
        element
        for element in _elements(model)
        if not isinstance(element, libsbml.AssignmentRule)
        or not (model.getParameter(element.getVariable()) or element.getVariable() in species)
    ]
    compartments = {s.getCompartment() for s in model.getListOfSpecies()}
    return ids_in(acting) | compartments | _conversion_factors(model)


def _add_parameter(model: libsbml.Model, name: str) -> None:
    parameter = model.createParameter()
    if parameter.setId(name) != libsbml.LIBSBML_OPERATION_SUCCESS:
        raise InputError(f"{name!r} is not a valid id. Use ASCII letters, digits and underscores.")
    parameter.setValue(1)
    parameter.setConstant(True)


def _rename(model: libsbml.Model, inlined: set[str]) -> None:
    """Prefix all ids in one pass; libSBML's own renaming takes one pass for each id."""
    kinds = (
        libsbml.Species,
        libsbml.Parameter,
        libsbml.Compartment,
        libsbml.Reaction,
        libsbml.SimpleSpeciesReference,
        libsbml.Event,
    )
    for element in [model, *_elements(model)]:
        attributes = ["Compartment", "Species", "Variable", "Symbol", "ConversionFactor"]
        for attribute in attributes + ["Id"] * isinstance(element, kinds):
            if getattr(element, f"isSet{attribute}", bool)():
                getattr(element, f"set{attribute}")(ID + getattr(element, f"get{attribute}")())
        for node in name_nodes(element.getMath() if hasattr(element, "getMath") else None):
            name = node.getName()
            if name in inlined:
                node.setType(libsbml.AST_TIMES)
                node.addChild(libsbml.parseL3Formula(UNIT + name))
                node.addChild(libsbml.parseL3Formula(VALUE + name))
            elif name != TIME.name:
                node.setName(ID + name)


def _add_start_events(model: libsbml.Model) -> list[str]:
    """Let the caller say, by one flag each, which events fire as a period starts.

    AMICI compiles in what a trigger was before the start, but a later period inherits that from
    the one before. So the event itself never fires at the start, and a twin fires only there.
    """
    flags = []
    for index, event in enumerate(triggered_events(model)):
        flags.append(f"{FIRES}{index}")
        _add_parameter(model, flags[-1])
        twin = event.clone()
        twin.setId(f"start_{index}")
        twin.getTrigger().setMath(libsbml.parseL3Formula(f"{flags[-1]} > 0.5"))
        twin.getTrigger().setInitialValue(False)
        event.getTrigger().setInitialValue(True)
        model.getListOfEvents().append(twin)
    return flags
