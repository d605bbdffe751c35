"""One formula per measurement row, evaluated for all rows at once.

All numbers of an evaluation sit in one vector, the workspace. A row's formula is a template in the
symbols ``argument(0)``, ``argument(1)``, ..., with an index array that says which entries of the
workspace they are. So overrides that vary by row cost nothing, and equal templates share one call.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import sympy

from semiquant_ext.arrays import Floats, Ints, scatter


def argument(position: int) -> sympy.Symbol:
    return sympy.Symbol(f"a{position}", real=True)


COPY = argument(0)
"""The template of a row that is one entry of the workspace."""


class RowFormulas:
    """Row i is ``templates[template[i]]`` of ``workspace[arguments[:, i]]``.

    Where a template has fewer arguments than ``arguments`` has rows, the rest point at a constant.
    """

    def __init__(self, templates: Sequence[sympy.Expr], template: Ints, arguments: Ints) -> None:
        self.templates = tuple(templates)
        self.template = template
        self.arguments = arguments
        self.copies = np.array([entry == COPY for entry in templates])[template]
        self._first = arguments[0]
        self._computed = []
        for index in np.unique(template[~self.copies]):
            rows = np.flatnonzero(template == index)
            arity = len(templates[index].free_symbols)
            self._computed.append((templates[index], rows, arguments[:arity, rows]))

    def values(self, workspace: Floats) -> Floats:
        values = workspace[self._first]
        for template, rows, arguments in self._computed:
            values[rows] = _value_function(template, len(arguments))(*workspace[arguments])
        return values

    def partials(self, workspace: Floats) -> Floats | None:
        """The derivative of each row by each argument, or None if every row is a copy."""
        if not self._computed:
            return None
        partials = np.zeros(self.arguments.shape)
        partials[0] = 1.0
        for template, rows, arguments in self._computed:
            found = _partial_function(template, len(arguments))(*workspace[arguments])
            for position, partial in enumerate(found):
                partials[position, rows] = partial
        # At x = 0, x^n has the slope 0 * log(0) in n, and sqrt(x) an infinite one in x. Such an x
        # is a start value that no parameter moves, so the product that is wanted is 0.
        partials[~np.isfinite(partials)] = 0.0
        return partials

    def pull_back(self, partials: Floats | None, weights: Floats, size: int) -> Floats:
        """The gradient of ``weights @ values`` by the workspace."""
        if partials is None:
            return scatter(self._first, weights, size)
        return scatter(self.arguments.ravel(), (partials * weights).ravel(), size)

    def push_forward(self, partials: Floats | None, tangent: Floats) -> Floats:
        """The values' Jacobian from the workspace's, whose last row stands for all later ones."""
        jacobian = tangent.take(self._first, axis=0, mode="clip")
        if partials is not None:
            jacobian *= partials[0][:, None]
            for arguments, partial in zip(self.arguments[1:], partials[1:], strict=True):
                jacobian += partial[:, None] * tangent.take(arguments, axis=0, mode="clip")
        return jacobian


def evaluate(template: sympy.Expr, first: Floats, *others: float, slopes: bool) -> Floats:
    """One template along its first argument: a row of values, or of slopes by each argument."""
    arity = 1 + len(others)
    if slopes:
        rows = _partial_function(template, arity)(first, *others)
    else:
        rows = [_value_function(template, arity)(first, *others)]
    return np.array([np.broadcast_to(row, first.shape) for row in rows], dtype=float)


@lru_cache(maxsize=4096)
def curved_pairs(template: sympy.Expr) -> tuple[tuple[int, int], ...]:
    """The pairs (i, j), i <= j, of arguments in which a template is not jointly linear."""
    symbols = _symbols(template)
    # Steps have a zero derivative almost everywhere, and are still not linear.
    inside_functions = set().union(*(f.free_symbols for f in template.atoms(sympy.Function)))
    return tuple(
        (i, j)
        for i, first in enumerate(symbols)
        for j, second in enumerate(symbols[i:], i)
        if (i == j and first in inside_functions) or template.diff(first).has(second)
    )


@lru_cache(maxsize=4096)
def is_factor(template: sympy.Expr, position: int, of_slope_by: int | None = None) -> bool:
    """Whether a template, or its slope by another argument, is 0 when this argument is."""
    formula = template if of_slope_by is None else template.diff(argument(of_slope_by))
    return bool(formula.subs(argument(position), 0) == 0)


@lru_cache(maxsize=4096)
def transcendental_in(template: sympy.Expr) -> tuple[int, ...]:
    """The arguments that stand in an exponent or inside a function."""
    parts = [*template.atoms(sympy.Function), *(power.exp for power in template.atoms(sympy.Pow))]
    return tuple(i for i, s in enumerate(_symbols(template)) if any(p.has(s) for p in parts))


def _symbols(template: sympy.Expr) -> list[sympy.Symbol]:
    return [argument(position) for position in range(len(template.free_symbols))]


@lru_cache(maxsize=4096)
def _value_function(template: sympy.Expr, arity: int) -> Callable[..., Any]:
    return sympy.lambdify(list(map(argument, range(arity))), template, "numpy")


@lru_cache(maxsize=4096)
def _partial_function(template: sympy.Expr, arity: int) -> Callable[..., Any]:
    symbols = list(map(argument, range(arity)))
    smooth_parts = [
        template.diff(symbol).replace(sympy.DiracDelta, lambda *_: sympy.S.Zero)
        for symbol in symbols
    ]
    return sympy.lambdify(symbols, smooth_parts, "numpy", cse=True)
