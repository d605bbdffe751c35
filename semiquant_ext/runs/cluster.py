"""Tasks on a Dask cluster.

Each thread of a Dask worker hands its tasks to a `Worker` process, as a local run does. So crashes,
time limits and CPU times are handled alike, and no two threads share a model.
"""

import logging
import time
import warnings
import weakref
from collections import Counter, deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from math import inf
from queue import Empty, SimpleQueue
from typing import Any

from semiquant_ext.errors import InputError, SemiquantError
from semiquant_ext.runs.records import Outcome
from semiquant_ext.runs.serving import Job
from semiquant_ext.runs.worker import Worker, pack

try:
    import distributed
except ImportError as error:
    raise SemiquantError(
        "Running on a cluster needs Dask distributed. In your clone of semiquant_ext, run: "
        'pip install ".[cluster]"'
    ) from error

logger = logging.getLogger(__name__)

_CENSUS_INTERVAL = 1.0  # seconds between looks for workers that have joined or left
_CHECK_INTERVAL = 0.2  # seconds between a running task's looks at whether it is still wanted


def run_on_cluster(
    job: Job, keys: Sequence[int], scheduler: Any, task_timeout: float | None, deadline: float
) -> Generator[tuple[int, Outcome], None, None]:
    """Yield tasks as they finish, until `deadline` on the monotonic clock."""
    packed = pack(job)
    with connect(scheduler) as client:
        try:
            # Dask rebuilds a task's result, unlike scattered data, when its holders are gone.
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                crew = client.submit(_Crew, packed, task_timeout, pure=False)
            if not client.nthreads():
                logger.warning("The Dask scheduler has no workers yet. Waiting for one to join.")
            yield from _dispatch(client, crew, deque(keys), deadline)
        except SemiquantError:
            raise
        except Exception as error:
            raise SemiquantError(
                f"The Dask cluster failed ({error!r}). Check that it is up and that its workers "
                "have semiquant_ext installed, then run the same command again."
            ) from error


def _dispatch(
    client: Any, crew: Any, waiting: deque[int], deadline: float
) -> Generator[tuple[int, Outcome], None, None]:
    """Keep one task on each thread of the cluster.

    Left to itself, Dask queues tasks beside the job's data, by their mean duration so far. That
    leaves two long chains on one worker while another idles.
    """
    running: dict[Any, tuple[int, str]] = {}
    done: SimpleQueue[Any] = SimpleQueue()
    next_census = -inf
    try:
        while (waiting or running) and (now := time.monotonic()) < deadline:
            if waiting and now >= next_census:
                threads = Counter(client.nthreads())
                next_census = now + _CENSUS_INTERVAL
            free = threads - Counter(address for _, address in running.values())
            for address in islice(free.elements(), len(waiting)):
                key = waiting.popleft()
                future = client.submit(
                    _run_task, key, crew, workers=[address], allow_other_workers=True, pure=False
                )
                running[future] = key, address
                future.add_done_callback(done.put)
            try:
                future = done.get(timeout=min(_CENSUS_INTERVAL, deadline - now))
            except Empty:
                continue
            yield running.pop(future)[0], _outcome(future)
            future.release()
    finally:
        for future in [*running, crew]:
            future.release()


@contextmanager
def connect(scheduler: Any) -> Iterator[Any]:
    """A client. The caller's own stays open."""
    if isinstance(scheduler, distributed.Client):
        if scheduler.status != "running":
            raise InputError("The Dask client is closed. Pass an open one, or a scheduler address.")
        yield scheduler
        return
    try:
        client = distributed.Client(scheduler, set_as_default=False)
    except (OSError, TypeError, ValueError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {scheduler!r} ({error}). "
            "Give the address that `dask scheduler` prints, as in tcp://HOST:8786."
        ) from error
    with client:
        yield client


def _outcome(future: Any) -> Outcome:
    try:
        return future.result()
    except distributed.KilledWorker:
        return Outcome(None, "Every Dask worker that ran the task died.", 0.0, lost=True)


class _Crew:
    """A run's job and idle processes on one Dask worker. They end when Dask drops this object."""

    def __init__(self, packed: bytes, task_timeout: float | None) -> None:
        self.arguments = packed, task_timeout
        self.idle: list[Worker] = []
        weakref.finalize(self, _release_all, self.idle)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Crew, self.arguments


def _release_all(workers: list[Worker]) -> None:
    for worker in workers:
        worker.release()


def _run_task(key: int, crew: _Crew) -> Outcome | None:
    """Runs in a thread of a Dask worker. None if the run has ended meanwhile."""
    host = distributed.get_worker()
    task = host.state.tasks[host.get_current_task()]
    try:
        worker = crew.idle.pop()
    except IndexError:
        worker = Worker(*crew.arguments)
    try:
        worker.submit(key)
        while (outcome := worker.poll()) is None:
            if task.state == "cancelled":
                worker.stop()
                return None
            worker.connection.poll(_CHECK_INTERVAL)
    except BaseException:
        worker.stop()
        raise
    crew.idle.append(worker)
    return outcome
