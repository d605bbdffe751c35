"""Resolves the ids of a study, once, into index arrays over one vector, the workspace:

    [ table parameters | mapping coefficients | model outputs | means | constants ]

The means are there only if a noise formula needs them.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import sympy

from semiquant_ext.arrays import Bools, Floats, Ints
from semiquant_ext.errors import InputError
from semiquant_ext.inner.curves import Curve
from semiquant_ext.inner.formulas import COPY, RowFormulas, argument
from semiquant_ext.inner.likelihood import Likelihood, NoisePart
from semiquant_ext.inner.planning import groups_of, spread
from semiquant_ext.mappings.base import Basis
from semiquant_ext.noise.base import Noise
from semiquant_ext.noise.logarithmic import Logarithmic
from semiquant_ext.registry import NOISES
from semiquant_ext.tables.outputs import MEAN, SplitFormulas, Template
from semiquant_ext.tables.priors import prior_term
from semiquant_ext.tables.scales import LOG_BASES
from semiquant_ext.tables.settings import Settings
from semiquant_ext.tables.study import MEASUREMENT_KINDS, Overrides, Parameter, Study
from semiquant_ext.terms.priors import Priors


class Probes(NamedTuple):
    """The distinct numbers that the rows need from a simulation."""

    experiment: Ints
    time: Floats
    output: Ints
    slots: slice


@dataclass(frozen=True, eq=False)
class Layout:
    study: Study
    settings: Settings
    parameters: tuple[Parameter, ...]
    """The table's, then the mappings' coefficients. Position i is entry i of the workspace."""
    simulated: Bools
    """Which parameters the simulation may depend on."""
    outputs: tuple[sympy.Expr, ...]
    probes: Probes
    n_varying: int
    """Where the constants begin."""
    workspace: Floats
    """With the constants in place, and the parameters at their nominal values."""
    likelihood: Likelihood
    priors: Priors | None

    def __deepcopy__(self, memo: Any) -> "Layout":
        # Nothing changes a layout, and pyPESTO copies objectives often.
        return self


def lay_out(study: Study, settings: Settings) -> Layout:
    return _Builder(study, settings).layout()


class _Builder:
    def __init__(self, study: Study, settings: Settings) -> None:
        self.study, self.settings, self.rows = study, settings, study.measurements
        self.formulas = SplitFormulas(study)
        self.members = {int(self.rows.observable[m[0]]): m for m in groups_of(self.rows.observable)}
        self.parameters = list(study.parameters)
        self.slot_of = {parameter.id: slot for slot, parameter in enumerate(study.parameters)}
        self.output_of = {symbol: i for i, symbol in enumerate(self.formulas.outputs.values())}
        self.noise = {index: self._noise(index) for index in self.members}
        self.curves = self._curves()
        self.probes, self.probe_of = self._probes()
        uses_mean = any(MEAN in self.formulas.noise[index].symbols for index in self.members)
        first_mean = self.probes.slots.stop
        self.n_varying = first_mean + uses_mean * len(self.rows.time)
        self.mean_slots = slice(first_mean, self.n_varying) if uses_mean else None
        self.constants = [np.array([0.0, 1.0])]
        self.zero, self.one, self.size = self.n_varying, self.n_varying + 1, self.n_varying + 2

    def layout(self) -> Layout:
        signal = {index: self._arguments(index, self.formulas.signal) for index in self.members}
        noise = {index: self._arguments(index, self.formulas.noise) for index in self.members}
        absorbed: dict[int, float] = {}
        for index in self.curves:
            absorbed |= self._absorb(self.formulas.signal[index].formula, signal[index])
        likelihood = Likelihood(
            readings=self.rows.reading,
            signal=self._row_formulas(self.formulas.signal, signal),
            curves=tuple(self.curves.values()),
            noise_formulas=(self._row_formulas(self.formulas.noise, noise),),
            parts=self._parts(),
            mean_slots=self.mean_slots,
        )
        for slot, value in absorbed.items():
            if not any(
                (f.arguments == slot).any() for f in (likelihood.signal, *likelihood.noise_formulas)
            ):
                neutral = replace(self.parameters[slot], nominal=value, scale="lin")
                self.parameters[slot] = replace(neutral, estimate=False, role=None)
        workspace = np.concatenate([np.zeros(self.n_varying), *self.constants])
        workspace[: len(self.parameters)] = [parameter.nominal for parameter in self.parameters]
        return Layout(
            study=self.study,
            settings=self.settings,
            parameters=tuple(self.parameters),
            simulated=np.array(
                [p.id in self.formulas.simulated_ids for p in self.parameters], bool
            ),
            outputs=tuple(self.formulas.outputs),
            probes=self.probes,
            n_varying=self.n_varying,
            workspace=workspace,
            likelihood=likelihood,
            priors=prior_term(self.parameters[: len(self.slot_of)], self.study.files.version),
        )

    def _noise(self, index: int) -> Noise:
        observable = self.study.observables[index]
        for kind in ("censored", "ordinal"):
            if (self.rows.kind[self.members[index]] == MEASUREMENT_KINDS.index(kind)).any():
                raise InputError(
                    f"{observable.origin}: {observable.id} has {kind} readings, which this version "
                    "cannot score. Leave those rows out."
                )
        family = self.settings.noise.get(observable.id) or NOISES.create(
            observable.distribution, observable.origin
        )
        base = LOG_BASES[observable.transformation]
        return Logarithmic(family, base) if base else family

    def _parts(self) -> tuple[NoisePart, ...]:
        members: dict[Noise, list[Ints]] = {}
        for index, noise in self.noise.items():
            members.setdefault(noise, []).append(self.members[index])
        if len(members) == 1:
            return (NoisePart(next(iter(members)), slice(None), self.rows.reading),)
        joined = {noise: np.concatenate(rows) for noise, rows in members.items()}
        return tuple(NoisePart(n, rows, self.rows.reading[rows]) for n, rows in joined.items())

    def _curves(self) -> dict[int, Curve]:
        curves, faults = {}, []
        for index, rows in self.members.items():
            observable = self.study.observables[index]
            if (mapping := self.settings.mappings.get(observable.id)) is None:
                continue
            try:
                if (basis := mapping.prepare(self.rows.reading[rows])) is not None:
                    curves[index] = self._curve(index, basis)
            except InputError as error:
                faults.append(f"{observable.origin}: the mapping of {observable.id}: {error}")
        if faults:
            raise InputError(*faults)
        return curves

    def _curve(self, index: int, basis: Basis) -> Curve:
        label, rows, noise = (
            self.study.observables[index].id,
            self.members[index],
            self.noise[index],
        )
        slots = len(self.parameters) + np.arange(len(basis.names))
        # The dot keeps these ids apart from all of the user's.
        self.parameters += [
            Parameter(f"{label}.{name}", "lin", float(low), float(high), math.nan, estimate=True)
            for name, low, high in zip(basis.names, basis.lower, basis.upper, strict=True)
        ]
        if basis.penalty_is_absolute:
            return Curve(label, rows, slots, basis, penalty_weight=1.0, penalty_power=0)
        # The penalty is in squared reading units. The noise scale cancels as many of them as it
        # does for a residual, and a typical noise level cancels the rest.
        follows_noise = noise.additive and MEAN not in self.formulas.noise[index].symbols
        power = (noise.power or 0) if follows_noise else 0
        typical_noise = 0.1 * spread(self.rows.reading[rows])
        return Curve(label, rows, slots, basis, typical_noise ** (power - 2), power)

    def _probes(self) -> tuple[Probes, dict[tuple[int, sympy.Symbol], Ints]]:
        times, time_index = np.unique(self.rows.time, return_inverse=True)
        shape = (len(self.study.experiments), len(times), max(len(self.output_of), 1))
        keys = {
            (index, symbol): np.ravel_multi_index(
                (self.rows.experiment[rows], time_index[rows], self.output_of[symbol]), shape
            )
            for index, rows in self.members.items()
            for symbol in (
                *self.formulas.signal[index].symbols,
                *self.formulas.noise[index].symbols,
            )
            if symbol in self.output_of
        }
        distinct = np.unique(np.concatenate([np.empty(0, np.intp), *keys.values()]))
        experiment, time, output = np.unravel_index(distinct, shape)
        first = len(self.parameters)
        probes = Probes(experiment, times[time], output, slice(first, first + len(distinct)))
        return probes, {use: first + np.searchsorted(distinct, key) for use, key in keys.items()}

    def _arguments(self, index: int, templates: list[Template]) -> Ints:
        """The workspace entries that one observable's template takes, as (arguments, rows)."""
        observable, rows = self.study.observables[index], self.members[index]

        def resolve(symbol: sympy.Expr) -> Ints | int:
            if symbol in observable.placeholders:
                column = observable.placeholders.index(symbol)
                return self._overrides(self.rows.overrides, rows, column)
            if symbol in observable.noise_placeholders:
                column = observable.noise_placeholders.index(symbol)
                return self._overrides(self.rows.noise_overrides, rows, column)
            if symbol in self.output_of:
                return self.probe_of[index, symbol]
            if symbol == MEAN:
                return self.probes.slots.stop + rows
            if symbol.is_number:
                return self._constant_slots(np.array([float(symbol)]))
            return self.slot_of[symbol.name]

        return np.array([np.broadcast_to(resolve(s), len(rows)) for s in templates[index].symbols])

    def _overrides(self, overrides: Overrides, rows: Ints, column: int) -> Ints:
        slots = overrides.parameter[rows, column]
        numbers = slots < 0
        slots[numbers] = self._constant_slots(overrides.number[rows[numbers], column])
        return slots

    def _constant_slots(self, values: Floats) -> Ints:
        distinct, positions = np.unique(values, return_inverse=True)
        self.constants.append(distinct)
        self.size += len(distinct)
        return self.size - len(distinct) + positions

    def _absorb(self, formula: sympy.Expr, arguments: Ints) -> dict[int, float]:
        """Take a marked scale and offset out of rows whose mapping has its own."""
        absorbed = {}
        for role, neutral, constant in (("offset", 0, self.zero), ("scaling", 1, self.one)):
            for position, slots in enumerate(arguments):
                slot, symbol = int(slots[0]), argument(position)
                if np.ptp(slots) or slot >= len(self.slot_of) or self.parameters[slot].role != role:
                    continue
                slope = formula.diff(symbol)
                rest = slope if role == "offset" else sympy.expand(formula - symbol * slope)
                if rest.is_number and self.parameters[slot].id not in self.formulas.simulated_ids:
                    formula = formula.subs(symbol, neutral)
                    arguments[position] = constant
                    absorbed[slot] = float(neutral)
        return absorbed

    def _row_formulas(self, templates: list[Template], arguments: dict[int, Ints]) -> RowFormulas:
        distinct = {COPY: 0}
        template = np.zeros(len(self.rows.time), dtype=np.intp)
        table = np.full((max(map(len, arguments.values())), len(template)), self.zero)
        for index, rows in self.members.items():
            template[rows] = distinct.setdefault(templates[index].formula, len(distinct))
            table[: len(arguments[index]), rows] = arguments[index]
        return RowFormulas(list(distinct), template, table)
