"""Where a fork is unsafe, as in a notebook, runs share interpreters but nothing else."""

import importlib
import os
import signal
import sys

import pytest

from semiquant_ext.objective.adapter import Objective
from semiquant_ext.runs import local
from semiquant_ext.runs.tasks import Execution, run_tasks

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="spare interpreters fork")


@pytest.fixture(autouse=True)
def unforkable(monkeypatch):
    monkeypatch.setattr(local, "can_fork", lambda: False)


def run(job, count=1):
    def with_slow_imports(key, needs=Objective):  # no other interpreter is worth keeping
        return job(key)

    return run_tasks(with_slow_imports, range(count), Execution(workers=1, progress=False))


def test_a_later_run_sees_the_present_code_folder_and_variables(tmp_path, monkeypatch):
    def job(key):
        found = importlib.import_module("users_module").VALUE, os.environ["VALUE"]
        return {"found": [*found, os.path.realpath(".")], "interpreter": os.getppid()}

    records = []
    for value in ("old", "newer"):
        (folder := tmp_path.resolve() / value).mkdir()
        (folder / "users_module.py").write_text(f"VALUE = {value!r}")
        monkeypatch.syspath_prepend(folder)
        monkeypatch.chdir(folder)
        monkeypatch.setenv("VALUE", value)
        records.append(run(job)[0].record)
        assert records[-1]["found"] == [value, value, str(folder)]
    assert records[0]["interpreter"] == records[1]["interpreter"] != os.getpid()


def test_a_crash_or_a_dead_spare_costs_no_other_task():
    def job(key):
        if key == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return {"interpreter": os.getppid()}

    outcomes = run(job, 3)
    assert [outcome.error for outcome in outcomes.values()] == [
        None,
        "The worker process crashed (signal 9).",
        None,
    ]
    os.kill(outcomes[2].record["interpreter"], signal.SIGKILL)
    assert run(job)[0].error is None
