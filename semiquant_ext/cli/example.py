"""Write a bundled problem to a folder, ready to edit."""

from argparse import ArgumentParser, Namespace
from shlex import quote

from semiquant_ext.examples import bundled_folders, write_example


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help=f"one of {', '.join(bundled_folders())}")
    parser.add_argument("folder", metavar="DIR", help="where to write it")


def run(options: Namespace) -> None:
    path = write_example(options.name, options.folder)
    print(f"Wrote {path}. Fit it with: semiquant fit {quote(str(path))} --out run")
