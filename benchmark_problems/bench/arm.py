"""One tool's multi-start on one case, recorded batch by batch so that it can be resumed."""

import sys
from pathlib import Path

import pypesto

from benchmark_problems.bench.clock import cpu_seconds
from benchmark_problems.bench.rates import tally
from benchmark_problems.bench.records import Record, RecordFile, problem_digest
from benchmark_problems.bench.tools import Case, Tool, final_values, nominal_point

# Where starts are cheap, a few successes come in seconds and give a needlessly rough rate.
LEAST_BUDGET_SHARE = 0.1


class Arm:
    def __init__(self, out: Path, tool: Tool, case: Case) -> None:
        self.tool = tool
        self.case = case
        key = (problem_digest(case.yaml), case.inner_options, tool.settings)
        self.records = RecordFile(out, f"{tool.name}-{case.name}", *key)

    def run(self, minutes: float, enough: int) -> None:
        """Add batches until the CPU minutes are used, or enough starts have converged.

        A batch that has begun is finished and counted, with all of its time. Cutting it short
        would drop slow starts, and with them a share of successes that is not known.
        """
        problem = None
        while True:
            records = self.records.read()
            done = tally(records)
            share = done.cpu_seconds / (60 * minutes)
            if share >= 1 or (done.converged >= enough and share >= LEAST_BUDGET_SHARE):
                return
            if problem is None:
                problem = self.tool.load(self.case)
            batch = len(records) - 1 if records else None
            self.records.append(self._run_batch(problem, batch))
            done = tally(self.records.read())
            print(
                f"{self.tool.name} on {self.case.name}: {done.converged} of {done.starts} starts"
                f" converged in {done.cpu_seconds:.0f} CPU s; best {done.best:.4f}",
                file=sys.stderr,
            )

    def _run_batch(self, problem: pypesto.Problem, batch: int | None) -> Record:
        """Batch None is the start from the nominal parameters."""
        began = cpu_seconds()
        if batch is None:
            result = self.tool.descend(problem, nominal_point(self.case, problem))
        else:
            result = self.tool.search(problem, batch)
        return {
            "batch": batch,
            "cpu_seconds": cpu_seconds() - began,
            "values": final_values(result),
            "n_free": problem.dim,
            "n_gradients": sum(int(start.n_grad or 0) for start in result.optimize_result.list),
        }
