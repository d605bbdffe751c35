"""CPU time."""

import time
from contextlib import suppress

import psutil


def cpu_seconds() -> float:
    """Used so far by this process and its workers, also those that are kept for the next run."""
    own = psutil.Process()
    times = own.cpu_times()
    total = time.process_time() + times.children_user + times.children_system
    for worker in own.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            total += sum(worker.cpu_times()[:4])
    return total
