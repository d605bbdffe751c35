"""Figure 5 of Dorešić et al.: ways to fit one problem, from the same start points.

Each record is one start, in the form that ``bench.rates.tally`` counts. The start from the nominal
values has no number: it may supply the best value known, and counts for nothing else.
"""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import petab.v1 as petab
import pypesto
from filelock import FileLock

import semiquant_ext as sq
from benchmark_problems.bench.records import Record
from benchmark_problems.bench.tools import Case, Stock
from benchmark_problems.studies.measuring.methods import BATCH, fitted, loaded, nominal_points
from benchmark_problems.studies.sources import Source

_DRAWS = 1000


def measure(source: Source, batch: int, methods: dict[str, int]) -> Iterator[Record]:
    base = sq.load(source.yaml())
    numbers = range(batch * BATCH, (batch + 1) * BATCH)
    points = {number: start_point(base, number) for number in numbers}
    nominal = [] if batch else nominal_points(base)
    for point in nominal:
        (start,) = fitted(base, startpoints=point, out=source.run_folder("nominal")).optimize_result
        yield _record("hierarchical", None, base, start, start.fval, start.time)
    for method, count in methods.items():
        if method == "pypesto":
            chosen = [*((None, point) for point in nominal), *list(points.items())[:count]]
            yield from _stock(source, base, chosen)
        else:
            yield from _ours(source, base, method, points, count)


def start_point(problem: pypesto.Problem, number: int) -> np.ndarray:
    """A random point that can be simulated, so that every method can begin there."""
    np.random.seed(number)  # noqa: NPY002 - pyPESTO's start points come from the global generator
    for _ in range(_DRAWS):
        (point,) = problem.startpoint_method(n_starts=1, problem=problem)
        if np.isfinite(problem.objective(point)):
            return point
    raise sq.InputError(f"None of {_DRAWS} random points can be simulated. Narrow the bounds.")


def carried(point: np.ndarray, source: pypesto.Problem, target: pypesto.Problem) -> np.ndarray:
    """The target's free parameters, by id. Those that the source solves inside are optimal."""
    known = source.objective.explain(source.get_full_vector(point, source.x_fixed_vals))
    values = known.parameters | known.inner_parameters
    with np.errstate(divide="ignore"):
        scaled = [
            petab.scale(values[target.x_names[i]], target.x_scales[i])
            for i in target.x_free_indices
        ]
    return np.clip(scaled, target.lb, target.ub)


def _ours(
    source: Source, base: pypesto.Problem, method: str, points: dict[int, np.ndarray], count: int
) -> Iterator[Record]:
    problem, first = loaded(source.yaml(), method), min(points)
    given = [carried(x, base, problem) if method == "joint" else x for x in points.values()]
    result = fitted(
        problem,
        n_starts=count,
        seed=first,
        startpoints=None if method == "default" else given,
        optimizer="powell" if method == "powell" else "fides",
        out=source.run_folder(method, first),
    )
    # A folder keeps the starts of an earlier, larger count.
    for start in (start for start in result.optimize_result.list if int(start.id) < count):
        value = start.fval
        if method == "joint" and start.x is not None:
            # Convergence is a matter of the outer parameters, so all are judged by one objective.
            value = base.objective(carried(problem.get_reduced_vector(start.x), problem, base))
        yield _record(method, first + int(start.id), base, start, value, start.time)


def _stock(
    source: Source, base: pypesto.Problem, points: list[tuple[int | None, np.ndarray]]
) -> Iterator[Record]:
    # One folder above, so that all sizes share the compiled models.
    tool = Stock(Path.cwd().parent)
    with FileLock(tool.models / f"{source.name}.lock"):
        problem = tool.load(Case(source.name, source.yaml()))

    def descend(number: int | None, point: np.ndarray) -> Record:
        first, began = carried(point, base, problem), time.process_time()
        (start,) = tool.descend(problem, first).optimize_result
        return _record("pypesto", number, problem, start, start.fval, time.process_time() - began)

    for number, point in points:
        yield source.records("pypesto", number).once(descend, number, point)


def _record(
    method: str,
    number: int | None,
    problem: pypesto.Problem,
    start: pypesto.OptimizerResult,
    value: float | None,
    seconds: float,
) -> Record:
    return {
        "method": method,
        "batch": number,
        "values": [float(value) if value is not None and np.isfinite(value) else None],
        "n_free": problem.dim,
        "cpu_seconds": seconds,
        "n_values": int(start.n_fval or 0),
        "n_gradients": int(start.n_grad or 0),
    }
