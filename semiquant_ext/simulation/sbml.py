"""What an SBML model says about its values at one instant: initial values, rules and triggers.

These are evaluated in Python, at the start of each period. Only the dynamics are compiled.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, lru_cache

import libsbml
import sympy
from sbmlmath import SBMLMathMLParser, TimeSymbol, avogadro
from sympy.core.function import AppliedUndef

from semiquant_ext.errors import InputError
from semiquant_ext.tables.formulas import symbol
from semiquant_ext.tables.study import TIME


def nodes(math: libsbml.ASTNode | None) -> Iterator[libsbml.ASTNode]:
    pending = [] if math is None else [math]
    while pending:
        node = pending.pop()
        pending += [node.getChild(i) for i in range(node.getNumChildren())]
        yield node


def name_nodes(math: libsbml.ASTNode | None) -> Iterator[libsbml.ASTNode]:
    """The nodes of a formula that refer to an id."""
    return (node for node in nodes(math) if node.getType() == libsbml.AST_NAME)


def ids_in(elements: list[libsbml.SBase]) -> set[str]:
    return {n.getName() for e in elements if hasattr(e, "getMath") for n in name_nodes(e.getMath())}


def moving_ids(model: libsbml.Model) -> set[str]:
    """The ids that rules or events change during a simulation."""
    algebraic = ids_in([rule for rule in model.getListOfRules() if rule.isAlgebraic()])
    candidates = (*model.getListOfParameters(), *model.getListOfCompartments())
    setters = [
        *model.getListOfRules(),
        *(a for event in model.getListOfEvents() for a in event.getListOfEventAssignments()),
    ]
    return {setter.getVariable() for setter in setters if setter.isSetMath()} | {
        c.getId() for c in candidates if c.getId() in algebraic and not c.getConstant()
    }


def flat_document(text: str) -> libsbml.SBMLDocument:
    """The model in level 3, with no submodels, function definitions or local parameters."""
    document = libsbml.readSBMLFromString(text)
    # Validation is left to AMICI, which runs it once, when it compiles.
    document.setApplicableValidators(0)
    if document.getLevel() < 3 and not document.setLevelAndVersion(3, 1, False):
        raise InputError("The SBML model cannot be converted to level 3. Export it as level 3.")
    steps = {
        "flatten comp": document.isPackageEnabled("comp"),
        "expandFunctionDefinitions": document.getModel().getNumFunctionDefinitions(),
        "promoteLocalParameters": True,
    }
    for step in filter(steps.__getitem__, steps):
        options = libsbml.ConversionProperties()
        options.addOption(step, True)
        if document.convert(options) != libsbml.LIBSBML_OPERATION_SUCCESS:
            raise InputError(
                f"The SBML model fails libSBML's conversion {step!r}. Check it with a validator."
            )
    return document


def _stated_value(element: libsbml.SBase) -> sympy.Expr:
    """The value that an element's attributes give its id."""
    if isinstance(element, libsbml.Parameter):
        return sympy.Float(element.getValue())
    if isinstance(element, libsbml.Compartment):
        return sympy.Float(element.getSize() if element.isSetSize() else 1)
    if isinstance(element, libsbml.SpeciesReference):
        return sympy.Float(element.getStoichiometry())
    size, is_amount = symbol(element.getCompartment()), element.getHasOnlySubstanceUnits()
    if element.isSetInitialConcentration():
        return sympy.Float(element.getInitialConcentration()) * (size if is_amount else 1)
    if element.isSetInitialAmount():
        return sympy.Float(element.getInitialAmount()) / (1 if is_amount else size)
    return sympy.S.Zero


class Equations:
    """A model's *quantities*, which hold a value, and its *rules*, which derive one from them."""

    def __init__(self, text: str) -> None:
        self.document = flat_document(text)
        model = self.document.getModel()
        self._parser = SBMLMathMLParser(
            sbml_level=model.getLevel(),
            sbml_version=model.getVersion(),
            symbol_kwargs={"real": True},
            ignore_units=True,
            evaluate=True,
        )
        reactions = model.getListOfReactions()
        self.rules = {
            rule.getVariable(): rule
            for rule in model.getListOfRules()
            if rule.isAssignment() and rule.isSetMath()
        } | {r.getId(): r.getKineticLaw() for r in reactions if r.isSetKineticLaw()}
        elements = [
            *model.getListOfSpecies(),
            *model.getListOfParameters(),
            *model.getListOfCompartments(),
            *(s for r in reactions for s in (*r.getListOfReactants(), *r.getListOfProducts())),
        ]
        self.assigned = {
            assignment.getSymbol(): self.formula(assignment)
            for assignment in model.getListOfInitialAssignments()
            if assignment.isSetMath()
        }
        self.initial: dict[str, sympy.Expr] = {
            element.getId(): _stated_value(element)
            for element in elements
            if element.isSetId() and element.getId() not in self.rules
        } | self.assigned
        self.algebraic = any(rule.isAlgebraic() for rule in model.getListOfRules())
        species = {element.getId() for element in model.getListOfSpecies()}
        self.changing = (species | moving_ids(model)) - self.rules.keys()
        """The quantities that are states."""

    @cached_property
    def triggers(self) -> list[tuple[sympy.Basic, bool]]:
        """Each event's trigger, in quantities, and its value before the simulation starts."""
        triggers = [event.getTrigger() for event in triggered_events(self.document.getModel())]
        formulas = self.resolve({str(i): self.formula(t) for i, t in enumerate(triggers)}, {})
        return [(formulas[str(i)], t.getInitialValue()) for i, t in enumerate(triggers)]

    def resolve(
        self, formulas: Mapping[str, sympy.Basic], definitions: Mapping[str, sympy.Basic]
    ) -> dict[str, sympy.Basic]:
        """Substitute the definitions and the model's rules until neither is left."""
        resolved: dict[sympy.Symbol, sympy.Basic] = {}

        def expand(formula: sympy.Basic, path: tuple[str, ...]) -> sympy.Basic:
            for unknown in formula.free_symbols - resolved.keys():
                name = unknown.name
                if name in path:
                    raise InputError(
                        f"The initial value of {name!r} depends on itself "
                        f"({' <- '.join((*path, name))}). In the model and in an experiment's "
                        "first condition, give it in terms of other values."
                    )
                if name in definitions:
                    resolved[unknown] = expand(definitions[name], (*path, name))
                elif name in self.rules:
                    resolved[unknown] = expand(self.formula(self.rules[name]), (*path, name))
            return formula.xreplace(resolved)

        return {name: expand(formula, ()) for name, formula in formulas.items()}

    def inputs_of(self, names: Iterable[str]) -> set[str]:
        """These ids, and all that they depend on through rules."""
        found, pending = set(), list(names)
        while pending:
            if (name := pending.pop()) not in found:
                found.add(name)
                if name in self.rules:
                    pending += [node.getName() for node in name_nodes(self.rules[name].getMath())]
        return found

    def formula(self, element: libsbml.SBase, part: libsbml.ASTNode | None = None) -> sympy.Basic:
        """An element's formula, or one part of it."""
        mathml = libsbml.writeMathMLWithNamespaceToString(
            element.getMath() if part is None else part, self.document.getSBMLNamespaces()
        )
        try:
            formula = self._parser.parse_str(mathml)
        except (ValueError, NotImplementedError) as error:
            raise _unsupported(element) from error
        if formula.atoms(AppliedUndef):
            raise _unsupported(element)
        constants = dict.fromkeys(formula.atoms(TimeSymbol), TIME) | {avogadro: avogadro.evalf()}
        return formula.xreplace(constants)


read_equations = lru_cache(maxsize=32)(Equations)


def triggered_events(model: libsbml.Model) -> list[libsbml.Event]:
    return [e for e in model.getListOfEvents() if e.isSetTrigger() and e.getTrigger().isSetMath()]


def _unsupported(element: libsbml.SBase) -> InputError:
    return InputError(
        f"SBML model, line {element.getLine()}: {libsbml.formulaToL3String(element.getMath())} "
        "cannot be evaluated at the start of a period. Write it without rateOf and delay."
    )
