"""Search for the best fit from many starts, and write a run folder with a report.

Running the same command again finishes an interrupted run, and a larger --starts extends it.
"""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

import semiquant_ext as sq
from semiquant_ext.cli.loading import add_problem_arguments, load_problem


def add_arguments(parser: ArgumentParser) -> None:
    add_problem_arguments(parser)
    parser.add_argument("--starts", type=int, metavar="N", help="how many starts (default: 100)")
    parser.add_argument("--seed", type=int, default=0, help="of the start points (default: 0)")
    parser.add_argument("--workers", type=int, metavar="W", help="processes (default: all cores)")
    parser.add_argument(
        "--out", metavar="RUN", help="the run folder (default: the problem's name with _run)"
    )
    parser.add_argument(
        "--from",
        dest="start_from",
        metavar="RUN",
        help="start from an earlier run's best fits; a larger --starts adds random ones",
    )
    parser.add_argument(
        "--max-time", type=float, metavar="SECONDS", help="end with the starts finished by then"
    )
    parser.add_argument(
        "--start-timeout",
        type=float,
        metavar="SECONDS",
        help="fail a start that takes longer (default: after 10 minutes in one simulation)",
    )
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask scheduler")
    parser.add_argument("--quiet", action="store_true", help="show no progress bar")


def run(options: Namespace) -> None:
    problem = load_problem(options)
    out = Path(options.out or f"{Path(options.problem).stem}_run").expanduser()
    sq.fit(
        problem,
        options.starts,
        options.seed,
        options.workers,
        out,
        start_from=options.start_from,
        max_time=options.max_time,
        start_timeout=options.start_timeout,
        scheduler=options.scheduler,
        progress=not options.quiet,
    )
    summary = json.loads((out / "summary.json").read_text(encoding="utf-8"))
    if not summary["starts"]:
        print("No start finished in time. The same command goes on from here.")
        return
    failed = sum(start["objective"] is None for start in summary["starts"])
    print(
        f"Best objective {summary['objective']:.4f}, negative log-likelihood {summary['nll']:.4f}"
    )
    print(
        f"{summary['n_converged']} of {len(summary['starts'])} starts converged"
        + (f", {failed} failed" if failed else "")
    )
    for note in summary["notes"]:
        print(f"Note: {note}")
    print(f"Report: {(out / 'report.html').resolve()}")
