"""Tasks on the cores of this machine."""

import time
from collections.abc import Generator, Sequence
from multiprocessing.connection import wait

from semiquant_ext.runs.records import Outcome
from semiquant_ext.runs.serving import Job, can_fork
from semiquant_ext.runs.worker import Worker, pack

_LONGEST_WAIT = 60.0  # seconds; the system call takes no infinite one


def run_locally(
    job: Job, keys: Sequence[int], n_workers: int, task_timeout: float | None, deadline: float
) -> Generator[tuple[int, Outcome], None, None]:
    """Yield tasks as they finish, until `deadline` on the monotonic clock.

    A single worker is a process too: otherwise a crash would end the run and every resume at the
    same task, and no clock or Ctrl-C could stop compiled code.
    """
    shared = job if can_fork() else pack(job)
    busy = [Worker(shared, task_timeout) for _ in keys[:n_workers]]
    waiting = iter(keys)
    try:
        for worker in busy:
            worker.submit(next(waiting))
        while busy and (now := time.monotonic()) < deadline:
            wake = min(deadline, now + _LONGEST_WAIT, *(worker.deadline for worker in busy))
            ready = wait([worker.connection for worker in busy], wake - now)
            now = time.monotonic()
            for worker in [w for w in busy if w.connection in ready or w.deadline <= now]:
                if (outcome := worker.poll()) is None:
                    continue
                finished = worker.key
                # The next task runs while the caller stores this one.
                if (key := next(waiting, None)) is not None:
                    worker.submit(key)
                yield finished, outcome
                if key is None:
                    worker.release()
                    busy.remove(worker)
    finally:
        for worker in busy:
            worker.stop()
