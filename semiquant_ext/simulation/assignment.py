"""Simultaneous assignments to a vector of values, and what they do to its derivatives."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache

import numpy as np
import sympy

from semiquant_ext.arrays import Floats, Ints
from semiquant_ext.tables.formulas import names_in, symbol


def positions(names: Collection[str], slots: Mapping[str, int]) -> Ints:
    return np.array([slots[name] for name in names], dtype=np.intp)


class Assignment:
    """Numbers and copies, which are most assignments, are done by indexing alone."""

    def __init__(
        self, formulas: Mapping[str, sympy.Expr], slots: Mapping[str, int], live: Collection[str]
    ) -> None:
        """``live`` names the values whose derivatives may be other than zero."""
        numbers = {name: _real(f) for name, f in formulas.items() if f.is_number}
        copies = {name: f.name for name, f in formulas.items() if f.is_Symbol}
        rest = {n: f for n, f in formulas.items() if n not in numbers and n not in copies}
        arguments = tuple(sorted(names_in(rest.values())))
        # An infinite slope by a constant, as of sqrt(0), must not turn a derivative into NaN.
        by = tuple(name for name in arguments if name in live)
        self._targets = positions([*numbers, *copies, *rest], slots)
        self._numbers = np.array(list(numbers.values()))
        self._sources = positions(copies.values(), slots)
        self._arguments = positions(arguments, slots)
        self._by = positions(by, slots)
        self._evaluate = as_function(tuple(rest.values()), arguments) if rest else None
        self._slopes = _slopes(tuple(rest.values()), arguments, by) if by else None

    def apply(self, values: Floats, derivatives: Floats | None) -> None:
        """Update both in place. ``derivatives`` has one row for each value."""
        arguments = values[self._arguments]
        if derivatives is not None:
            rows = np.zeros((len(self._targets), derivatives.shape[1]))
            first, last = len(self._numbers), len(self._numbers) + len(self._sources)
            rows[first:last] = derivatives[self._sources]
            if self._slopes:
                slopes = np.array(self._slopes(*arguments), dtype=float)
                rows[last:] = slopes.reshape(-1, len(self._by)) @ derivatives[self._by]
            derivatives[self._targets] = rows
        computed = self._evaluate(*arguments) if self._evaluate else ()
        values[self._targets] = np.concatenate((self._numbers, values[self._sources], computed))


def evaluator(formulas: Sequence[sympy.Expr], slots: Mapping[str, int]) -> Callable[[Floats], list]:
    """The formulas as a function of the vector of values."""
    names = tuple(sorted(names_in(formulas)))
    function, arguments = as_function(tuple(formulas), names), positions(names, slots)
    return lambda values: function(*values[arguments])


def _real(number: sympy.Expr) -> float:
    return float(number) if number.is_extended_real else np.nan


@lru_cache(maxsize=4096)
def as_function(
    formulas: tuple[sympy.Expr, ...],
    arguments: tuple[str, ...],
    modules: tuple[str, ...] = ("scipy", "numpy"),
) -> Callable:
    # Generated names keep the user's ids out of the code. 17 digits hold a double exactly.
    safe = {symbol(name): symbol(f"a{index}") for index, name in enumerate(arguments)}
    exact = {n: sympy.Float(n, 17) for f in formulas for n in f.atoms(sympy.Float)}
    code = [f.xreplace(safe | exact | {sympy.zoo: sympy.nan, sympy.I: sympy.nan}) for f in formulas]
    return sympy.lambdify(list(safe.values()), code, list(modules), docstring_limit=0)


@lru_cache(maxsize=4096)
def _slopes(
    formulas: tuple[sympy.Expr, ...], arguments: tuple[str, ...], by: tuple[str, ...]
) -> Callable:
    slopes = [formula.diff(symbol(name)) for formula in formulas for name in by]
    # Steps, such as floor and sign, are flat wherever they have a slope at all.
    steps = (sympy.Derivative, sympy.Subs, sympy.DiracDelta)
    flat = tuple(s.xreplace(dict.fromkeys(s.atoms(*steps), sympy.S.Zero)) for s in slopes)
    return as_function(flat, arguments)
