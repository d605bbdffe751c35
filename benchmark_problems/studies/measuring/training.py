"""One batch of starts of a hybrid model, as both studies of Philipps et al. record it."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

import semiquant_ext as sq
from benchmark_problems.bench.records import Record
from benchmark_problems.studies.measuring.methods import QUIETLY, fitted
from benchmark_problems.studies.sources import Source

Reader = Callable[[Record, sq.HybridFit], Record]
"""What a study wants to know of a batch in which a start was trained."""


def train(source: Source, batches: list[Record], read: Reader) -> Iterator[Record]:
    """A batch names its ``data_set``, and has ``training`` settings, a ``seed`` and ``starts``."""
    for batch in batches:
        own = replace(source, given=str(source.yaml(batch["data_set"])))
        yield batch | own.records("training", batch).once(_train, own, batch, read)


def courses(fit: sq.HybridFit, end: float) -> Record:
    """The best start's states and outputs, by id. Empty if it blows up before the end."""
    times = np.linspace(0, end, 241)
    with suppress(sq.SemiquantError, sq.SimulationError):
        table = sq.predict(fit.result, times=times, **QUIETLY).table
        by_id = table[table["kind"] != "reading"].groupby("id")["estimate"]
        return {"time": times.tolist(), **by_id.agg(list)}
    return {}


def _train(source: Source, batch: Record, read: Reader) -> Record:
    problem = sq.load(source.yaml(), training=batch["training"])
    fit = sq.hybrid_fit(fitted(problem, n_starts=batch["starts"], seed=batch["seed"]))
    starts = fit.starts
    objective = starts["objective"].iloc[0]
    return {
        "table": starts.astype(object).where(pd.notna(starts), None).to_dict("list"),
        "objective": objective,
        "readings": source.measurements().to_dict("list"),
        **(read(batch, fit) if np.isfinite(objective) else {}),
    }
