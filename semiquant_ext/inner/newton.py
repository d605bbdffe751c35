"""A bounded Newton method, for inner problems that are smooth and have no closed form.

It starts from weighted least squares, never from an earlier solution, so the objective depends on
its argument alone. All groups step together, each with its own step length. Where a group's Hessian
is not positive definite, its Fisher matrix stands in.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from semiquant_ext.arrays import Bools, Floats, Ints, scatter
from semiquant_ext.inner.barrier import InnerSolveError
from semiquant_ext.inner.likelihood import Likelihood, Outputs
from semiquant_ext.inner.local import Expansion, LocalRows
from semiquant_ext.inner.projection import Box
from semiquant_ext.inner.quadratic import Matrix, bounded_step
from semiquant_ext.inner.rough import RoughSolver
from semiquant_ext.resolution import Resolution

_MAX_ITERATIONS = 200
# The gain that a step predicts is the squared KKT residual in the Hessian's metric. After a Newton
# step of this gain, what is left is about its square.
_CONVERGED = 1e-10
# A solve that rounding errors stop may have this much left to gain.
_ACCEPTABLE = 1e-4
# Up to this many entries of J, dense algebra is quicker than the bookkeeping of sparse.
_DENSE = 60_000


@dataclass(frozen=True, eq=False)
class NewtonSolver:
    likelihood: Likelihood
    slots: Ints
    """Those that few rows share come first, so that a factorisation stays sparse."""
    box: Box
    group: Ints
    """For each slot, a number from 0 upwards."""
    local: LocalRows
    row_group: Ints
    rough: RoughSolver

    @cached_property
    def _position(self) -> Ints:
        """Of each entry of the workspace among the slots. The last one serves the index -1."""
        ends = [self.slots.max(), *(curve.slots.max() for curve in self.likelihood.curves)]
        position = np.full(max(ends) + 2, -1)
        position[self.slots] = np.arange(len(self.slots))
        return position

    @cached_property
    def curves(self) -> list[tuple[int, Ints, Bools, Ints]]:
        """Each inner curve's number, local rows, inner coefficients and their positions."""
        found = []
        for number, curve in enumerate(self.likelihood.curves):
            if (inner := self._position[curve.slots] >= 0).any():
                rows = np.searchsorted(self.local.rows, curve.rows)
                found.append((number, rows, inner, self._position[curve.slots[inner]]))
        return found

    @cached_property
    def leader(self) -> Ints:
        """For each local variable, the position of an inner parameter that moves it."""
        leader = self._position[self.local.slots]
        for _, rows, _, positions in self.curves:
            leader[0, rows] = positions[0]
        return np.where(leader < 0, len(self.slots), leader)

    def solve(self, workspace: Floats, outputs: Outputs, resolution: Resolution) -> None:
        """Write the optimum into the workspace, and bring ``outputs`` up to date."""
        mean = self.rough.solve(workspace, outputs, resolution)
        lower, upper = self.box(workspace[self.slots])
        workspace[self.slots] = start = np.clip(workspace[self.slots], lower, upper)
        problem = _Problem(self, workspace, outputs, mean)
        workspace[self.slots] = problem.minimise(start, lower, upper)
        self.likelihood.refresh(outputs, workspace)


class _Problem:
    """One solve. Local variables are ``base + J x``, and penalties ``|bends + P x|^2 / 2``."""

    def __init__(
        self, solver: NewtonSolver, workspace: Floats, outputs: Outputs, mean: Floats
    ) -> None:
        self.solver, self.local, self.group = solver, solver.local, solver.group
        self.n_groups = int(solver.group.max()) + 1
        self.shape = self.local.slots.shape
        self.arguments = self.local.arguments(workspace, mean)
        copies = np.flatnonzero(self.local.slots.ravel() >= 0)
        entries = [(copies, solver.leader.ravel()[copies], np.ones(len(copies)))]
        penalties, bends, bend_group, n_bends = [], [np.empty(0)], [np.empty(0, np.intp)], 0
        self.base = np.zeros(self.shape)
        scales = solver.likelihood.noise_formulas[0].values(workspace)
        for number, rows, inner, positions in solver.curves:
            curve, placement = solver.likelihood.curves[number], outputs.placements[number]
            held = np.where(inner, 0.0, workspace[curve.slots])
            self.base[0, rows] = placement.design @ held
            entries.append(_entries(rows, positions, placement.design[:, inner]))
            if placement.penalty is not None:
                # The planner leaves no inner parameter in a noise scale that weighs a penalty.
                root = curve.penalty_factor(scales[curve.rows]) ** 0.5 * placement.penalty
                penalties.append(
                    _entries(n_bends + np.arange(len(root)), positions, root[:, inner])
                )
                bends.append(root @ held)
                bend_group.append(np.full(len(root), self.group[positions[0]]))
                n_bends += len(root)
        self.dense = self.base.size * len(self.group) <= _DENSE
        self.jacobian = self._matrix(entries, self.base.size)
        self.penalty = self._matrix(penalties, n_bends)
        self.transposed = self.jacobian.T if self.dense else sparse.csr_array(self.jacobian.T)
        self.stiffness = self.penalty.T @ self.penalty
        self.bends, self.bend_group = np.concatenate(bends), np.concatenate(bend_group)

    def _matrix(self, entries: list[tuple[Ints, Ints, Floats]], height: int) -> Matrix:
        nothing = (np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0))
        rows, columns, values = map(np.concatenate, zip(nothing, *entries, strict=True))
        width = len(self.group)
        if self.dense:
            return scatter(rows * width + columns, values, height * width).reshape(height, width)
        return sparse.csr_array((values, (rows, columns)), shape=(height, width))

    def _variables(self, x: Floats) -> Floats:
        return self.base + (self.jacobian @ x).reshape(self.shape)

    def _assemble(self, blocks: Floats) -> Matrix:
        """``J' H J + P' P``, for the rows' blocks of H."""
        count, n_rows = self.shape
        if self.dense:
            by_row = self.jacobian.reshape(count, n_rows, -1).transpose(1, 0, 2)
            product = (blocks.transpose(2, 0, 1) @ by_row).transpose(1, 0, 2)
            return self.transposed @ product.reshape(count * n_rows, -1) + self.stiffness
        columns = np.tile(np.arange(count * n_rows).reshape(count, n_rows).T.ravel(), count)
        starts = np.arange(0, blocks.size + 1, count)
        matrix = sparse.csr_array((blocks.transpose(0, 2, 1).ravel(), columns, starts))
        return self.transposed @ (matrix @ self.jacobian) + self.stiffness

    def _expand(self, x: Floats, units: Floats) -> tuple[Floats, Expansion]:
        """Each group's value, which is NaN where it or a derivative is not finite."""
        expansion = self.local.expand(self.arguments, self._variables(x), units)
        rows = expansion.values + 0.0 * expansion.hessian.sum(axis=(0, 1))
        values = scatter(self.solver.row_group, rows, self.n_groups)
        bends = self.bends + self.penalty @ x
        return values + scatter(self.bend_group, bends * bends / 2, self.n_groups), expansion

    def _units(self, information: Floats) -> Floats:
        leader, size = self.solver.leader.ravel(), len(self.group) + 1
        total = scatter(leader, information.diagonal().T.ravel(), size)
        units = np.sqrt(np.bincount(leader, minlength=size) / total)
        return np.where(np.isfinite(units), units, 1.0)[self.solver.leader]

    def minimise(self, x: Floats, lower: Floats, upper: Floats) -> Floats:
        group, row_group = self.group, self.solver.row_group
        information: Floats | None = self.local.information(self.arguments, self._variables(x))
        assert information is not None
        units = self._units(information)
        values, now = self._expand(x, units)
        if not np.isfinite(values.sum() + information.sum()):
            raise InnerSolveError("a prediction or a noise scale is outside its range")
        done, length = np.zeros(self.n_groups, dtype=bool), np.ones(self.n_groups)
        for _ in range(_MAX_ITERATIONS):
            gradient = self.transposed @ now.gradient.ravel()
            gradient += (self.bends + self.penalty @ x) @ self.penalty
            # A group that is done has no room to move.
            down, up = (np.where(done[group], 0.0, bound - x) for bound in (lower, upper))
            step, concave = bounded_step(self._assemble(now.hessian), gradient, down, up, group)
            if concave.any():
                if information is None:
                    information = self.local.information(self.arguments, self._variables(x))
                low, high = (np.where(concave, room, 0.0) for room in (down, up))
                step += bounded_step(self._assemble(information), gradient, low, high, group)[0]
            gain = -scatter(group, gradient * step, self.n_groups)
            step *= length[group]
            trial = np.select([step <= down, step >= up], [lower, upper], x + step)
            trial = np.where(step == 0, x, trial)
            trial_values, there = self._expand(trial, units)
            # Near the optimum the gain drowns in the value's rounding, and the step is still good.
            rounding = 1e-12 * (np.abs(values) + 100) + np.where(gain < 1e-7, 1e-7, 0.0)
            better = trial_values <= values - 1e-4 * length * gain + rounding
            x, values = np.where(better[group], trial, x), np.where(better, trial_values, values)
            now = Expansion(*map(np.where, [better[row_group]] * 3, there, now))
            done |= (gain < _CONVERGED) | (length < 1e-9)
            if ((length < 1e-9) & (gain > _ACCEPTABLE)).any():
                break
            if done.all():
                return x
            length, information = np.where(better, np.minimum(4 * length, 1.0), length / 4), None
        if gain.max() > _ACCEPTABLE:
            raise InnerSolveError("the inner problem's Newton method did not converge")
        return x


def _entries(rows: Ints, columns: Ints, block: Floats) -> tuple[Ints, Ints, Floats]:
    return np.repeat(rows, len(columns)), np.tile(columns, len(rows)), block.ravel()
