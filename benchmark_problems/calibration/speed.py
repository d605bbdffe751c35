"""CPU time for M1's profiles, and for each effective draw the paper's way, against pyPESTO.

Each tool has its own default spline, and starts from its own optimum next to the same point.
pyPESTO gets a CPU budget for each job, so its time for all profiles may be a lower bound.
"""

import argparse
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import fides
import numpy as np
import pypesto
import pypesto.optimize
import pypesto.profile
import pypesto.sample
from arviz_stats.base import array_stats

import semiquant_ext as sq
from benchmark_problems.bench.clock import cpu_seconds
from benchmark_problems.bench.tools import Case, Stock
from benchmark_problems.calibration.studies import QUIET
from semiquant_ext.arrays import Floats
from semiquant_ext.examples import locate

CHAINS = 2
Found = TypeVar("Found")


class _Spent(BaseException):
    """No ``Exception``, or pyPESTO would take it for a failed start and go on."""


def _timed(job: Callable[[], Found]) -> tuple[Found, float]:
    began = cpu_seconds()
    found = job()
    return found, cpu_seconds() - began


def _stock_profiles(problem: pypesto.Problem, result: pypesto.Result, budget: float) -> int:
    """How many profiles it finishes in the budget."""
    deadline, done = time.process_time() + budget, 0

    class Limited(pypesto.optimize.FidesOptimizer):
        def minimize(self, *arguments: Any, **options: Any) -> Any:
            if time.process_time() > deadline:
                raise _Spent
            return super().minimize(*arguments, **options)

    optimizer = Limited(hessian_update=fides.BFGS(), verbose=logging.ERROR)
    with suppress(_Spent):
        for index in list(problem.x_free_indices):
            pypesto.profile.parameter_profile(
                problem, result, optimizer, profile_index=[index], progress_bar=False
            )
            done += 1
    problem.unfix_parameters(list(problem.x_fixed_indices))
    return done


def _stock_chain(problem: pypesto.Problem, start: Floats, budget: float) -> Floats:
    sampler = pypesto.sample.AdaptiveMetropolisSampler({"show_progress": False})
    sampler.initialize(problem, start)
    deadline = time.process_time() + budget
    while time.process_time() < deadline:
        sampler.sample(50)
    return sampler.get_samples().trace_x[0]


def _report(name: str, draws: Floats, seconds: float) -> None:
    sizes = array_stats.ess(draws, chain_axis=0, draw_axis=1)
    r_hat = array_stats.rhat(draws, chain_axis=0, draw_axis=1).max()
    print(
        f"{name}: {seconds:.1f} s; effective draws {sizes.min():.1f} least, {np.median(sizes):.1f} "
        f"median; {seconds / sizes.min():.3g} and {seconds / np.median(sizes):.3g} s each; "
        f"largest R-hat {r_hat:.2f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", type=float, default=600, help="pyPESTO's CPU seconds for a job")
    parser.add_argument("--draws", type=int, default=1000, help="of each of our chains")
    parser.add_argument("--out", type=Path, default=Path("bench_run"), help="for pyPESTO's model")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    stock, ours = Stock(options.out), sq.fit("m1", 20, **QUIET)
    problem = stock.load(Case("m1", locate("m1")))
    theirs = stock.descend(problem, ours.optimize_result[0].x)
    start, names = theirs.optimize_result[0].x, list(problem.x_names)

    _, seconds = _timed(lambda: sq.profile(ours, **QUIET))
    print(f"Our profiles, with the noise scales' too: {seconds:.1f} s")
    done, seconds = _timed(lambda: _stock_profiles(problem, theirs, options.budget))
    print(f"pyPESTO's profiles: {done} of {len(names)} in {seconds:.1f} s", flush=True)

    # pyPESTO's chains all begin at the best fit, so ours must not see the other optima.
    ours = sq.fit("m1", startpoints=[ours.optimize_result[0].x], **QUIET)
    found, seconds = _timed(
        lambda: sq.sample(ours, options.draws, CHAINS, inner="optimum", **QUIET)
    )
    _report("Our chains", found.draws[names].to_numpy().reshape(CHAINS, -1, len(names)), seconds)
    np.random.seed(0)  # noqa: NPY002  pyPESTO's samplers use the global generator
    chains, seconds = _timed(
        lambda: [_stock_chain(problem, start, options.budget / CHAINS) for _ in range(CHAINS)]
    )
    length = min(map(len, chains))
    draws = np.array([chain[length // 5 : length] for chain in chains])
    _report(f"pyPESTO's chains of {length} steps, less the first fifth", draws, seconds)


if __name__ == "__main__":
    main()
