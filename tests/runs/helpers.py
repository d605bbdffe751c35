import time

import psutil


def wait_until(condition):
    """Return the condition's first true value. The limit only keeps a broken test from hanging."""
    give_up = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < give_up, "the condition never came true"
        time.sleep(0.005)
    return value


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def records(outcomes):
    return {key: outcome.record for key, outcome in outcomes.items()}
