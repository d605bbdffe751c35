"""Two F tests that tell a wrong model from a bent instrument. NaN where the design allows none.

A monotone mapping can hide the misfit of one time course. It cannot hide misfit that replicates
contradict, or that differs between conditions at the same output.
"""

import math

import numpy as np
from scipy import linalg, special

from semiquant_ext.arrays import Floats, Ints, groups_of
from semiquant_ext.uncertainty.fit import Fit
from semiquant_ext.uncertainty.probing import curve_of_row, is_probe

# More conditions than this are tested in as many batches of neighbours.
_MOST_CONDITIONS = 40


def lack_of_fit(fit: Fit, rows: Ints, leverages: Floats) -> float:
    """The p-value of the replicates' mean residuals, against their scatter."""
    layout, rows = fit.layout, _exact(fit, rows)
    keys = [*layout.likelihood.signal.arguments[:, rows], curve_of_row(layout)[rows]]
    _, cell, counts = np.unique(keys, axis=1, return_inverse=True, return_counts=True)
    residuals = fit.point.residuals()[rows]
    means = np.bincount(cell.ravel(), residuals) / counts
    scatter = ((residuals - means[cell.ravel()]) ** 2).sum()
    freedom = len(counts) - leverages[rows].sum()
    return _p_value(float(counts @ means**2), freedom, scatter, len(rows) - len(counts))


def agreement(fit: Fit, rows: Ints) -> float:
    """The p-value of one mapping against a shift, a tilt and a bend of each condition's outputs.

    It is a score test: what the parameters and the common mapping can explain is projected out.
    """
    layout, point, rows = fit.layout, fit.point, _exact(fit, rows)
    used = np.unique(layout.likelihood.signal.arguments[:, rows])
    probes = used[is_probe(layout, used)] - layout.probes.slots.start
    conditions = np.unique(layout.probes.experiment[probes], return_inverse=True)[1]
    if not conditions.any():
        return math.nan
    conditions = conditions * min(conditions.max() + 1, _MOST_CONDITIONS) // (conditions.max() + 1)
    outputs, extra = point.evaluation.workspace[layout.probes.slots], []
    # The condition with the widest range stands for the common mapping.
    parts = sorted(
        (probes[part] for part in groups_of(conditions)), key=lambda p: np.ptp(outputs[p])
    )
    for members in parts[:-1]:
        for power in range(min(3, len(members) // 3)):
            extra.append(np.zeros(len(outputs)))
            extra[-1][members] = (outputs[members] - outputs[members].mean()) ** power
    if not extra:
        return math.nan
    own = fit.space.guide.differentiate(point).whitened()
    count = own.shape[1]
    extra_rows = point.whitened(np.column_stack([np.zeros((len(outputs), count)), *extra]))
    known = _span(own)
    added = _span(np.hstack([own, extra_rows[:, count:]]), known)
    residuals = point.residuals()
    # The penalty's rows hold residuals too, so the explained part is taken on the readings alone.
    added = _span(added[rows])
    explained = ((residuals[rows] @ added) ** 2).sum()
    left = len(rows) - point.leverages()[rows].sum() - (known[rows] ** 2).sum() - added.shape[1]
    return _p_value(explained, added.shape[1], (residuals[rows] ** 2).sum() - explained, left)


def _span(columns: Floats, beyond: Floats | None = None) -> Floats:
    """An orthonormal basis of the columns, or of what they add to another."""
    lengths = np.linalg.norm(columns, axis=0)
    columns = columns[:, lengths > 0] / lengths[lengths > 0]
    if beyond is not None:
        columns = columns - beyond @ (beyond.T @ columns)
    left, sizes, _ = linalg.svd(columns, full_matrices=False)
    return left[:, sizes > 1e-3]


def _exact(fit: Fit, rows: Ints) -> Ints:
    return rows[np.isnan(fit.layout.study.measurements.lower[rows])]


def _p_value(explained: float, count: float, unexplained: float, left: float) -> float:
    if count < 0.5 or left < 1 or unexplained <= 0:
        return math.nan
    return float(special.fdtrc(count, left, explained / count / (unexplained / left)))
