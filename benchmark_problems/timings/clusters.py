"""Starts on a Dask cluster of one worker, whose own processes count too."""

from collections.abc import Iterator
from functools import partial

import distributed

import semiquant_ext as sq
from benchmark_problems.timings.row import PYTHON, Job, Row
from benchmark_problems.timings.searches import CHEAP, STARTS
from benchmark_problems.timings.workshop import Workshop

_LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False},
}


def rows(shop: Workshop) -> Iterator[Row]:
    def fit(count: int) -> Job:
        """As the row of stored starts, on a cluster that has run a fit before."""
        cluster = distributed.LocalCluster(n_workers=1, threads_per_worker=1, **_LOOPBACK)
        client = distributed.Client(shop.until_timed.enter_context(cluster), set_as_default=False)
        problem = shop.load(CHEAP)
        starts = shop.points(CHEAP, problem)[:count]
        run = partial(
            sq.fit,
            problem,
            max_iterations=1,
            scheduler=shop.until_timed.enter_context(client),
            progress=False,
        )
        run(startpoints=starts[:1])
        return lambda: run(startpoints=starts, out=shop.folder())

    yield Row("stored starts on Dask", PYTHON, STARTS, fit)
