"""The run under analysis: where its tasks go, and how its results are kept.

A result names the fit that it belongs to. Once the run has a different best fit, it is outdated.
"""

import hashlib
import json
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import pypesto

from semiquant_ext.arrays import Floats
from semiquant_ext.errors import SemiquantError
from semiquant_ext.runs.folder import RunFolder
from semiquant_ext.runs.records import Record, decode, encode
from semiquant_ext.runs.tasks import Execution, Outcome, TaskStore, run_tasks
from semiquant_ext.search.confidence import count_converged
from semiquant_ext.uncertainty.fit import Fit

Job = Callable[[int], Record]

# A further polish of the same optimum moves the parameters by less than this share.
_SAME_FIT = 1e-3
# Fits are distinct if their parameters differ by so many decades, or shares of their size, in all.
_DISTINCT, _MOST_RIVALS = 0.1, 4


@dataclass(frozen=True, eq=False, kw_only=True)
class Analysis:
    """A result that consists of tables and plain values."""

    NAME: ClassVar[str]
    FILES: ClassVar[dict[str, str]]
    """For each field that is a table, its file in a run folder."""

    table: pd.DataFrame
    notes: list[str]
    """What a user should know before trusting it."""
    best: Floats = field(repr=False)
    """The parameter values of the fit that it belongs to."""

    def belongs_to(self, values: Floats) -> bool:
        same_shape = np.shape(self.best) == values.shape
        return same_shape and np.allclose(self.best, values, rtol=_SAME_FIT, atol=0, equal_nan=True)

    def save(self, folder: RunFolder) -> None:
        content = {f.name: getattr(self, f.name) for f in fields(self)}
        for name in self.FILES:
            content[name] = {
                key: column.to_numpy() if column.dtype.kind in "bif" else column.tolist()
                for key, column in content[name].items()
            }
        with folder.writing(f"analyses/{self.NAME}.json") as path:
            path.write_text(json.dumps(encode(content)), encoding="utf-8")

    @classmethod
    def load(cls, folder: RunFolder) -> Self | None:
        """None if there is none, or a damaged one. It may be outdated."""
        with suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
            path = folder.path / "analyses" / f"{cls.NAME}.json"
            content = decode(json.loads(path.read_bytes()))
            return cls(**content | {name: pd.DataFrame(content[name]) for name in cls.FILES})
        return None


@dataclass(frozen=True, eq=False)
class Subject:
    result: pypesto.Result
    folder: RunFolder | None
    execution: Execution
    began: float = field(default_factory=time.monotonic)

    @cached_property
    def fit(self) -> Fit:
        return Fit.of(self.result)

    @cached_property
    def rivals(self) -> list[Floats]:
        """The values of a few other converged starts, as far from each other as they come."""
        fit, public = self.fit, self.fit.objective.evaluator
        starts = self.result.optimize_result.list[1 : count_converged(self.result)]
        slots = np.intersect1d(fit.region.free, public.outer)
        values = np.array([fit.values, *(public.workspace(s.x)[: len(fit.values)] for s in starts)])
        places = fit.places(values)[:, slots]
        with np.errstate(all="ignore"):
            places = np.nan_to_num(places / np.where(fit.logarithmic[slots], 1, abs(places).max(0)))
        distances, chosen = np.full(len(values), np.inf), [0]
        while len(chosen) <= _MOST_RIVALS:
            gaps = np.abs(places - places[chosen[-1]])
            # Starts scatter along a plateau, and that must not outweigh a step into another mode.
            distances = np.minimum(distances, np.minimum(gaps, 1.0).sum(axis=1))
            if distances.max() < _DISTINCT:
                break
            chosen.append(int(distances.argmax()))
        points = (public.at(starts[index - 1].x) for index in sorted(chosen[1:]))
        return [point.evaluation.workspace[: len(fit.values)] for point in points]

    def tasks(
        self, name: str, settings: dict[str, Any], job: Job, keys: Iterable[int]
    ) -> dict[int, Outcome]:
        """Runs what the folder lacks for this fit and these settings, while there is time.

        ``name`` is a word, or ``word/stage``.
        """
        execution, label = self.execution.left(self.began), name.replace("/", ": ")
        return run_tasks(job, list(keys), execution, self._store(name, settings), label)

    def records(
        self, name: str, settings: dict[str, Any], job: Job, keys: Iterable[int]
    ) -> dict[int, Record]:
        """The same for tasks that are all needed."""
        keys, word = list(keys), name.partition("/")[0]
        outcomes = self.tasks(name, settings, job, keys)
        if len(outcomes) < len(keys):
            remedy = "The same command goes on from here." if self.folder else "Allow more."
            raise OutOfTime(f"The time ran out before the {word} were done. {remedy}")
        for outcome in outcomes.values():
            if outcome.record is None:
                raise SemiquantError(f"A task of the {word} failed: {outcome.error}")
        return {key: outcome.record or {} for key, outcome in outcomes.items()}

    def finished(self, name: str, settings: dict[str, Any]) -> list[int]:
        return list(store.load()) if (store := self._store(name, settings)) else []

    def _store(self, name: str, settings: dict[str, Any]) -> TaskStore | None:
        if self.folder is None:
            return None
        text = json.dumps(encode([self.result.optimize_result.list[0].x, settings]))
        word, slash, stage = name.partition("/")
        digest = hashlib.sha256(text.encode()).hexdigest()[:12]
        return self.folder.store(f"{word}-{digest}{slash}{stage}")


class OutOfTime(SemiquantError):
    pass
