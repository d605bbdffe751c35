"""The ``semiquant`` command: thin commands over the Python API.

Each command's module adds its arguments cheaply and imports the package's core only when it runs,
so that ``--help`` answers at once.
"""

import argparse
import logging
import sys
from collections.abc import Sequence
from importlib.metadata import version

from semiquant_ext.cli import check, example, fit, init, report, simulate
from semiquant_ext.errors import InputError, SemiquantError

_COMMANDS = (example, init, check, fit, report, simulate)


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit status: 0 done, 2 bad input, 1 anything else."""
    parser = argparse.ArgumentParser(
        prog="semiquant",
        description="Fit ODE models to readings that an unknown monotone mapping has bent.",
        epilog="To begin: semiquant fit m1 --starts 20 --out run",
    )
    parser.add_argument("--version", action="version", version=version("semiquant_ext"))
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for module in _COMMANDS:
        name, summary = module.__name__.rpartition(".")[2], str(module.__doc__).splitlines()[0]
        command = commands.add_parser(name, help=summary, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    options = parser.parse_args(arguments)
    logger, handler = logging.getLogger("semiquant_ext"), logging.StreamHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        options.run(options)
    except (SemiquantError, OSError) as error:
        print(f"semiquant: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("\nsemiquant: interrupted. The same command goes on from here.", file=sys.stderr)
        return 1
    finally:
        logger.removeHandler(handler)
    return 0
