"""Synthetic readings for a problem's own design."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from semiquant_ext.arrays import Floats
from semiquant_ext.errors import InputError
from semiquant_ext.inner.curves import FittedMapping
from semiquant_ext.inner.planning import groups_of
from semiquant_ext.noise.base import Noise
from semiquant_ext.objective.problem import build_objective
from semiquant_ext.simulation.protocol import SimulationError
from semiquant_ext.tables.files import ProblemFiles
from semiquant_ext.tables.layout import Layout, lay_out
from semiquant_ext.tables.read import read_study
from semiquant_ext.tables.settings import read_settings
from semiquant_ext.tables.study import Measurements, Study

# Errors in noise scales, from -200 to 200: fine in the middle, and coarse in the tails.
_ERRORS = np.sinh(np.linspace(-6, 6, 1201))
_ROWS_AT_ONCE = 1000


def read_design(files: ProblemFiles) -> Study:
    """A study whose readings may be blank. They are NaN in the result."""
    table = files.tables["measurements"]
    blank = table["measurement"] == ""
    columns = table.columns | {"measurement": np.where(blank, "1", table["measurement"])}
    tables = files.tables | {"measurements": replace(table, columns=columns)}
    study = read_study(replace(files, tables=tables))
    readings = np.where(blank, np.nan, study.measurements.reading)
    return replace(study, files=files, measurements=replace(study.measurements, reading=readings))


def synthesise(design: Study, mappings: Mapping[str, FittedMapping], seed: int) -> ProblemFiles:
    """The design's files, with readings drawn at the nominal values.

    A mapping that ``mappings`` lacks is a line from the lowest to the highest present reading.
    """
    rows, generator = design.measurements, np.random.default_rng(seed)
    layout = _plain_layout(design)
    likelihood, workspace = layout.likelihood, _simulated_workspace(layout)
    readings = np.empty(len(rows.time))
    with np.errstate(all="ignore"):
        mean = likelihood.signal.values(workspace)
        for curve in likelihood.curves:
            outputs = mean[curve.rows]
            mapping = mappings.get(curve.label)
            mean[curve.rows] = (
                mapping(outputs) if mapping else _line(outputs, rows.reading[curve.rows])
            )
        if likelihood.mean_slots is not None:
            workspace[likelihood.mean_slots] = mean
        noise = np.array([formulas.values(workspace) for formulas in likelihood.noise_formulas])
        shares, every = generator.random(len(mean)), np.arange(len(mean))
        for part in likelihood.parts:
            members = every[part.rows]
            for some in np.array_split(members, 1 + len(members) // _ROWS_AT_ONCE):
                readings[some] = _quantiles(part.noise, mean[some], noise[:, some], shares[some])
    if len(failed := np.flatnonzero(~np.isfinite(readings))):
        row = failed[0]
        raise InputError(
            f"{design.files.origin('measurements', row)}: no reading can be drawn around "
            f"{mean[row]:g} with a noise scale of {noise[0, row]:g}. Choose parameter values at "
            "which the noise, and any log-transformed observable, is positive."
        )
    table = design.files.frame("measurements").assign(measurement=readings)
    return design.files.with_table("measurements", _as_recorded(table, rows))


def _plain_layout(design: Study) -> Layout:
    """Every row as an exact reading. A layout needs readings, but no prediction depends on them."""
    rows = design.measurements
    coarse, nothing = (
        ~np.isnan(rows.lower) | ~np.isnan(rows.category),
        np.full(len(rows.time), np.nan),
    )
    plain = replace(
        rows,
        reading=np.linspace(1, 2, len(rows.time)),
        kind=np.where(coarse, 0, rows.kind),
        lower=nothing,
        upper=nothing,
        category=nothing,
    )
    study = replace(design, measurements=plain)
    return lay_out(study, read_settings(study))


def _simulated_workspace(layout: Layout) -> Floats:
    table = layout.parameters[: len(layout.study.parameters)]
    if unset := [parameter for parameter in table if np.isnan(parameter.nominal)]:
        raise InputError(*(f"{p.origin}: {p.id} has no nominalValue. Give it one." for p in unset))
    evaluator, workspace = build_objective(layout).evaluator, layout.workspace.copy()
    try:
        simulation = evaluator.simulator.simulate(evaluator.request, workspace[: len(table)])
    except SimulationError as error:
        raise InputError(
            f"The model cannot be simulated at these parameter values: {error}. Choose others."
        ) from error
    workspace[layout.probes.slots] = simulation.values
    return workspace


def _line(outputs: Floats, readings: Floats) -> Floats:
    readings = readings[np.isfinite(readings)]
    if not (len(readings) and np.ptp(readings)):
        return outputs
    return np.interp(outputs, (outputs.min(), outputs.max()), (readings.min(), readings.max()))


def _quantiles(noise: Noise, mean: Floats, parameters: Floats, shares: Floats) -> Floats:
    """Inverts the integral of the density, so that every noise family can be drawn from."""
    steps = np.outer(parameters[0] / noise.residual_slope(mean), _ERRORS)
    grid = (
        mean[:, None] + steps if noise.additive else mean[:, None] * np.exp(steps / mean[:, None])
    )
    repeated = [np.repeat(column, len(_ERRORS)) for column in (mean, *parameters)]
    density = np.exp(-noise.value(grid.ravel(), repeated[0], repeated[1:])).reshape(grid.shape)
    mass = np.nan_to_num((density[:, 1:] + density[:, :-1]) * np.diff(grid), posinf=0)
    below = np.pad(mass.cumsum(axis=1), ((0, 0), (1, 0)))
    below /= below[:, -1:]
    drawn = [np.interp(*row) for row in zip(shares, below, grid, strict=True)]
    return np.where(np.isfinite(below[:, -1]), drawn, np.nan)


def _as_recorded(table: pd.DataFrame, design: Measurements) -> pd.DataFrame:
    """Ordinal rows keep their categories' sizes. A reading in a censored interval is censored."""
    readings = table["measurement"].to_numpy(copy=True)
    for rows in groups_of(design.observable):
        if not np.isnan(design.category[rows]).all():
            ranks = np.sort(design.category[rows])[readings[rows].argsort().argsort()]
            table.loc[rows, "measurement"] = ranks
            table.loc[rows, "measurementCategory"] = [f"{rank:.0f}" for rank in ranks]
        elif len(censored := rows[~np.isnan(design.lower[rows])]):
            columns = ["measurementType", "censoringBounds"]
            intervals = table.loc[censored, columns].drop_duplicates()
            table.loc[rows, columns] = ""
            for row, marks in intervals.iterrows():
                lower, upper = design.lower[row], design.upper[row]
                inside = rows[(lower <= readings[rows]) & (readings[rows] <= upper)]
                table.loc[inside, columns] = marks.to_numpy()
                table.loc[inside, "measurement"] = upper if np.isfinite(upper) else lower
    return table
