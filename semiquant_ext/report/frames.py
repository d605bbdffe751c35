"""The best fit as tables."""

import numpy as np
import pandas as pd
from pypesto import Problem

from semiquant_ext.objective.explanation import Explanation
from semiquant_ext.tables.layout import Layout

_MAPPING_POINTS = 101


def parameter_frame(problem: Problem, best: Explanation) -> pd.DataFrame:
    """The user's parameter table with the estimates as nominal values: still valid PEtab."""
    layout: Layout = problem.objective.evaluator.layout
    table = layout.study.files.frame("parameters")
    estimates = best.parameters | best.inner_parameters
    values = np.array([estimates[parameter.id] for parameter in layout.study.parameters])
    # A value on its bound may come back from the log scale a rounding error outside it.
    bounds = np.array([(p.lower, p.upper) for p in layout.study.parameters]).reshape(-1, 2).T
    for bound in bounds:
        values = np.where(np.isclose(values, bound, rtol=1e-13, atol=0), bound, values)
    return table.assign(nominalValue=values)


def fitted_frame(problem: Problem, best: Explanation) -> pd.DataFrame:
    """The user's measurement table, with what the fit gives for each row."""
    layout: Layout = problem.objective.evaluator.layout
    table = layout.study.files.frame("measurements").assign(
        modelOutput=best.signal, simulation=best.mean, sigma=best.sigma, residual=-best.residuals
    )
    is_ordinal = np.isfinite(best.categories)
    return table.assign(fittedCategory=best.categories) if is_ordinal.any() else table


def constraint_frame(best: Explanation) -> pd.DataFrame:
    """Whether each qualitative constraint holds, by what margin, and at what cost."""
    return pd.DataFrame(best.constraints).drop(columns="is_likelihood")


def mapping_frame(best: Explanation) -> pd.DataFrame:
    """Each estimated mapping on a grid over its range."""
    columns = ["observableId", "modelOutput", "reading"]
    rows = []
    for label, mapping in best.mappings.items():
        outputs = np.linspace(mapping.low, mapping.high, _MAPPING_POINTS)
        rows += [(label, *pair) for pair in zip(outputs, mapping(outputs), strict=True)]
    return pd.DataFrame(rows, columns=columns)
