"""Write a run's report, tables and summary again from the starts that it holds."""

from argparse import ArgumentParser, Namespace

import semiquant_ext as sq


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", help="a run folder; the run may be unfinished")


def run(options: Namespace) -> None:
    print(f"Report: {sq.write_report(options.folder).resolve()}")
