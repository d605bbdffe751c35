"""A block is a set of rows whose means are linear in some shared inner coefficients."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from semiquant_ext.arrays import Bools, Floats, Ints, scatter
from semiquant_ext.inner.active_set import ActiveSet
from semiquant_ext.inner.barrier import Barrier, InnerSolveError
from semiquant_ext.inner.curves import Resolution
from semiquant_ext.inner.likelihood import Kinks


@dataclass(frozen=True, eq=False)
class Block:
    rows: Ints
    slots: Ints
    """Where the coefficients are in the workspace."""
    lower: Floats
    upper: Floats
    curve: int | None
    """The curve whose coefficients these are; None for scales and offsets in the formulas."""
    columns: Ints | None
    """Without a curve: the coefficient that each argument of each row is, or ``len(slots)``."""
    absolute: Bools
    """Which rows have Laplace noise."""
    one_scale: bool
    """Whether a single inner noise scale divides all terms, and so leaves the optimum alone."""
    use_barrier: bool

    @cached_property
    def _solvers(self) -> tuple[ActiveSet | None, Barrier]:
        quick = not (self.use_barrier or self.absolute.any())
        active_set = ActiveSet(self.lower, self.upper) if quick else None
        return active_set, Barrier(self.lower, self.upper)

    @cached_property
    def _support(self) -> Bools:
        """Which coefficients each row uses."""
        if self.columns is None:
            return np.ones((len(self.rows), len(self.slots)), dtype=bool)
        return self._spread(np.ones(self.columns.shape)) > 0

    def _spread(self, per_argument: Floats) -> Floats:
        assert self.columns is not None
        n_rows, width = len(self.rows), len(self.slots) + 1
        cells = self.columns + width * np.arange(n_rows)
        summed = scatter(cells.ravel(), per_argument.ravel(), n_rows * width)
        return summed.reshape(n_rows, width)[:, :-1]

    def design(self, partials: Floats | None) -> Floats:
        """The design matrix of a block without a curve, from the partials of the signal."""
        if partials is None:
            return self._support.astype(float)
        return self._spread(partials[:, self.rows])

    def without_integration_error(self, design: Floats, resolution: Resolution) -> Floats:
        """Level the columns that only integration error moves, or a large scale would fit it."""
        low = design.min(axis=0, where=self._support, initial=np.inf)
        high = design.max(axis=0, where=self._support, initial=-np.inf)
        level = np.where(np.abs(high) > resolution.absolute, high, 0.0)
        return np.where(resolution.blurs(low, high), level * self._support, design)

    def solve(self, matrix: Floats, target: Floats) -> tuple[Floats, Kinks | None]:
        """The best coefficients. ``matrix`` holds the weighted rows, then any penalty rows."""
        if not np.isfinite(matrix.sum() + target.sum()):
            raise InnerSolveError("an output or a noise scale is not finite")
        active_set, barrier = self._solvers
        if active_set and (coefficients := active_set.solve(matrix, target)) is not None:
            return coefficients, None
        absolute = np.zeros(len(target), dtype=bool)
        absolute[: len(self.rows)] = self.absolute
        coefficients, signs = barrier.solve(matrix, target, absolute)
        return coefficients, Kinks(self.rows[self.absolute], signs)
