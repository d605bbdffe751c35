"""The right-hand side of an SBML model, as formulas."""

from collections.abc import Collection, Mapping

import libsbml
import sympy

from semiquant_ext.errors import InputError
from semiquant_ext.simulation.sbml import Equations
from semiquant_ext.tables.formulas import names_in, symbol
from semiquant_ext.tables.study import TIME

Formulas = dict[str, sympy.Expr]


def unsupported(what: str, remedy: str) -> InputError:
    return InputError(f"The JAX simulator, which hybrid models use, cannot take {what}. {remedy}")


def stoichiometry(equations: Equations) -> dict[str, Formulas]:
    """For each reaction, how one unit of it changes each species that reactions may change."""
    model, columns = equations.document.getModel(), {}
    for reaction in model.getListOfReactions():
        column: Formulas = {}
        for sign, side in (-1, reaction.getListOfReactants()), (1, reaction.getListOfProducts()):
            for reference in side:
                species = model.getSpecies(reference.getSpecies())
                if species.getBoundaryCondition() or species.getConstant():
                    continue
                count = sign * _count(equations, reference) * _conversion(model, species)
                column[species.getId()] = column.get(species.getId(), 0) + count / _volume(species)
        columns[reaction.getId()] = {name: count for name, count in column.items() if count != 0}
    return columns


def derivatives(equations: Equations, given: Mapping[str, sympy.Expr]) -> Formulas:
    """Of each id that has one. ``given`` are formulas in place of rules, rates and values."""
    if equations.algebraic:
        raise unsupported("algebraic rules", "Write them as assignment rules.")
    model, found = equations.document.getModel(), Formulas()
    for reaction, column in stoichiometry(equations).items():
        if reaction in equations.rules or reaction in given:
            for species, count in column.items():
                found[species] = found.get(species, 0) + count * symbol(reaction)
    ruled = {
        rule.getVariable(): equations.formula(rule)
        for rule in model.getListOfRules()
        if rule.isRate() and rule.isSetMath()
    }
    found = equations.resolve({k: v for k, v in (found | ruled).items() if k not in given}, given)
    undiluted = dict(found)
    for species in model.getListOfSpecies():
        name = species.getId()
        if not (name in ruled or name in given or name in equations.rules or species.getConstant()):
            (volume,) = equations.resolve({name: _volume(species)}, given).values()
            if (growth := _growth(volume, undiluted, ruled)) != 0:
                found[name] = found.get(name, 0) - symbol(name) * growth / volume
    return found


def _growth(volume: sympy.Expr, rates: Formulas, ruled: Collection[str]) -> sympy.Expr:
    moving = names_in([volume]) & rates.keys()
    if stray := sorted(n for n in names_in([volume]) - {TIME.name} if n.startswith("network ")):
        raise unsupported(f"a compartment that {stray[0]} sizes", "Let it give the growth rate.")
    if species := sorted(moving.difference(ruled)):
        raise unsupported(f"a compartment that {species[0]!r} sizes", "Give it a rate rule.")
    return volume.diff(TIME) + sum(volume.diff(symbol(name)) * rates[name] for name in moving)


def _count(equations: Equations, reference: libsbml.SpeciesReference) -> sympy.Expr:
    name = reference.getId()
    if name in equations.rules or name in equations.assigned or name in equations.changing:
        return symbol(name)
    return sympy.Float(reference.getStoichiometry())


def _conversion(model: libsbml.Model, species: libsbml.Species) -> sympy.Expr:
    name = species.getConversionFactor() or model.getConversionFactor()
    return symbol(name) if name else sympy.S.One


def _volume(species: libsbml.Species) -> sympy.Expr:
    return sympy.S.One if species.getHasOnlySubstanceUnits() else symbol(species.getCompartment())
