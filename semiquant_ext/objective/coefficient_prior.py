"""A proper prior on a mapping's coefficients. The smoothing penalty alone is not one."""

from typing import NamedTuple

import numpy as np

from semiquant_ext.arrays import Floats, Ints, spread
from semiquant_ext.objective.evaluator import Point

# A standard deviation of one coefficient moves the readings by this many times their range.
_WIDTH = 3.0


class CoefficientPrior(NamedTuple):
    """Independent normal distributions, cut off at the bounds. The penalty may multiply them."""

    slots: Ints
    centre: Floats
    deviation: Floats
    lower: Floats
    upper: Floats


def coefficient_priors(reference: Point) -> dict[str, CoefficientPrior]:
    """By label. The outputs at ``reference`` give a unit to coefficients that need one."""
    evaluation, parameters, priors = reference.evaluation, reference.evaluator.layout.parameters, {}
    for curve, placement in zip(evaluation.likelihood.curves, evaluation.placements, strict=True):
        readings, design = evaluation.likelihood.readings[curve.rows], placement.design
        reach, is_level = np.abs(design).max(axis=0), np.ptp(design, axis=0) == 0
        size = spread(readings) if is_level.any() else np.abs(readings).max()
        reach = np.where(reach > 0, reach, 1.0)
        centre = np.where(is_level & design.any(axis=0), readings.mean() / reach, 0.0)
        lower, upper = np.array([(parameters[s].lower, parameters[s].upper) for s in curve.slots]).T
        columns = (curve.slots, np.clip(centre, lower, upper), _WIDTH * size / reach, lower, upper)
        priors[curve.label] = CoefficientPrior(*(column[lower < upper] for column in columns))
    return priors
