"""States, outputs and expected readings with credible intervals, in any condition."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from semiquant_ext.arrays import Floats, Ints, groups_of
from semiquant_ext.errors import InputError, SemiquantError
from semiquant_ext.mappings.fitted import FittedMapping
from semiquant_ext.objective.explanation import explain
from semiquant_ext.registry import SIMULATORS
from semiquant_ext.runs.records import Record
from semiquant_ext.runs.serving import report_progress
from semiquant_ext.search.watch import LONGEST_SILENCE
from semiquant_ext.simulation.protocol import SimulationError, StateSimulator
from semiquant_ext.tables.study import Study
from semiquant_ext.uncertainty.fit import Fit
from semiquant_ext.uncertainty.posterior import Posterior, each_draw, quantiles
from semiquant_ext.uncertainty.probing import Probing, curve_of_row, transformed_rows
from semiquant_ext.uncertainty.scenarios import base_experiment, experiment_ids, new_experiments
from semiquant_ext.uncertainty.subject import Analysis, Subject

_DRAWS, _BATCH, _TIMES = 500, 50, 41
MOST_ROWS = 400_000
"""All draws of all rows are held at once, in single precision."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Prediction(Analysis):
    """``table`` has a row for each experiment, quantity and time."""

    NAME: ClassVar = "prediction"
    FILES: ClassVar = {"table": "predictions.tsv"}

    level: float


class Predictor:
    """For new ``conditions`` if there are any, and else for the measured experiments.

    Making one checks the arguments.
    """

    def __init__(
        self, fit: Fit, conditions: Mapping[str, Any] | None, like: str | None, times: Any
    ) -> None:
        layout, public = fit.layout, fit.objective.evaluator
        study, self._fit, self._simulator = layout.study, fit, public.simulator
        base = base_experiment(study, like)
        templates = dict(enumerate(range(len(study.experiments)))) if like is None else {base: base}
        if conditions is not None and (new := new_experiments(study, conditions, base)):
            templates = dict.fromkeys(len(study.experiments) + np.arange(len(new)), base)
            study = replace(study, experiments=study.experiments + new)
            kind, settings = SIMULATORS.resolve(layout.settings.simulator, "simulator")
            self._simulator = kind(study, layout.outputs, **settings)
        times = None if times is None else _checked_times(times, study, list(templates))
        grids = {e: _grid(study, like) if times is None else times for e, like in templates.items()}
        states = self._simulator.state_ids() if isinstance(self._simulator, StateSimulator) else ()
        count = sum(map(len, grids.values())) * (len(states) + 2 * len(study.observables))
        if count > MOST_ROWS:
            raise InputError(
                f"This prediction has {count} rows, and the limit is {MOST_ROWS}. Give fewer "
                "times, or name one experiment."
            )
        experiment, like_row, time = _entries(grids, {e: _rows(study, templates[e]) for e in grids})
        self._probing = Probing(public, like_row, time, experiment)
        own, hidden = (
            self._probing.request,
            _entries(grids, dict.fromkeys(grids, range(len(states)))),
        )
        self._request = replace(
            own,
            experiment=np.r_[own.experiment, hidden[0]],
            output=np.r_[own.output, len(layout.outputs) + hidden[1]],
            time=np.r_[own.time, hidden[2]],
        )
        curve = np.where(transformed_rows(layout), -1, curve_of_row(layout))[like_row]
        self._mapped = {
            layout.likelihood.curves[curve[part[0]]].label: part
            for part in groups_of(curve)
            if curve[part[0]] >= 0
        }
        read = np.concatenate([np.empty(0, np.intp), *self._mapped.values()])
        observables = np.array([o.id for o in study.observables], object)
        names = observables[study.measurements.observable[like_row]]
        sizes = len(hidden[0]), len(names), len(read)
        self.labels = pd.DataFrame(
            {
                "experimentId": np.array(experiment_ids(study), object)[
                    np.r_[hidden[0], experiment, experiment[read]]
                ],
                "kind": np.repeat(["state", "output", "reading"], sizes),
                "id": np.r_[np.array(states, object)[hidden[1]], names, names[read]],
                "time": np.r_[hidden[2], time, time[read]],
            }
        )
        self.identity = {"conditions": repr(conditions), "like": like, "times": times}

    def at(self, workspace: Floats, mappings: dict[str, FittedMapping]) -> Floats:
        """One number for each of the labels. Raises ``SimulationError``."""
        report_progress(LONGEST_SILENCE)
        table, count = (
            workspace[: len(self._fit.layout.study.parameters)],
            len(self._probing.request.time),
        )
        with np.errstate(all="ignore"):
            values = self._simulator.simulate(self._request, table).values
            outputs = self._probing.outputs(workspace, values[:count])
            readings = [mappings[label](outputs[part]) for label, part in self._mapped.items()]
        return np.concatenate([values[count:], outputs, *readings])

    def extrapolated(self, estimate: Floats, mappings: dict[str, FittedMapping]) -> np.ndarray:
        """Whether a reading comes from beyond the outputs that its mapping was fitted on."""
        outputs = estimate[self.labels["kind"] == "output"]
        found = [mappings[label].extrapolates(outputs[p]) for label, p in self._mapped.items()]
        return np.concatenate([np.zeros((self.labels["kind"] != "reading").sum(), bool), *found])


def predict(
    subject: Subject, predictor: Predictor, posterior: Posterior, level: float
) -> Prediction:
    fit = subject.fit
    best, draws = explain(fit.point).mappings, list(each_draw(fit, posterior.draws, _DRAWS))
    try:
        estimate = predictor.at(fit.point.evaluation.workspace, best)
    except SimulationError as error:
        raise SemiquantError(f"The best fit cannot be simulated there: {error}.") from error
    # Single precision has too few exponents for some models' units.
    units = np.where(np.isfinite(estimate) & (estimate != 0), estimate, 1.0)

    def batch(key: int) -> Record:
        found = []
        for draw in draws[key * _BATCH : (key + 1) * _BATCH]:
            try:
                found.append(predictor.at(*draw) / units)
            except SimulationError:
                continue
        return {"values": np.array(found, np.float32).reshape(-1, len(units))}

    settings = predictor.identity | {"draws": np.array([w[: len(fit.values)] for w, _ in draws])}
    records = subject.records("predictions", settings, batch, range(-(-len(draws) // _BATCH)))
    values = np.concatenate([record["values"] for record in records.values()])
    if not len(values):
        raise SemiquantError("No draw of the posterior can be simulated there.")
    lower, median, upper = np.sort(quantiles(values, level) * units, axis=0)
    notes = list(posterior.notes)
    if failed := len(draws) - len(values):
        notes.append(f"{failed} of {len(draws)} draws could not be simulated, and are left out.")
    table = predictor.labels.assign(estimate=estimate, median=median, lower=lower, upper=upper)
    table = table.assign(extrapolated=predictor.extrapolated(estimate, best))
    return Prediction(table=table, notes=notes, best=fit.values, level=level)


def _checked_times(times: ArrayLike, study: Study, experiments: list[int]) -> Floats:
    try:
        numbers = np.unique(np.asarray(times, dtype=float))
    except (TypeError, ValueError):
        numbers = np.empty(0)
    start = max(_start(study, experiment) for experiment in experiments)
    if not (len(numbers) and (numbers >= start).all()):
        raise InputError(f"times must be numbers from {start:g} on, or inf, not {times!r}.")
    return numbers


def _start(study: Study, experiment: int) -> float:
    return min(p.start for p in study.experiments[experiment].periods if np.isfinite(p.start))


def _grid(study: Study, experiment: int) -> Floats:
    """From the start to the last reading, and the steady state if that was measured."""
    rows = study.measurements
    times = rows.time[rows.experiment == experiment]
    times = times if len(times) else rows.time
    finite = times[np.isfinite(times)]
    course = np.linspace(_start(study, experiment), finite.max(), _TIMES) if len(finite) else []
    return np.union1d(course, times[np.isinf(times)])


def _rows(study: Study, experiment: int) -> list[int]:
    """For each observable, the row whose scale and gel it takes: its first in the experiment."""
    rows, found = study.measurements, []
    set_somewhere = {t for e in study.experiments for period in e.periods for t in period.changes}
    set_here = {t for period in study.experiments[experiment].periods for t in period.changes}
    unset = set_somewhere - set_here - study.model_ids
    for members in groups_of(rows.observable):
        members = members[np.isnan(rows.amount[members])]
        used = {
            s.name
            for m in members[:1]
            for s in study.observables[rows.observable[m]].formula.free_symbols
        }
        if len(members) and not used & unset:
            found.append(members[np.argmax(rows.experiment[members] == experiment)])
    return found


def _entries(grids: dict[int, Floats], items: Mapping[int, Any]) -> tuple[Ints, Ints, Floats]:
    """The experiment, the item and the time of each combination."""
    blocks = [np.meshgrid(e, items[e], grid, indexing="ij") for e, grid in grids.items()]
    experiment, item, time = np.hstack([np.reshape(block, (3, -1)) for block in blocks])
    return experiment.astype(np.intp), item.astype(np.intp), time
