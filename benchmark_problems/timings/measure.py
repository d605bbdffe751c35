"""Times a row, and keeps each figure as soon as it is known."""

import gc
import re
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from benchmark_problems.bench.clock import cpu_seconds
from benchmark_problems.bench.records import RecordFile, source_digest
from benchmark_problems.timings.row import Done, Job, Row
from semiquant_ext.errors import SemiquantError

LEAST_SECONDS = 0.25
"""A quicker job is repeated for so long, on the clock on the wall."""
LEAD = 1.5
"""pyPESTO is never stopped before it has had so many times our time."""
LONGEST_SETUP = 60

Found = TypeVar("Found")


class Timing(NamedTuple):
    seconds: float
    stopped: bool = False
    note: str = ""


class _Stopped(BaseException):
    """No ``Exception``, or pyPESTO would take it for a failed start and go on."""


def _within(cap: float, call: Callable[[], Found]) -> Found:
    """The cap, unless it is 0, counts the CPU seconds of this process alone."""
    end = time.process_time() + cap

    def stop(*_: object) -> None:
        if time.process_time() >= end:
            raise _Stopped

    signal.signal(signal.SIGPROF, stop)
    # It rings again: on a busy machine it is early, and a bare ``except`` may swallow it.
    signal.setitimer(signal.ITIMER_PROF, cap, 0.05)
    try:
        return call()
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def time_job(job: Job, cap: float = 0.0) -> Timing:
    """CPU time, that of child processes included."""
    gc.collect()
    began = cpu_seconds()
    try:
        results = [_within(cap, job)]
    except _Stopped:
        return Timing(cpu_seconds() - began, stopped=True)
    if (seconds := cpu_seconds() - began) < LEAST_SECONDS:
        began, end, results = cpu_seconds(), time.monotonic() + LEAST_SECONDS, [job()]
        while time.monotonic() < end:
            results.append(job())
        seconds = cpu_seconds() - began
    done = [result if isinstance(result, Done) else Done() for result in results]
    return Timing(seconds / sum(each.units for each in done), note=done[0].note)


@dataclass(frozen=True)
class Stopwatch:
    out: Path
    cap: float

    def __call__(self, row: Row, size: int | str) -> tuple[Timing, Timing | None]:
        """Our time and pyPESTO's. An edit of this package's source outdates only ours."""
        name = re.sub(r"\W+", "_", f"{row.feature} {size} {row.inputs.unit}")
        records = RecordFile(self.out, f"semiquant-{name}", row.interface, source_digest())
        ours = Timing(**records.once(lambda: time_job(row.ours(size))._asdict()))
        if row.theirs is None:
            return ours, None
        records = RecordFile(self.out, f"pypesto-{name}", self.cap)
        known = [Timing(**record) for record in records.read()]
        if known and not (known[-1].stopped and known[-1].seconds < ours.seconds):
            return ours, known[-1]
        try:
            job = _within(LONGEST_SETUP, partial(row.theirs, size))
        except _Stopped:
            raise SemiquantError(
                f"{row.label}: pyPESTO is not ready for {size} after {LONGEST_SETUP} CPU seconds."
            ) from None
        theirs = time_job(job, row.capped * max(self.cap, LEAD * ours.seconds))
        records.append(theirs._asdict())
        return ours, theirs
