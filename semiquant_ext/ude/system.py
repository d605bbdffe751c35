"""A model with its networks in place, as formulas. A network's outputs stand as symbols."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import sympy

from semiquant_ext.errors import InputError
from semiquant_ext.simulation.assignment import positions
from semiquant_ext.simulation.periods import Periods, Recipe
from semiquant_ext.simulation.sbml import Equations, read_equations
from semiquant_ext.tables.formulas import names_in, symbol
from semiquant_ext.tables.hybrid import weights as entries
from semiquant_ext.tables.hybrid.declaration import Hybrid
from semiquant_ext.tables.hybrid.networks import ADD_TO, DERIVATIVE, OBSERVABLE, RATE, VALUE, Site
from semiquant_ext.tables.study import TIME, Experiment, Study
from semiquant_ext.ude.jumps import jump_times, read_events
from semiquant_ext.ude.kinetics import Formulas, derivatives, stoichiometry

# The softplus of this is 1.
_SOFT_ONE = math.log(math.e - 1)
# Through a pre-equilibration, networks see the time of the experiment's start.
_RUNS, _HELD = "clock runs", "clock held at"
_CLOCK = symbol(_RUNS) * TIME + symbol(_HELD)


@dataclass(frozen=True)
class Code:
    """All that decides the compiled code. Formulas take time, states, constants and ``raw``."""

    states: tuple[str, ...]
    constants: tuple[str, ...]
    raw: tuple[str, ...]
    """The networks' outputs, as their last layers give them."""
    rates: tuple[sympy.Expr, ...]
    outputs: tuple[sympy.Expr, ...]
    inputs: tuple[sympy.Expr, ...]
    input_sizes: tuple[sympy.Expr, ...]
    terms: tuple[sympy.Expr, ...]
    """The networks' outputs, as the model uses them."""
    shapes: tuple[tuple[tuple[int, ...], ...], ...]
    """For each network, those of its layers' matrices."""


class System:
    """The model's values at an instant lie in one vector, at the positions in ``slots``."""

    def __init__(
        self, study: Study, outputs: Sequence[sympy.Expr], formulas: Formulas | None
    ) -> None:
        """``formulas`` replace the networks, by target. The model's own terms stand elsewhere."""
        self.equations = equations = read_equations(study.files.sbml)
        hybrid = study.hybrid
        sites, networks = (hybrid.sites, hybrid.networks) if hybrid else ([], ())
        hidden = hybrid.declaration.hidden if hybrid else {}
        given = {site.target: site.symbol for site in sites if site.place in (RATE, VALUE)}
        rates = _rates(equations, hybrid, given)
        self.events = read_events(equations, given)
        states = sorted({*rates, *hidden, *(name for e in self.events for name in e.changes)})
        inputs = _inputs(equations, hybrid, given)
        columns = stoichiometry(equations)
        changes = {s.target: columns[s.target] if s.place == RATE else {s.target: 1} for s in sites}
        self.affected = {target: [n for n in own if n in states] for target, own in changes.items()}
        """The states that each term changes. It is measured in the size of the first."""
        terms = _terms(equations, hybrid, changes, formulas) if hybrid else {}
        resolved = equations.resolve(dict(enumerate(outputs)), given).values()  # type: ignore[arg-type]

        stated = [*rates.values(), *inputs.values(), *(terms.values() if formulas else ())]
        self.jumps = jump_times(stated, self.events, {*states, *(s.symbol.name for s in sites)})
        shapes = hybrid.weights.layers.values() if hybrid and formulas is None else ()
        code = Code(
            states=tuple(states),
            constants=(),
            raw=tuple(_raw(site).name for site in sites if formulas is None),
            rates=tuple(sympy.S(rates.get(name, 0)).xreplace(terms) for name in states),
            outputs=tuple(output.xreplace(terms) for output in resolved),
            inputs=tuple(inputs.values()),
            input_sizes=tuple(map(symbol, inputs)),
            terms=tuple(terms[site.symbol] for site in sites),
            shapes=tuple(tuple(layer.matrix.shape for layer in layers) for layers in shapes),
        )
        everything = (*code.rates, *code.outputs, *code.inputs, *code.input_sizes, *code.terms)
        constants = sorted(names_in(everything) - {TIME.name, *states, *code.raw})
        self.code = replace(code, constants=tuple(constants))

        initial = equations.initial | {name: sympy.Float(x) for name, x in hidden.items()}
        initial |= {_RUNS: sympy.S.One, _HELD: sympy.S.Zero}
        self.periods = Periods(Recipe.of(study, everything), initial)
        self._kept = equations.changing | hidden.keys()
        self.n_plain = len(study.parameters) - len(study.weight_slots)
        """The parameter vector's entries before the weights."""
        self.form = slice(len(study.stated), len(study.stated) + len(entries.FORM) * bool(networks))
        self.table = self.periods.table[: self.n_plain]
        self.jump_names = [f"jump {index}" for index in range(len(self.jumps))]
        names = dict.fromkeys([*self.table, *self.periods.defaults, *self.jump_names, TIME.name])
        self.slots = {name: slot for slot, name in enumerate(names)}
        if unknown := sorted(set(constants) - self.slots.keys()):
            raise InputError(f"A term uses {unknown[0]!r}, which has no value. Give it a formula.")
        self.state_slots = positions(states, self.slots)
        self.constant_slots = positions(constants, self.slots)

    def changes(self, experiment: Experiment, number: int) -> Formulas:
        """The values with which one of an experiment's periods starts."""
        period = experiment.periods[number]
        clock = (0, experiment.periods[1].start) if period.start == -math.inf else (1, 0)
        changes = self.periods.changes(period, 0.0 if number else None, self._kept)
        return changes | dict(zip((_RUNS, _HELD), map(sympy.Float, clock), strict=True))

    def reached(self, study: Study) -> set[str]:
        """The ids of the parameters on which the states and the outputs depend."""
        sources = defaultdict(list[sympy.Basic], {k: [v] for k, v in self.periods.defaults.items()})
        for period in (period for own in study.experiments for period in own.periods):
            for name, formula in period.changes.items():
                sources[name].append(formula)
        changes = [formula for event in self.events for formula in event.changes.values()]
        triggers = [event.trigger for event in self.events]
        found, pending = (
            set[str](),
            {*self.states, *self.code.constants} | names_in(changes + triggers),
        )
        while pending:
            found |= pending
            used = names_in(formula for name in pending for formula in sources[name])
            pending = self.equations.inputs_of(used) - found
        pairs = zip(study.parameters, self.periods.table, strict=True)
        own = study.network_ids if self.code.shapes else set()
        return own | {parameter.id for parameter, entry in pairs if entry in found}

    @property
    def states(self) -> tuple[str, ...]:
        return self.code.states

    @property
    def n_outputs(self) -> int:
        return len(self.code.outputs)


def _raw(site: Site) -> sympy.Symbol:
    return symbol(f"raw {site.target}")


def _rates(equations: Equations, hybrid: Hybrid | None, given: Formulas) -> Formulas:
    rates = derivatives(equations, given)
    if hybrid is None:
        return rates
    for site in hybrid.sites:
        if site.place in (ADD_TO, DERIVATIVE):
            kept = rates.get(site.target, 0) if site.place == ADD_TO else 0
            rates[site.target] = kept + site.symbol
    for name, term in equations.resolve(hybrid.terms, given).items():
        if name in given:
            raise InputError(f"networks: {name!r} gets its value from a network. Drop its term.")
        rates[name] = rates.get(name, 0) + term
    return rates


def _inputs(equations: Equations, hybrid: Hybrid | None, given: Formulas) -> Formulas:
    """By the id of their size."""
    inputs = {}
    for network in hybrid.networks if hybrid else ():
        for label, formula in equations.resolve(network.inputs, given).items():
            if formula.has(*given.values()):
                raise InputError(
                    f"networks: {network.name}: the input {label!r} depends on the output of a "
                    "network. Name inputs that the model itself gives."
                )
            inputs[entries.input_size(network.name, label)] = formula.xreplace({TIME: _CLOCK})
    return inputs


def _terms(
    equations: Equations, hybrid: Hybrid, changes: dict[str, Formulas], formulas: Formulas | None
) -> dict[sympy.Symbol, sympy.Expr]:
    """What each site's symbol stands for."""
    if formulas is not None:
        own = _own_terms(equations, hybrid)
        terms = equations.resolve({s.target: own[s] for s in hybrid.sites} | formulas, {})
        return {site.symbol: terms[site.target] for site in hybrid.sites}
    learned = {
        site.symbol: _learned(equations, hybrid, site, network.nonnegative, changes[site.target])
        for network in hybrid.networks
        for site in network.sites
    }
    return equations.resolve(learned, {})


def _own_terms(equations: Equations, hybrid: Hybrid) -> dict[Site, sympy.Expr]:
    rates = derivatives(equations, {})
    by_place: dict[str, Mapping[str, sympy.Expr]] = {
        RATE: {name: symbol(name) for name in equations.rules},
        VALUE: {name: symbol(name) for name in hybrid.targets(VALUE)},
        DERIVATIVE: rates,
        ADD_TO: {},
        OBSERVABLE: hybrid.own_formulas,
    }
    return {site: by_place[site.place].get(site.target, sympy.S.Zero) for site in hybrid.sites}


def _learned(
    equations: Equations,
    hybrid: Hybrid,
    site: Site,
    nonnegative: bool,
    column: Formulas,
) -> sympy.Expr:
    """``column`` says how one unit of the term changes each species."""
    raw, size = _raw(site), symbol(entries.output_size(site.target))
    if site.place in (VALUE, OBSERVABLE):
        is_negative = equations.initial.get(site.target, sympy.S.One).is_negative
        if site.place == VALUE and nonnegative and not is_negative:
            return size * sympy.log(1 + sympy.exp(raw + _SOFT_ONE))
        return symbol(entries.output_centre(site.target)) + size * raw
    size /= abs(next(iter(column.values()), 1))
    if not nonnegative:
        return size * raw

    def supply(direction: int) -> sympy.Expr:
        """As in mass action, what is used up goes in proportion to what is left of it."""
        sizes = {name: entries.species_size(name) for name in column}
        return sympy.Mul(
            *(
                symbol(name) / symbol(sizes[name])
                for name, count in column.items()
                if sympy.S(direction * count).could_extract_minus_sign()
                and sizes[name] in hybrid.weights.sizes
            )
        )

    return size * raw * sympy.Piecewise((supply(1), raw >= 0), (supply(-1), True))
