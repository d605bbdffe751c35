"""Splits the observable and noise formulas between the simulator and the likelihood.

The largest parts of a formula that hold only model quantities become outputs of the simulator. The
rest, with its placeholders, scales and offsets, is evaluated by row. So overrides may vary freely,
and neither measurements nor data types have any bearing on the compiled model.
"""

from typing import NamedTuple
from xml.etree import ElementTree

import sympy

from semiquant_ext.inner.formulas import argument
from semiquant_ext.tables.study import Observable, Study

MEAN = sympy.Symbol("expected reading", real=True)


class Template(NamedTuple):
    """A formula in positional arguments, and the symbol that each stands for."""

    formula: sympy.Expr
    symbols: tuple[sympy.Symbol, ...]


class SplitFormulas:
    def __init__(self, study: Study) -> None:
        changes = [period.changes for e in study.experiments for period in e.periods]
        targets = {target for change in changes for target in change}
        used = _ids_in_equations(study.files.sbml) | {
            symbol.name for change in changes for v in change.values() for symbol in v.free_symbols
        }
        self._table_ids = {parameter.id for parameter in study.parameters} - targets
        constants = {p.id for p in study.parameters if not p.estimate and p.id in study.model_ids}
        self._may_compile = used | constants
        self.outputs: dict[sympy.Expr, sympy.Symbol] = {}
        """Each output of the simulator, and the symbol that stands for it in templates."""
        self.signal = [self._split(o.formula, o) for o in study.observables]
        self.noise = [self._split(_noise_by_mean(o), o) for o in study.observables]
        compiled = {symbol.name for output in self.outputs for symbol in output.free_symbols}
        self.simulated_ids = used | compiled
        """The ids on which a simulation may depend."""

    def _split(self, formula: sympy.Expr, observable: Observable) -> Template:
        by_row = {MEAN, *observable.placeholders, *observable.noise_placeholders}

        def compilable(part: sympy.Basic) -> bool:
            names = {symbol.name for symbol in part.free_symbols}
            return not part.free_symbols & by_row and names & self._table_ids <= self._may_compile

        def needs_model(part: sympy.Basic) -> bool:
            return any(s not in by_row and s.name not in self._table_ids for s in part.free_symbols)

        def split(part: sympy.Basic) -> sympy.Basic:
            if not needs_model(part):
                return part
            if isinstance(part, sympy.Expr) and compilable(part):
                symbol = sympy.Symbol(f"output {len(self.outputs)}", real=True)
                return self.outputs.setdefault(part, symbol)
            if isinstance(part, sympy.Add | sympy.Mul):
                joined = part.func(*filter(compilable, part.args))
                others = [arg for arg in part.args if not compilable(arg)]
                return part.func(split(joined), *map(split, others))
            return part.func(*map(split, part.args))

        remainder = split(formula)
        if not remainder.free_symbols:
            return Template(argument(0), (remainder,))
        symbols = tuple(sorted(remainder.free_symbols, key=str))
        renamed = remainder.xreplace({symbol: argument(i) for i, symbol in enumerate(symbols)})
        return Template(renamed, symbols)


def _noise_by_mean(observable: Observable) -> sympy.Expr:
    """Noise that grows with the observable grows with its expected reading, mapping included."""
    formula = observable.noise_formula.xreplace({sympy.Symbol(observable.id, real=True): MEAN})
    return formula.subs(observable.formula, MEAN) if observable.formula.free_symbols else formula


def _ids_in_equations(sbml: str) -> set[str]:
    root = ElementTree.fromstring(sbml)
    in_mathml = {(element.text or "").strip() for element in root.iterfind(".//{*}ci")}
    return in_mathml | {element.get("conversionFactor", "") for element in root.iter()}
