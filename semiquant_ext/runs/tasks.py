"""The resumable task runner behind starts, profiles, chains and training."""

import sys
import time
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from math import inf
from numbers import Integral
from typing import Any

from loky import cpu_count
from tqdm import tqdm

from semiquant_ext.errors import InputError
from semiquant_ext.options import seconds
from semiquant_ext.runs.local import run_locally
from semiquant_ext.runs.records import Outcome, Record
from semiquant_ext.runs.serving import Job
from semiquant_ext.runs.store import TaskStore

__all__ = ["Execution", "Outcome", "Progress", "Record", "TaskStore", "run_tasks"]

_SIGNAL_GRACE = 0.5  # seconds for a signal that killed a worker to reach this process too
_LOG_INTERVAL = 30.0  # seconds between progress updates when stderr is no terminal


@dataclass(frozen=True)
class Execution:
    """Where tasks run and for how long. None of it changes what a finished task gives.

    Attributes
    ----------
    workers
        Local processes. None takes every core that affinity and cgroup limits allow.
    scheduler
        A Dask scheduler's address or a `distributed.Client`, in place of local processes.
    max_time
        Seconds after which the run ends with the tasks that have finished.
    task_timeout
        Seconds after which a task counts as hung. There is no default, since a start may take
        a second and a chain a week.
    progress
        Whether to show a progress bar on stderr.
    """

    workers: int | None = None
    scheduler: Any = None
    max_time: float | None = None
    task_timeout: float | None = None
    progress: bool = True

    def __post_init__(self) -> None:
        workers: Any = self.workers
        if workers is not None and not (isinstance(workers, Integral) and int(workers) > 0):
            raise InputError(f"workers is {workers!r}. Give a whole number of at least 1.")
        seconds("max_time", self.max_time)
        seconds("task_timeout", self.task_timeout)
        if self.scheduler is not None:
            from semiquant_ext.runs.cluster import connect

            with connect(self.scheduler):  # a wrong address shows before a model is compiled
                pass

    @property
    def n_workers(self) -> int:
        return int(self.workers or cpu_count())

    def left(self, began: float, share: float = 1.0) -> "Execution":
        """With what is left of this share of `max_time`, from `began` on the monotonic clock."""
        if self.max_time is None:
            return self
        # With no time left, a stage still gives the tasks that are stored.
        return replace(self, max_time=max(began + share * self.max_time - time.monotonic(), 1e-9))


def run_tasks(
    job: Job,
    keys: Sequence[int],
    execution: Execution,
    store: TaskStore | None = None,
    label: str = "starts",
) -> dict[int, Outcome]:
    """Run `job(key)` for each key that `store` lacks, storing each outcome as it arrives.

    `job` runs in other processes, and its record must depend on the key alone. An exception
    becomes that task's error, except a `SemiquantError` or a lack of memory, disk space or a
    module, which ends the run. Returns the finished keys in the order given: all, unless
    `max_time` ran out.
    """
    deadline = inf if execution.max_time is None else time.monotonic() + execution.max_time
    wanted = list(dict.fromkeys(map(int, keys)))
    stored = {} if store is None else store.load()
    outcomes = {key: stored[key] for key in wanted if key in stored and not stored[key].lost}
    pending = [key for key in wanted if key not in outcomes]
    with (
        Progress(label, len(outcomes), len(wanted), execution.progress) as progress,
        closing(_finishing(job, pending, execution, deadline)) as finishing,
    ):
        for key, outcome in finishing:
            outcomes[key] = outcome
            if store is not None and not outcome.lost:
                store.save(key, outcome)
            progress.update()
    # A worker killed along with this process is no failure, so losses are stored last.
    lost = {key: outcome for key, outcome in outcomes.items() if outcome.lost}
    if store is not None and lost:
        time.sleep(_SIGNAL_GRACE)
        for key, outcome in lost.items():
            store.save(key, outcome)
    return {key: outcomes[key] for key in wanted if key in outcomes}


def _finishing(
    job: Job, keys: list[int], execution: Execution, deadline: float
) -> Generator[tuple[int, Outcome], None, None]:
    if not keys:
        return
    if execution.scheduler is None:
        yield from run_locally(job, keys, execution.n_workers, execution.task_timeout, deadline)
    else:
        from semiquant_ext.runs.cluster import run_on_cluster

        yield from run_on_cluster(job, keys, execution.scheduler, execution.task_timeout, deadline)


class Progress(tqdm):
    monitor_interval = 0  # tqdm's monitor thread would rule out forking

    def __init__(self, label: str, done: int, total: int, wanted: bool) -> None:
        shown = wanted and sys.stderr is not None
        live = shown and (sys.stderr.isatty() or "ipykernel" in sys.modules)
        super().__init__(
            desc=label,
            initial=done,
            total=total,
            unit="",
            disable=not shown,
            miniters=1,
            mininterval=0.1 if live else _LOG_INTERVAL,
        )
