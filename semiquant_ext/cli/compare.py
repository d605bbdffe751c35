"""Compare fits to the same readings by AIC and BIC.

The runs are listed from the best AIC, which is the lowest, to the worst.
"""

from argparse import ArgumentParser, Namespace

import semiquant_ext as sq
from semiquant_ext.cli.analysing import print_table


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folders", nargs="+", metavar="RUN", help="run folders")


def run(options: Namespace) -> None:
    print_table(sq.compare(options.folders))
