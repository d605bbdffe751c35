"""Validate a problem, and show its data types and what is inner and what outer."""

from argparse import ArgumentParser, Namespace

from semiquant_ext.cli.loading import add_problem_arguments, load_problem


def add_arguments(parser: ArgumentParser) -> None:
    add_problem_arguments(parser)


def run(options: Namespace) -> None:
    problem = load_problem(options)
    from semiquant_ext.report.overview import overview_text

    print(overview_text(problem))
