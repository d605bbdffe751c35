"""Tells a poor fit from a good one without knowing the best: its residuals come in runs."""

import numpy as np

from semiquant_ext.objective.evaluator import Point
from semiquant_ext.tables.study import Measurements

# In standard errors of a correlation. White residuals pass this 98 times in 100.
_SIGNIFICANT = 2.0


class MisfitTest:
    """The lag-one autocorrelation of each observable's residuals, in order of time."""

    def __init__(self, rows: Measurements) -> None:
        self._order = np.lexsort((rows.time, rows.experiment, rows.observable))
        observable = rows.observable[self._order]
        self._starts = np.flatnonzero(np.diff(observable, prepend=-1))
        self._has_next = np.append(np.diff(observable) == 0, False)
        self._root_counts = np.sqrt(np.diff(self._starts, append=len(observable)))

    def __call__(self, point: Point) -> bool:
        residuals = point.residuals()[self._order]
        products = np.add.reduceat(
            residuals * np.roll(residuals, -1) * self._has_next, self._starts
        )
        squares = np.add.reduceat(residuals * residuals, self._starts)
        return bool((products * self._root_counts > _SIGNIFICANT * squares).any())
