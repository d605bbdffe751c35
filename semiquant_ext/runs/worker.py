"""One process that runs tasks one at a time, on this machine or under a Dask worker.

Each worker has a pipe of its own, so a crash is pinned on one task and a kill harms no other.
The pools of concurrent.futures and loky fail every pending task when one process dies.
"""

import multiprocessing
import os
import signal
import threading
import time
from contextlib import suppress
from dataclasses import replace
from math import inf
from multiprocessing.connection import Connection
from typing import Any, cast

import cloudpickle
from loky.backend import get_context

from semiquant_ext.errors import SemiquantError
from semiquant_ext.runs.records import Outcome, decode
from semiquant_ext.runs.serving import Job, Notice, Parcel, describe, serve

_START_ATTEMPTS = 3
_SLOW_IMPORT = "semiquant_ext.objective.adapter"  # with it come pyPESTO, AMICI and SciPy

# By thread and process, because a worker ends with the thread that started it.
_by_thread = threading.local()


def _spares() -> list[tuple[Any, Connection]]:
    """Interpreters that earlier runs have left, with their imports done."""
    spares = vars(_by_thread).setdefault(f"process {os.getpid()}", [])
    spares[:] = [spare for spare in spares if spare[0].is_alive()]
    return spares


def pack(job: Job) -> bytes:
    """`job` as bytes, for workers that cannot inherit it."""
    try:
        return cloudpickle.dumps(job)
    except Exception as error:
        raise SemiquantError(
            f"The problem cannot be sent to the workers ({describe(error)}). Keep open files, "
            "locks and connections out of your own mappings, noise models and simulators."
        ) from error


class Worker:
    """The parent's handle on a worker process, which it replaces after a crash or a hang.

    A callable `job` is inherited by a fork. A packed one goes to a new interpreter, which loky
    starts without running the user's script again.
    """

    def __init__(self, job: Job | bytes, task_timeout: float | None) -> None:
        self._job = job
        self._task_timeout = inf if task_timeout is None else task_timeout
        self._process: Any = None
        self._failed_starts = 0

    def submit(self, key: int) -> None:
        """Begin a task. Call `poll` when `connection` is readable or `deadline` has passed."""
        self.key = key
        self.deadline = self._limit = inf
        self._started = False
        if self._process is None:
            self._start()
        with suppress(ConnectionError):  # `poll` finds out that the process is dead
            self.connection.send(key)

    def poll(self) -> Outcome | None:
        """The outcome of the task, or None while it runs."""
        while self.connection.poll():
            try:
                message = self.connection.recv()
                if message is Notice.NEEDS_JOB:
                    self.connection.send(Parcel.of(cast(bytes, self._job)))
            except (EOFError, OSError):
                return self._died()
            if message is Notice.STARTED:
                self._started, self._failed_starts = True, 0
                self.deadline = self._limit = time.monotonic() + self._task_timeout
            elif isinstance(message, float):
                self._patience = message
                self.deadline = min(self._limit, time.monotonic() + message)
            elif isinstance(message, Outcome):
                return replace(message, record=decode(message.record))
            elif isinstance(message, BaseException):
                raise message
        if time.monotonic() < self.deadline:
            return None
        self.stop()
        if self.deadline < self._limit:
            return _lost(
                f"The task made no progress for {self._patience:g} s and was stopped. If it needs "
                "that long, give it a time limit of your own."
            )
        return _lost(f"The task was stopped at its time limit of {self._task_timeout:g} s.")

    def stop(self) -> None:
        if self._process is not None:
            if self._process.is_alive():
                os.kill(self._process.pid, signal.SIGKILL)
            self._process.join()
            self.connection.close()
            self._process = None

    def release(self) -> None:
        """Like `stop`, for a worker with no task. An interpreter of its own is kept for a while."""
        if self._process is not None and isinstance(self._job, bytes):
            with suppress(ConnectionError):
                self.connection.send(None)
                self._spares.append((self._process, self.connection))
                self._process = None
        self.stop()

    def _start(self) -> None:
        inherited = None if isinstance(self._job, bytes) else self._job
        self._spares = _spares()  # under Dask, another thread releases the worker
        if inherited is None and not self._failed_starts and self._spares:
            self._process, self.connection = self._spares.pop()
            return
        is_slow = isinstance(self._job, bytes) and _SLOW_IMPORT.encode() in self._job
        context = get_context("loky") if inherited is None else multiprocessing.get_context("fork")
        self.connection, far_end = multiprocessing.Pipe()
        process = context.Process(
            target=serve, args=(far_end, inherited, os.getpid(), _SLOW_IMPORT if is_slow else None)
        )
        process.daemon = True
        # Daemons (Dask workers, members of a Pool) may have no children lest those be orphaned.
        # Ours end with their parent.
        multiprocessing.current_process().daemon = False
        try:
            process.start()
        except OSError as error:
            raise SemiquantError(f"Cannot start a worker ({error}). Use fewer workers.") from error
        finally:
            far_end.close()
        self._process = process

    def _died(self) -> Outcome | None:
        self._process.join(1)  # the pipe closes just before the exit status is known
        code = self._process.exitcode
        self.stop()
        cause = f"signal {-code}" if code and code < 0 else f"exit status {code}"
        if self._started:
            return _lost(f"The worker process crashed ({cause}).")
        self._failed_starts += 1
        if self._failed_starts == _START_ATTEMPTS:
            raise SemiquantError(
                f"Worker processes die before they begin a task ({cause}). "
                "If memory is short, use fewer workers."
            )
        self.submit(self.key)
        return None


def _lost(error: str) -> Outcome:
    return Outcome(None, error, cpu_seconds=0.0, lost=True)
