"""The integration tolerances of a search. They are never tighter than the user's."""

from dataclasses import dataclass, fields, replace

import numpy as np

from semiquant_ext.objective.adapter import Objective
from semiquant_ext.search.space import Region, Space
from semiquant_ext.simulation.protocol import Accuracy

_ROUGH_VALUES = Accuracy(1e-5, 1e-9)
_ROUGH_GUIDE = Accuracy(1e-3, 1e-5, 1e-2, 1e-3)
_FINE_GUIDE = Accuracy(1e-6, 1e-9, 1e-4, 1e-6)
# A course that the readings resolve needs no more steps than this, and a hopeless point fails soon.
_STEPS, _STEPS_PER_TIME = 2000, 50


@dataclass(frozen=True, eq=False)
class Spaces:
    rough: Space
    fine: Space
    """Its values are the user's own. Its derivatives are looser, since they only steer."""

    @classmethod
    def of(cls, objective: Objective, region: Region) -> "Spaces":
        space, own = Space.build(objective, region), objective.evaluator.accuracy
        n_times = len(np.unique(objective.evaluator.layout.probes.time))
        steps = min(own.max_steps, _STEPS + _STEPS_PER_TIME * n_times)
        return cls(
            space.at_accuracy(
                _looser(own, _ROUGH_VALUES, steps), _looser(own, _ROUGH_GUIDE, steps)
            ),
            space.at_accuracy(own, _looser(own, _FINE_GUIDE, own.max_steps)),
        )


def _looser(own: Accuracy, ours: Accuracy, max_steps: int) -> Accuracy:
    # Our absolute tolerances are multiples of the model's size. The user's may be in its units.
    kind = "tol" if own.scaled else "rtol"
    names = [field.name for field in fields(own) if field.name.endswith(kind)]
    tolerances = {name: max(getattr(own, name), getattr(ours, name)) for name in names}
    return replace(own, **tolerances, max_steps=max_steps)
