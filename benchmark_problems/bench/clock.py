"""CPU time."""

import os
import time


def cpu_seconds() -> float:
    """Used so far by this process, its threads and the children that have ended."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system
