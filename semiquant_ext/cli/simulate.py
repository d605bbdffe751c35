"""Write a copy of a problem with synthetic readings, to see whether its design can work.

The true parameters are the nominal values, or an earlier run's best fit. The problem's own
readings may be blank.
"""

from argparse import ArgumentParser, Namespace
from shlex import quote

import semiquant_ext as sq
from semiquant_ext.cli.loading import add_problem_name, assignments


def add_arguments(parser: ArgumentParser) -> None:
    add_problem_name(parser)
    parser.add_argument("folder", metavar="DIR", help="where to write the copy")
    parser.add_argument("--seed", type=int, default=0, help="the seed of the noise (default: 0)")
    parser.add_argument(
        "--from", dest="truth", metavar="RUN", help="take parameters and mappings from its best fit"
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="ID=VALUE",
        help="a true value, on linear scale; of a noise scale too. May be repeated",
    )


def run(options: Namespace) -> None:
    values = assignments(options.set, "--set")
    path = sq.simulate(
        options.problem, options.folder, options.seed, truth=options.truth, parameters=values
    )
    print(f"Wrote {path}. The true values are the nominal ones in its parameters.tsv.")
    print(f"See whether a fit recovers them: semiquant fit {quote(str(path))} --out recovery")
