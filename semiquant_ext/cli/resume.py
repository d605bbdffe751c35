"""Finish or extend a run from its folder alone, with the problem and settings that it holds."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import semiquant_ext as sq
from semiquant_ext.cli.running import (
    add_running_arguments,
    add_start_timeout,
    print_outcome,
    running_options,
)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", help="a run folder")
    parser.add_argument(
        "--starts",
        type=int,
        metavar="N",
        help="how many starts in all (default: as last asked for)",
    )
    add_running_arguments(parser)
    add_start_timeout(parser)


def run(options: Namespace) -> None:
    sq.resume(
        options.folder,
        options.starts,
        start_timeout=options.start_timeout,
        **running_options(options),
    )
    print_outcome(Path(options.folder).expanduser())
