"""Picks a start point from random ones by value alone, which costs a tenth of a gradient."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.stats import qmc

from semiquant_ext.arrays import Floats
from semiquant_ext.objective.evaluator import EvaluationError, Point
from semiquant_ext.search.space import Space
from semiquant_ext.search.walk import Effort

_FEWEST_POINTS, _MOST_POINTS = 16, 60
_MOST_BLOCKS = 10


def block_size(space: Space) -> int:
    """Two points for each parameter, since the cost of a descent grows with them too."""
    return min(max(2 * len(space.evaluator.columns), _FEWEST_POINTS), _MOST_POINTS)


def random_positions(space: Space, generator: np.random.Generator) -> Iterator[Floats]:
    """One Latin hypercube after another."""
    columns = space.evaluator.columns
    hypercube = qmc.LatinHypercube(len(columns), rng=generator)
    while True:
        for x in space.sampler.draw(hypercube.random(block_size(space))):
            yield space.sampler.complete(x)[columns]


def screen(
    space: Space,
    generator: np.random.Generator,
    effort: Effort,
    good_enough: Callable[[Point], bool],
) -> Point:
    """The best point of the first block that has one. Raises ``EvaluationError`` without any."""
    size, best = block_size(space), None
    for count, position in enumerate(random_positions(space, generator), 1):
        effort.values += 1
        try:
            point = space.at(position)
        except EvaluationError:
            if best is None and count == _MOST_BLOCKS * size:
                raise
        else:
            if best is None or point.value < best.value:
                best = point
                if good_enough(best):
                    break
        if best is not None and count % size == 0:
            break
    assert best is not None
    return best
