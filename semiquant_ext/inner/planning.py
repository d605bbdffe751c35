"""Decides which of the wanted parameters can be solved inside, and groups them into blocks."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from semiquant_ext.arrays import Bools, Floats, Ints
from semiquant_ext.inner.blocks import Block
from semiquant_ext.inner.formulas import curved_pairs
from semiquant_ext.inner.likelihood import Likelihood
from semiquant_ext.inner.solver import InnerSolver, Scales

# Relative to the readings' spread: far below any instrument's noise, and far enough above
# integration error that noise-free readings still give a smooth objective.
SCALE_FLOOR = 1e-6


class Plan(NamedTuple):
    solver: InnerSolver
    obstacles: dict[int, str]
    """For each wanted parameter that cannot be solved inside, the reason."""


def spread(values: Floats) -> float:
    """A size for these readings, in their units."""
    return float(np.ptp(values) or np.abs(values).max() or 1.0)


def plan(
    likelihood: Likelihood,
    wanted: Bools,
    lower: Floats,
    upper: Floats,
    use_barrier: bool = False,
    rough: bool = False,
) -> Plan:
    """The solver for as many ``wanted`` entries of the workspace as can be solved exactly.

    A ``rough`` solver also takes coefficients under any other noise, by weighted least squares.
    That is not their optimum, and serves as a start.
    """
    planner = _Planner(likelihood, wanted, lower, upper, rough)
    scales = planner.scales()
    blocks = planner.blocks(scales, use_barrier)
    coupled = [
        block
        for block in blocks
        if not (rough or block.one_scale) and (scales.scale[block.rows] < len(scales.slots)).any()
    ]
    solver = InnerSolver(
        likelihood,
        tuple(blocks),
        scales,
        tuple(coupled),
        first_scales=planner.typical_noise(blocks),
        weigh_by_noise=not rough and not all(block.one_scale for block in blocks),
    )
    return Plan(solver, planner.obstacles)


def groups_of(labels: Ints) -> list[Ints]:
    """The positions of each distinct label, in order."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(order) else []


class _Planner:
    def __init__(
        self, likelihood: Likelihood, wanted: Bools, lower: Floats, upper: Floats, rough: bool
    ) -> None:
        self.likelihood, self.lower, self.upper, self.rough = likelihood, lower, upper, rough
        self.inner = wanted.copy()
        self.obstacles: dict[int, str] = {}
        n_rows = len(likelihood.readings)
        self.power, self.additive = np.zeros(n_rows, dtype=int), np.ones(n_rows, dtype=bool)
        # The readings on the scale of their noise: as they are, or their logarithms.
        self.levels = np.empty(n_rows)
        for noise, rows, readings in likelihood.parts:
            self.power[rows], self.additive[rows] = noise.power or 0, noise.additive
            self.levels[rows] = noise.residual(np.ones(len(readings)), likelihood.readings[rows])
            self.levels[rows] += noise.additive
        self.in_mean = np.zeros(len(wanted), dtype=bool)
        self.in_mean[likelihood.signal.arguments] = True
        for curve in likelihood.curves:
            self.in_mean[curve.slots] = True
        self._exclude_coefficients()
        self._exclude_scales()

    def _exclude(self, slots: Ints, reason: str) -> None:
        for slot in np.unique(slots[self.inner[slots]]):
            self.obstacles[int(slot)] = reason
        self.inner[slots] = False

    def _exclude_on(self, rows: Bools, reason: str) -> None:
        self._exclude(self.likelihood.signal.arguments[:, rows], reason)
        for curve in self.likelihood.curves:
            if rows[curve.rows].any():
                self._exclude(curve.slots, reason)

    def _exclude_coefficients(self) -> None:
        likelihood, signal = self.likelihood, self.likelihood.signal
        for curve in likelihood.curves:
            self._exclude(signal.arguments[:, curve.rows], "it acts before a mapping")
            if not self.inner[curve.slots].all():
                self._exclude(curve.slots, "another coefficient of its mapping is outer")
        if not self.rough:
            linear = self.additive & (self.power > 0)
            self._exclude_on(~linear, "its noise is not Gaussian or Laplace on linear scale")
            for formulas in likelihood.noise_formulas:
                used = formulas.arguments
                self._exclude(used[self.in_mean[used]], "it is part of a noise formula too")
                if (means := likelihood.mean_slots) is not None:
                    on_mean = ((means.start <= used) & (used < means.stop)).any(axis=0)
                    self._exclude_on(on_mean, "the noise depends on the prediction")
        for rows in groups_of(signal.template):
            arguments = signal.arguments[:, rows]
            if self.inner[arguments].any():
                pairs = curved_pairs(signal.templates[signal.template[rows[0]]])
                # Squares first: what they exclude need not cost its partner in a product.
                for i, j in sorted(pairs, key=lambda pair: pair[0] != pair[1]):
                    both = arguments[[i, j]][:, self.inner[arguments[[i, j]]].all(axis=0)]
                    self._exclude(both.max(axis=0), "the observable is not linear in it")

    def _exclude_scales(self) -> None:
        scale, *others = self.likelihood.noise_formulas
        only_in_noise = ~self.in_mean
        composite = [scale.arguments[:, ~scale.copies], *(f.arguments for f in others)]
        for used in composite:
            self._exclude(used[only_in_noise[used]], "it is not the whole noise formula")
        slots = scale.arguments[0]
        for rows in groups_of(np.where(self.inner[slots] & only_in_noise[slots], slots, -1)):
            slot, powers = slots[rows[:1]], self.power[rows]
            if only_in_noise[slot] and not self.rough and (np.ptp(powers) or not powers[0]):
                self._exclude(slot, "its noise family has no closed form for it")
        used = self.in_mean.copy()
        used[slots] = True
        self._exclude(np.flatnonzero(~used), "no measurement uses it")

    def scales(self) -> Scales:
        slot_of_row = self.likelihood.noise_formulas[0].arguments[0]
        has_scale = self.inner[slot_of_row] & ~self.in_mean[slot_of_row]
        slots = np.unique(slot_of_row[has_scale])
        scale = np.where(has_scale, np.searchsorted(slots, slot_of_row), len(slots))
        members = groups_of(scale)[: len(slots)]
        floors = SCALE_FLOOR * np.array([spread(self.levels[rows]) for rows in members])
        upper = self.upper[slots]
        lower = np.maximum(self.lower[slots], np.minimum(floors, upper / 2))
        power = np.array([self.power[rows[0]] or 2 for rows in members], dtype=float)
        return Scales(slots, lower, upper, power, scale)

    def blocks(self, scales: Scales, use_barrier: bool) -> list[Block]:
        def block(rows: Ints, slots: Ints, curve: int | None, columns: Ints | None) -> Block:
            scale = scales.scale[rows]
            one_scale = scale[0] < len(scales.slots) and not np.ptp(scale)
            if curve is not None and curves[curve].basis.penalty is not None:
                one_scale = one_scale and curves[curve].penalty_power > 0
            absolute = (self.power[rows] == 1) & (not self.rough)
            lower, upper = self.lower[slots], self.upper[slots]
            return Block(
                rows, slots, lower, upper, curve, columns, absolute, bool(one_scale), use_barrier
            )

        curves, arguments = self.likelihood.curves, self.likelihood.signal.arguments
        blocks = [
            block(curve.rows, curve.slots, index, None)
            for index, curve in enumerate(curves)
            if self.inner[curve.slots].all()
        ]
        for rows in self._linked_rows():
            used = arguments[:, rows]
            slots = np.unique(used[self.inner[used]])
            columns = np.where(self.inner[used], np.searchsorted(slots, used), len(slots))
            blocks.append(block(rows, slots, None, columns))
        return blocks

    def _linked_rows(self) -> list[Ints]:
        """The sets of rows that inner parameters of the observable formulas tie together."""
        arguments = self.likelihood.signal.arguments
        n_rows = arguments.shape[1]
        positions, rows = np.nonzero(self.inner[arguments])
        size = n_rows + len(self.inner)
        edges = (np.ones(len(rows)), (rows, n_rows + arguments[positions, rows]))
        _, component = connected_components(coo_array(edges, shape=(size, size)), directed=False)
        linked = np.unique(rows)
        return [linked[members] for members in groups_of(component[linked])]

    def typical_noise(self, blocks: list[Block]) -> Floats:
        """A noise scale for each row that needs no parameters: a tenth of its block's spread."""
        readings = self.likelihood.readings
        noise = np.full(len(readings), 0.1 * spread(readings))
        for block in blocks:
            noise[block.rows] = 0.1 * spread(readings[block.rows])
        return np.where(self.additive, noise, 0.1 * np.abs(readings))
