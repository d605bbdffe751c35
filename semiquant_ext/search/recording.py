"""A start's record, in the terms of the user's own objective."""

import numpy as np

from semiquant_ext.arrays import Floats
from semiquant_ext.objective.evaluator import EvaluationError, Point
from semiquant_ext.runs.records import Record
from semiquant_ext.search.terrain import Terrain
from semiquant_ext.search.walk import Effort, Landing


def record_landing(terrain: Terrain, landing: Landing, effort: Effort) -> Record:
    x, public = terrain.public_vector(landing.point), terrain.objective.evaluator
    if _is_simulated_at(terrain, landing.point, public.workspace(x)):
        point = public.given(x, landing.point.evaluation.workspace[public.layout.probes.slots])
    else:
        point = public.at(x)
    return {
        "x": x,
        "fval": point.value,
        "status": landing.status,
        "n_fval": effort.values,
        "n_grad": effort.derivatives,
        **terrain.objective.calculator.results(point),
        **landing.details,
    }


def record_failure(error: EvaluationError) -> Record:
    return {"fval": np.inf, "status": f"failed: {error}"}


def _is_simulated_at(terrain: Terrain, point: Point, workspace: Floats) -> bool:
    """Whether the user's objective would repeat the point's simulation, to the last bit."""
    evaluator = terrain.spaces.fine.evaluator
    simulated = np.flatnonzero(evaluator.layout.simulated)
    return point.evaluator is evaluator and np.array_equal(
        point.evaluation.workspace[simulated], workspace[simulated]
    )
