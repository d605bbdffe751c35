"""Figures 3 to 5 of Philipps et al.: ways to train, density and noise, and what makes a success."""

from collections.abc import Iterator

import numpy as np

import semiquant_ext as sq
from benchmark_problems.bench.records import Record
from benchmark_problems.hybrid.problems import true_glycolysis
from benchmark_problems.studies.measuring.training import courses, train
from benchmark_problems.studies.sources import Source

_END = 5


def measure(source: Source, batches: list[Record]) -> Iterator[Record]:
    return train(source, batches, _read)


def _read(batch: Record, fit: sq.HybridFit) -> Record:
    found = {"success": fit.success.to_dict("records"), "points": start_points(fit)}
    if batch["part"] != "strategy":
        return found
    times = np.linspace(0, _END, 241)
    truth = {name: course.tolist() for name, course in true_glycolysis(times).items()}
    return found | {"courses": courses(fit, _END), "truth": {"time": times.tolist(), **truth}}


def start_points(fit: sq.HybridFit) -> list[Record]:
    """Where each start's training began, as shares of the way from lower to upper bounds."""
    problem, stated = fit.result.problem, set(fit.parameters["parameterId"])
    kinetic = {problem.x_names[i]: i for i in problem.x_free_indices}
    kinetic = {id_: index for id_, index in kinetic.items() if id_ in stated}
    low, high = problem.lb_full, problem.ub_full
    return [
        {
            "test_nmae": error,
            "shares": {k: (start.x0[i] - low[i]) / (high[i] - low[i]) for k, i in kinetic.items()},
        }
        for start, error in zip(
            fit.result.optimize_result.list, fit.starts["test_nmae"], strict=True
        )
        if start.x0 is not None
    ]
