"""Figures 3 to 5 of Philipps et al.: ways to train, density and noise, and the penalty."""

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
    if batch["part"] != "strategy":
        return {}
    times = np.linspace(0, _END, 241)
    truth = {name: course.tolist() for name, course in true_glycolysis(times).items()}
    return {"courses": courses(fit, _END), "truth": {"time": times.tolist(), **truth}}
