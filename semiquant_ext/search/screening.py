"""Picks a start point from random ones by value alone, which costs a tenth of a gradient."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.stats import qmc

from semiquant_ext.arrays import Floats
from semiquant_ext.objective.evaluator import EvaluationError, Point
from semiquant_ext.search.space import Space
from semiquant_ext.search.walk import Effort

_BLOCK = 60
_MOST_BLOCKS = 5


def random_positions(space: Space, generator: np.random.Generator) -> Iterator[Floats]:
    """One Latin hypercube after another."""
    columns = space.evaluator.columns
    hypercube = qmc.LatinHypercube(len(columns), rng=generator)
    while True:
        for x in space.sampler.draw(hypercube.random(_BLOCK)):
            yield space.sampler.complete(x)[columns]


def screen(
    space: Space,
    generator: np.random.Generator,
    effort: Effort,
    good_enough: Callable[[Point], bool],
) -> Point:
    """The best point of the first block that has one. Raises ``EvaluationError`` without any."""
    best = None
    for count, position in enumerate(random_positions(space, generator), 1):
        effort.values += 1
        try:
            point = space.at(position)
        except EvaluationError:
            if best is None and count == _MOST_BLOCKS * _BLOCK:
                raise
        else:
            if best is None or point.value < best.value:
                best = point
                if good_enough(best):
                    break
        if best is not None and count % _BLOCK == 0:
            break
    assert best is not None
    return best
