"""Sets the inner parameters to their optimum, and projects them out of the Fisher matrix.

Given the noise scales, each block is a convex problem. Given the coefficients, a scale that is the
whole noise formula of its rows has a closed form: with residuals r, and a family of power q,

    scale^q = mean(|r|^q + q / 2 * the row's share of the smoothing penalty),

which for one Gaussian scale is (RSS + P) / N. One pass is exact if a block has a single scale.
Blocks that see several scales alternate with them.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from semiquant_ext.arrays import Floats, Ints, scatter
from semiquant_ext.inner.blocks import Block
from semiquant_ext.inner.curves import Placement, Resolution
from semiquant_ext.inner.likelihood import Evaluation, Kinks, Likelihood

_MAX_ALTERNATIONS = 500
_SCALE_TOLERANCE = 1e-11


@dataclass(frozen=True, eq=False)
class Scales:
    """The inner noise scales."""

    slots: Ints
    lower: Floats
    upper: Floats
    power: Floats
    scale: Ints
    """For each row, the position of its scale, or ``len(slots)`` if it has no inner one."""

    @cached_property
    def _per_row(self) -> tuple[Floats, Floats]:
        counts = np.bincount(self.scale, minlength=len(self.slots) + 1)[:-1]
        return np.append(self.power, 2.0)[self.scale], 1.0 / counts

    def best(self, residuals: Floats, penalty_shares: Floats | None) -> Floats:
        power, weight = self._per_row
        sizes = np.abs(residuals) ** power
        if penalty_shares is not None:
            sizes += 0.5 * power * penalty_shares
        means = scatter(self.scale, sizes, len(self.slots) + 1)[:-1] * weight
        return np.minimum(np.maximum(means ** (1.0 / self.power), self.lower), self.upper)


@dataclass(frozen=True, eq=False)
class InnerSolver:
    likelihood: Likelihood
    blocks: tuple[Block, ...]
    scales: Scales
    coupled: tuple[Block, ...]
    """The blocks whose optimum depends on the inner scales."""
    first_scales: Floats
    """The noise of each row in the first pass, where ``weigh_by_noise`` is off."""
    weigh_by_noise: bool

    @cached_property
    def slots(self) -> Ints:
        """All inner parameters, in the order of the workspace."""
        return np.sort(np.concatenate([self.scales.slots, *(b.slots for b in self.blocks)]))

    @cached_property
    def _formula_slots(self) -> Ints:
        slots = [block.slots for block in self.blocks if block.curve is None]
        return np.concatenate(slots) if slots else np.empty(0, dtype=np.intp)

    def solve(self, workspace: Floats, resolution: Resolution) -> Evaluation:
        """Write the best inner parameters into the workspace, and evaluate the likelihood there."""
        likelihood, scales = self.likelihood, self.scales
        in_formulas = len(self._formula_slots) > 0
        if in_formulas:
            workspace[self._formula_slots] = 0.0
        signal = likelihood.signal.values(workspace)
        placements = likelihood.place(signal, resolution)
        partials = likelihood.signal.partials(workspace) if in_formulas else None
        problems = {
            block: self._linear_problem(block, signal, partials, placements, resolution)
            for block in self.blocks
        }
        # Scales start from their own readings' size, so that units do not steer the alternation.
        workspace[scales.slots] = self._start_scales
        kinks: dict[Block, Kinks | None] = {}
        pending = self.blocks
        for _ in range(_MAX_ALTERNATIONS):
            noise = self.first_scales
            if pending and self.weigh_by_noise:
                noise = likelihood.noise_formulas[0].values(workspace)
            for block in pending:
                matrix, target = self._weighted(block, *problems[block], noise, placements)
                workspace[block.slots], kinks[block] = block.solve(matrix, target)
            if in_formulas:
                signal = likelihood.signal.values(workspace)
            mean = likelihood.mean(workspace, signal, placements)
            if not len(scales.slots):
                break
            before = workspace[scales.slots]
            workspace[scales.slots] = after = self._best_scales(workspace, mean, placements)
            if not self.coupled or not np.abs(after / before - 1.0).max() > _SCALE_TOLERANCE:
                break
            pending = self.coupled
        found = [entry for entry in kinks.values() if entry is not None]
        return Evaluation(likelihood, workspace, signal, placements, mean, found)

    @cached_property
    def _start_scales(self) -> Floats:
        sizes = np.zeros(len(self.scales.slots) + 1)
        np.maximum.at(sizes, self.scales.scale, self.first_scales)
        return np.clip(sizes[:-1], self.scales.lower, self.scales.upper)

    def _linear_problem(
        self,
        block: Block,
        signal: Floats,
        partials: Floats | None,
        placements: list[Placement],
        resolution: Resolution,
    ) -> tuple[Floats, Floats]:
        """The design matrix, and what it should reproduce."""
        readings = self.likelihood.readings[block.rows]
        if block.curve is None:
            design = block.without_integration_error(block.design(partials), resolution)
            return design, readings - signal[block.rows]
        placement = placements[block.curve]
        if placement.flat:
            return block.without_integration_error(placement.design, resolution), readings
        return placement.design, readings

    def _weighted(
        self,
        block: Block,
        design: Floats,
        target: Floats,
        noise: Floats,
        placements: list[Placement],
    ) -> tuple[Floats, Floats]:
        scales = noise[block.rows]
        design, target = design / scales[:, None], target / scales
        if block.curve is None or (penalty := placements[block.curve].penalty) is None:
            return design, target
        factor = self.likelihood.curves[block.curve].penalty_factor(scales)
        return (
            np.concatenate([design, factor**0.5 * penalty]),
            np.concatenate([target, np.zeros(len(penalty))]),
        )

    def _best_scales(self, workspace: Floats, mean: Floats, placements: list[Placement]) -> Floats:
        residuals = np.empty(len(mean))
        for noise, rows, readings in self.likelihood.parts:
            residuals[rows] = noise.residual(readings, mean[rows])
        shares = np.zeros(len(mean)) if placements else None
        for curve, placement in zip(self.likelihood.curves, placements, strict=True):
            if shares is not None and placement.penalty is not None and curve.penalty_power:
                bend = placement.penalty @ workspace[curve.slots]
                shares[curve.rows] = curve.penalty_weight * (bend @ bend) / len(curve.rows)
        return self.scales.best(residuals, shares)

    @cached_property
    def width(self) -> int:
        """Blocks share no rows, so their coefficients can share this many columns of a Jacobian."""
        return max((len(block.slots) for block in self.blocks), default=0)

    def seed_directions(self, tangent: Floats) -> None:
        """Make the last ``width`` columns of a tangent the directions of the coefficients."""
        first = tangent.shape[1] - self.width
        for block in self.blocks:
            tangent[block.slots, first + np.arange(len(block.slots))] = 1.0

    @cached_property
    def _stacked_rows(self) -> list[Ints]:
        penalty_rows = self.likelihood.penalty_rows
        return [
            block.rows if block.curve is None else np.r_[block.rows, penalty_rows[block.curve]]
            for block in self.blocks
        ]

    def project(self, whitened: Floats, workspace: Floats) -> Floats:
        """The outer columns, less what the coefficients that are off their bounds can make up for.

        For the result A, A'A is the Schur complement of the joint Fisher matrix. An inner scale
        needs no projection: no outer parameter moves it, and it shares no information with means.
        """
        first = whitened.shape[1] - self.width
        outer = whitened[:, :first]
        for block, rows in zip(self.blocks, self._stacked_rows, strict=True):
            coefficients = workspace[block.slots]
            free = np.flatnonzero((block.lower < coefficients) & (coefficients < block.upper))
            if len(free):
                both = whitened[rows]
                outer[rows] = _beyond_span(both[:, :first], both[:, first + free])
        return outer


def _beyond_span(columns: Floats, directions: Floats) -> Floats:
    """The part of each column that is orthogonal to all directions."""
    lengths = np.sqrt((directions * directions).sum(axis=0)) + np.finfo(float).tiny
    # LAPACK directly: for a dozen rows, the checks in scipy.linalg.qr take longer than the work.
    factors, _, reflectors, _, _ = lapack.dgeqp3(directions / lengths, overwrite_a=True)
    rank = int((np.abs(factors.diagonal()) > 1e-10).sum())
    if not rank:
        return columns
    basis = lapack.dorgqr(factors[:, :rank], reflectors[:rank], overwrite_a=True)[0]
    return columns - basis @ (basis.T @ columns)
