"""Find a formula for each term that a hybrid model's networks have learned.

Symbolic regression lists the best formula of each length, and marks the shortest good one.
"""

from argparse import ArgumentParser, Namespace

import semiquant_ext as sq
from semiquant_ext.cli.analysing import print_files, print_table


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", help="the run folder of a hybrid model")
    parser.add_argument("--seed", type=int, default=0, help="the seed of the search (default: 0)")


def run(options: Namespace) -> None:
    formulas = sq.formulas(options.folder, options.seed)
    print_table(formulas.table)
    print_files(options, formulas.FILES["table"])
