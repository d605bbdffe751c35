"""Find each parameter's confidence interval by its profile likelihood.

The same command finishes interrupted profiles.
"""

from argparse import ArgumentParser, Namespace

import semiquant_ext as sq
from semiquant_ext.cli.analysing import add_run_arguments, print_files, print_table
from semiquant_ext.cli.running import running_options


def add_arguments(parser: ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument(
        "--parameters",
        nargs="+",
        action="extend",
        metavar="ID",
        help="the parameters to profile (default: all but the splines' coefficients)",
    )
    parser.add_argument(
        "--threshold",
        default="corrected",
        metavar="RULE",
        help="corrected (default) widens the intervals where the noise is estimated from few "
        "readings; chi2 does not",
    )
    parser.add_argument(
        "--max-points",
        type=int,
        default=50,
        metavar="N",
        help="the most points on each side of a profile (default: 50)",
    )


def run(options: Namespace) -> None:
    profiles = sq.profile(
        options.folder,
        options.parameters,
        options.level,
        threshold=options.threshold,
        max_points=options.max_points,
        **running_options(options),
    )
    print_table(profiles.table.drop(columns="threshold"))
    print_files(options, profiles.FILES["table"])
