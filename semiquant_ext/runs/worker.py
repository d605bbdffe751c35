"""One process that runs tasks one at a time, on this machine or under a Dask worker.

Each worker has a pipe of its own, so a crash is pinned on one task and a kill harms no other.
The pools of concurrent.futures and loky fail every pending task when one process dies.
"""

import ctypes
import errno
import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto
from math import inf
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import cloudpickle
from loky.backend import get_context
from threadpoolctl import threadpool_limits

from semiquant_ext.errors import InputError, SemiquantError
from semiquant_ext.runs.records import Outcome, Record, decode, encode

Job = Callable[[int], Record]

_START_ATTEMPTS = 3
_PR_SET_PDEATHSIG = 1  # from <linux/prctl.h>
_EXHAUSTED = {errno.ENOSPC, errno.EDQUOT, errno.ENOMEM, errno.EMFILE, errno.ENFILE}
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)


class _Notice(Enum):
    """What a worker says before it sends an outcome, or an exception that ends the run."""

    NEEDS_JOB = auto()
    STARTED = auto()


class _Pulse:
    """In a worker: the line to its parent, and when the running task next reports on it."""

    connection: Connection | None = None
    due = -inf


def report_progress(patience: float) -> None:
    """Called by a task, which counts as hung unless it calls again, or ends, in so many seconds."""
    if _Pulse.connection is not None and (now := time.monotonic()) >= _Pulse.due:
        _Pulse.due = now + patience / 100
        _Pulse.connection.send(float(patience))


def can_fork() -> bool:
    """Whether a forked copy of this process is safe: on Linux, when no other thread is running.

    A copy inherits the locks and work queues of other threads (a notebook's, JAX's, a solver's)
    without the threads, and waits for them for ever.
    """
    if sys.platform != "linux" or threading.active_count() > 1:
        return False
    # OpenBLAS stops its threads at a fork, so a trial fork leaves only those that matter.
    with warnings.catch_warnings(action="ignore"):
        if (pid := os.fork()) == 0:
            os._exit(0)
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
    # The allocator that pyarrow brings along has a thread too, and handles forks itself.
    names = []
    for thread in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):  # the thread has just ended
            names.append(thread.read_bytes())
    return sum(not name.startswith(b"jemalloc") for name in names) == 1


def pack(job: Job) -> bytes:
    """`job` as bytes, for workers that cannot inherit it."""
    try:
        return cloudpickle.dumps(job)
    except Exception as error:
        raise SemiquantError(
            f"The problem cannot be sent to the workers ({_describe(error)}). Keep open files, "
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
                if message is _Notice.NEEDS_JOB:
                    self.connection.send(self._job)
            except (EOFError, OSError):
                return self._died()
            if message is _Notice.STARTED:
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

    def _start(self) -> None:
        inherited = None if isinstance(self._job, bytes) else self._job
        context = get_context("loky") if inherited is None else multiprocessing.get_context("fork")
        self.connection, far_end = multiprocessing.Pipe()
        process = context.Process(target=_serve, args=(far_end, inherited, os.getpid()))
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


def _describe(error: BaseException) -> str:
    return "".join(traceback.format_exception_only(error)).strip()


def _serve(connection: Connection, job: Job | None, parent: int) -> None:
    """The life of a worker process. The parent ends it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _end_with(parent)
    gc.freeze()  # or the collector would copy every inherited page
    # One thread makes sums independent of the machine. The variables reach libraries loaded later.
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, "1"))
    threadpool_limits(1)
    with suppress(EOFError, ConnectionError):
        while True:
            key = connection.recv()
            if job is None:
                connection.send(_Notice.NEEDS_JOB)
                job = _unpack(connection.recv())
            connection.send(_Notice.STARTED)
            _Pulse.connection, _Pulse.due = connection, -inf
            message = _run(job, key)
            with suppress(OSError, ValueError):  # a closed stdout is no fault of the task
                print(end="", flush=True)
            connection.send(message)


def _end_with(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    if sys.platform == "linux":
        # The kernel's signal also ends compiled code that holds the interpreter lock.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:
            os._exit(1)
    else:
        threading.Thread(target=watch, daemon=True).start()


def _unpack(packed: bytes) -> Job:
    """The job or, if this machine cannot load it, one that ends the run with the reason."""
    try:
        return cloudpickle.loads(packed)
    except SemiquantError as error:
        failure = error
    except Exception as error:
        failure = SemiquantError(
            f"A worker cannot load the problem ({_describe(error)}). Workers need the same "
            "Python, libraries and modules of yours as the program that starts the run."
        )

    def refuse(key: int) -> Record:
        raise failure

    return refuse


def _run(job: Job, key: int) -> Outcome | BaseException:
    """The task's outcome with its record encoded, or the exception that ends the run."""
    begin = time.process_time()
    try:
        return Outcome(encode(job(key)), None, time.process_time() - begin)
    except KeyboardInterrupt as error:
        return error
    except InputError as error:
        return InputError(*error.faults)  # a user's subclass might not survive the pipe
    except SemiquantError as error:
        return SemiquantError(str(error))
    except ImportError as error:
        return SemiquantError(
            f"A worker lacks a module ({_describe(error)}). "
            "Install it there, then run the same command again."
        )
    except BaseException as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None) in _EXHAUSTED:
            return SemiquantError(
                f"A worker ran out of memory, disk space or open files ({_describe(error)}). "
                "Free some or use fewer workers, then run the same command again."
            )
        return Outcome(None, _describe(error), time.process_time() - begin)
