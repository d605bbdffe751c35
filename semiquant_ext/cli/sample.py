"""Draw from the posterior, for credible intervals and a band around each mapping.

The same command finishes interrupted chains, and a larger --draws extends them.
"""

from argparse import ArgumentParser, Namespace

import semiquant_ext as sq
from semiquant_ext.cli.analysing import add_run_arguments, print_files, print_table, within_time
from semiquant_ext.cli.running import running_options


def add_arguments(parser: ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument(
        "--draws",
        type=int,
        metavar="N",
        help="the length of each chain (default: until they converge, at most 4000)",
    )
    parser.add_argument(
        "--chains", type=int, default=4, metavar="N", help="how many chains (default: 4)"
    )
    parser.add_argument("--seed", type=int, default=0, help="the seed of the chains (default: 0)")
    parser.add_argument(
        "--inner",
        default="drawn",
        metavar="HOW",
        help="the inner parameters are drawn (default), or kept at their optimum: the paper's way, "
        "without the mappings' uncertainty",
    )


@within_time()
def run(options: Namespace) -> None:
    posterior = sq.sample(
        options.folder,
        options.draws,
        options.chains,
        options.seed,
        inner=options.inner,
        level=options.level,
        **running_options(options),
    )
    print_table(posterior.table)
    print_files(options, posterior.FILES["table"])
