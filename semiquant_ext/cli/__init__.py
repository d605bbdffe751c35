"""The ``semiquant`` command: thin commands over the Python API.

Each command's module adds its arguments cheaply and imports the package's core only when it runs,
so that ``--help`` answers at once.
"""

import argparse
import atexit
import gc
import logging
import re
import sys
from collections.abc import Sequence
from importlib.metadata import version

from semiquant_ext.cli import (
    check,
    compare,
    example,
    fit,
    formula,
    init,
    invert,
    predict,
    profile,
    report,
    resume,
    sample,
    simulate,
    verdict,
)
from semiquant_ext.errors import InputError, SemiquantError

_COMMANDS = (
    example,
    init,
    check,
    fit,
    resume,
    profile,
    sample,
    predict,
    verdict,
    invert,
    formula,
    compare,
    report,
    simulate,
)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="semiquant",
        description="Fit ODE models to readings that an unknown monotone mapping has bent.",
        epilog="To begin: semiquant fit m1 --starts 20 --out run. "
        "For a command's options: semiquant COMMAND --help",
    )
    parser.add_argument("--version", action="version", version=version("semiquant_ext"))
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for module in _COMMANDS:
        name, summary = module.__name__.rpartition(".")[2], str(module.__doc__).splitlines()[0]
        command = commands.add_parser(name, help=summary, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit status: 0 done, 2 bad input, 1 anything else."""
    options = make_parser().parse_args(arguments)
    if arguments is None:
        # The libraries bring half a million objects, which the collector would walk many times
        # while they load and again at exit. That is a sixth of a short command.
        gc.set_threshold(30_000)
        atexit.register(gc.freeze)
    logger, handler = logging.getLogger("semiquant_ext"), logging.StreamHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        options.run(options)
    except (SemiquantError, OSError) as error:
        # Libraries quote a user's text as it is, and a terminal obeys control characters.
        print(f"semiquant: {_CONTROL.sub('?', str(error))}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("\nsemiquant: interrupted. The same command goes on from here.", file=sys.stderr)
        return 1
    finally:
        logger.removeHandler(handler)
    return 0
