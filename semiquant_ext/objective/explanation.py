"""Everything that the objective knows at one point, under the user's ids."""

from dataclasses import dataclass

import numpy as np

from semiquant_ext.arrays import Floats
from semiquant_ext.inner.curves import FittedMapping
from semiquant_ext.inner.planning import spread
from semiquant_ext.objective.evaluator import Point

# A mapping that spans less than this share of its readings' spread explains none of them.
_FLAT = 1e-3


@dataclass(frozen=True, eq=False)
class Explanation:
    value: float
    """The objective: ``nll`` plus priors and smoothing penalties."""
    nll: float
    parameters: dict[str, float]
    """The outer parameters, fixed ones too, on linear scale."""
    inner_parameters: dict[str, float]
    signal: Floats
    """The observable formula's value for each measurement, in the order of the user's table."""
    mean: Floats
    """The expected reading: the signal, after any mapping."""
    sigma: Floats
    mappings: dict[str, FittedMapping]
    notes: tuple[str, ...]
    """What a user should know before trusting this fit."""


def explain(point: Point) -> Explanation:
    evaluator, evaluation = point.evaluator, point.evaluation
    parameters, workspace = evaluator.layout.parameters, evaluation.workspace
    mappings = {
        curve.label: FittedMapping(
            curve.basis,
            workspace[curve.slots],
            low=float(evaluation.signal[curve.rows].min()),
            high=float(evaluation.signal[curve.rows].max()),
            output_is_flat=placement.flat,
        )
        for curve, placement in zip(
            evaluation.likelihood.curves, evaluation.placements, strict=True
        )
    }
    return Explanation(
        value=point.value,
        nll=evaluation.nll,
        parameters={parameters[s].id: float(workspace[s]) for s in evaluator.outer},
        inner_parameters={
            parameters[s].id: float(workspace[s]) for s in evaluator.plan.solver.slots
        },
        signal=evaluation.signal,
        mean=evaluation.mean,
        sigma=evaluation.noise[0],
        mappings=mappings,
        notes=(*_flat_mappings(point), *_monotone_courses(point)),
    )


def _flat_mappings(point: Point) -> list[str]:
    evaluation, layout = point.evaluation, point.evaluator.layout
    readings, notes = evaluation.likelihood.readings, []
    for curve, placement in zip(evaluation.likelihood.curves, evaluation.placements, strict=True):
        if placement.flat:
            notes.append(
                f"The mapping of {curve.label} came out flat, because the model's output is the "
                "same for all of its readings. They tell nothing about the parameters here."
            )
        elif np.ptp(evaluation.mean[curve.rows]) < _FLAT * spread(readings[curve.rows]):
            notes.append(
                f"The mapping of {curve.label} came out flat: the readings do not rise with the "
                "model's output. If they fall with it, negate the observable's formula."
            )
    arguments = evaluation.likelihood.signal.arguments
    for slot, parameter in enumerate(layout.parameters):
        if parameter.role == "scaling" and (rows := (arguments == slot).any(axis=0)).any():
            at_bound = 0 <= evaluation.workspace[slot] <= parameter.lower * (1 + _FLAT)
            if at_bound and np.ptp(evaluation.mean[rows]) < _FLAT * spread(readings[rows]):
                notes.append(
                    f"The scale {parameter.id} lies on its lower bound, so its mapping came out "
                    "flat: the readings do not rise with the model's output."
                )
    return notes


def _monotone_courses(point: Point) -> list[str]:
    evaluation, rows = point.evaluation, point.evaluator.layout.study.measurements
    notes = []
    for curve, placement in zip(evaluation.likelihood.curves, evaluation.placements, strict=True):
        if placement.flat or not curve.basis.stretched or np.ptp(rows.experiment[curve.rows]):
            continue
        steps = np.diff(placement.inputs[np.argsort(rows.time[curve.rows])])
        if (steps > -_FLAT).all() or (steps < _FLAT).all():
            notes.append(
                f"{curve.label} is one time course that only rises or only falls, and a spline "
                "can bend nearly any such course onto the readings. They say little about the "
                "rates; peaks or further conditions would."
            )
    return notes
