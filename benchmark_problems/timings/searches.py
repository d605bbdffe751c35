"""Each optimiser from one start, and what a run of many starts costs besides them."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pypesto
import pypesto.store
from pypesto import optimize

import semiquant_ext as sq
from benchmark_problems.timings.cascade import Design
from benchmark_problems.timings.row import HOOK, PYTHON, Done, Inputs, Job, Row
from benchmark_problems.timings.workshop import ALONE, COLLECTION, Loader, Source, Workshop, by_rows

AWAY = 0.3
"""Decades between a start and the nominal values, as a standard deviation."""
STEPS_ON_COLLECTION = 10
STARTS = Inputs(25, 500, "starts")
CHEAP = Design(40, "known")


def fides(**options: int) -> optimize.Optimizer:
    return optimize.FidesOptimizer(verbose=logging.ERROR, options=options)


# Ours by name, each with its like in pyPESTO.
OPTIMIZERS: dict[str, Callable[[], optimize.Optimizer] | None] = {
    "fides": fides,
    "gntr": fides,
    "trf": partial(optimize.ScipyOptimizer, "ls_trf"),
    "lbfgs": partial(optimize.ScipyOptimizer, "L-BFGS-B"),
    "powell": partial(optimize.ScipyOptimizer, "Powell"),
    "cmaes": lambda: optimize.CmaOptimizer(options={"verbose": -9, "seed": 1, "maxiter": 1000}),
    "horizon": None,
    "ms": None,
}


def rows(shop: Workshop) -> Iterator[Row]:
    def fit(source: Source, **options: object) -> Job:
        problem = shop.load(source)
        start = shop.points(source, problem, AWAY)[:1]
        return lambda: _reached(sq.fit(problem, startpoints=start, **ALONE | options))

    def minimize(load: Loader, optimizer: Callable[[], optimize.Optimizer], source: Source) -> Job:
        problem = load(source)
        problem.set_x_guesses([problem.get_full_vector(shop.points(source, problem, AWAY)[0])])
        return lambda: _reached(optimize.minimize(problem, optimizer(), 1, progress_bar=False))

    known = by_rows(100, 2_000, "known")
    for name, like in OPTIMIZERS.items():
        theirs = like and partial(minimize, shop.stock, like)
        yield known.row(f"optimiser {name}", PYTHON, partial(fit, optimizer=name), theirs)
        if like and name != "gntr":
            yield known.row(f"optimiser {name}", HOOK, partial(minimize, shop.hook, like), theirs)
    feature, brief = f"{STEPS_ON_COLLECTION} steps of fides", {"maxiter": STEPS_ON_COLLECTION}
    hook, theirs = (
        partial(minimize, load, partial(fides, **brief)) for load in (shop.hook, shop.stock)
    )
    yield COLLECTION.row(feature, PYTHON, partial(fit, max_iterations=STEPS_ON_COLLECTION), theirs)
    yield COLLECTION.row(feature, HOOK, hook, theirs)

    def search(source: Source) -> Job:
        problem = shop.load(source)
        return lambda: _reached(sq.fit(problem, 4, **ALONE))

    yield by_rows(200, 4_000).row("4 default starts", PYTHON, search)
    yield from _long_runs(shop)


def _long_runs(shop: Workshop) -> Iterator[Row]:
    """Every start begins at the optimum, so that most of the time is the run's own."""

    def at_optimum(count: int) -> np.ndarray:
        return np.tile(shop.fitted(CHEAP).optimize_result[0].x, (count, 1))

    def fit(count: int) -> Job:
        problem, points = shop.load(CHEAP), at_optimum(count)
        return lambda: sq.fit(problem, out=shop.folder(), startpoints=points, **ALONE)

    def minimize(load: Loader, count: int) -> Callable[[], Path]:
        problem = load(CHEAP)
        problem.set_x_guesses(at_optimum(count))

        def job() -> Path:
            path = shop.folder() / "result.h5"
            optimize.minimize(problem, fides(), count, progress_bar=False, filename=str(path))
            return path

        return job

    def resume(count: int) -> Job:
        stored = shop.run_folder(CHEAP, count)

        def job() -> None:
            (stored / "tasks/starts/0.json").unlink()
            sq.resume(stored, **ALONE)

        return job

    def read(count: int) -> Job:
        return partial(sq.load_run, shop.run_folder(CHEAP, count))

    def read_in_pypesto(count: int) -> Job:
        path = shop.run_folder(CHEAP, count) / "result.h5"
        return lambda: (shop.load_in_pypesto(CHEAP), pypesto.store.read_result(path, optimize=True))

    theirs = partial(minimize, shop.stock)
    yield Row("stored starts", PYTHON, STARTS, fit, theirs)
    yield Row("stored starts", HOOK, STARTS, partial(minimize, shop.hook), theirs)
    yield Row("resume for one start", PYTHON, STARTS, resume)
    yield Row("read a run", PYTHON, STARTS, read, read_in_pypesto)


def _reached(result: pypesto.Result) -> Done:
    return Done(f"{result.optimize_result[0].fval:.2f}")
