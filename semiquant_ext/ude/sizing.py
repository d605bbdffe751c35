"""How large the networks' inputs and terms typically are, so that no unit of the model matters.

Pilot simulations measure that, at random kinetic parameters and with networks that do nothing yet.
"""

from contextlib import suppress

import numpy as np

from semiquant_ext.arrays import Floats
from semiquant_ext.objective.evaluator import Evaluator
from semiquant_ext.simulation.protocol import Accuracy, SimulationError
from semiquant_ext.simulation.sizes import WIDEST_RANGE
from semiquant_ext.tables.hybrid import weights as entries
from semiquant_ext.tables.hybrid.networks import OBSERVABLE, VALUE
from semiquant_ext.tables.layout import Layout
from semiquant_ext.ude.tracing import Trace, Tracer

_ROUGH = Accuracy(1e-3, 1e-6, max_steps=2000)
_MOST_EXPERIMENTS, _TIMES = 5, 20


def measure_sizes(evaluator: Evaluator, pilots: list[Floats]) -> dict[str, float]:
    """The entries of the parameter vector that hold sizes, by id. ``pilots`` are such vectors."""
    layout = evaluator.layout
    hybrid, tracer = layout.study.hybrid, Tracer.sample(layout, _MOST_EXPERIMENTS, _TIMES, _ROUGH)
    assert hybrid is not None
    traces = _traces(tracer, pilots)
    system, found = tracer.simulator.system, {}
    states = _state_sizes([trace.states for trace in traces], len(system.states))
    by_state = dict(zip(system.states, states.tolist(), strict=True))
    inputs = _typical([trace.inputs for trace in traces], len(system.code.inputs))
    for formula, size, peak in zip(
        system.code.inputs, system.code.input_sizes, inputs, strict=True
    ):
        found[size.name] = by_state.get(str(formula), float(peak))
    found |= {entries.species_size(name): size for name, size in by_state.items()}

    own = _traces(tracer.with_formulas({}), pilots) if hybrid.targets(VALUE) else []
    values = _typical([trace.terms for trace in own], len(hybrid.sites))
    for index, site in enumerate(hybrid.sites):
        if site.place == OBSERVABLE:
            centre, size = _readings(layout, site.target)
        elif site.place == VALUE:
            centre = float(np.median([trace.terms[:, index] for trace in own] or 0))
            size = float(values[index])
        else:
            centre, size = (
                0.0,
                by_state.get(system.affected[site.target], 1.0) / _time_scale(layout),
            )
        found |= {
            entries.output_size(site.target): size,
            entries.output_centre(site.target): centre,
        }
    return {name: found[name] for name in hybrid.weights.sizes}


def _traces(tracer: Tracer, pilots: list[Floats]) -> list[Trace]:
    traces = []
    for values in pilots:
        with suppress(SimulationError):
            traces.append(tracer.at(values))
    return traces


def _state_sizes(courses: list[Floats], count: int) -> Floats:
    """The highest peak that is no blow-up. A state that never leaves zero is like the largest."""
    if not courses:
        return np.ones(count)
    peaks = np.abs(courses).max(axis=1)
    largest = np.median([np.abs(course[0]).max(initial=0) for course in courses])
    largest = largest or np.median(peaks, axis=0).max(initial=0) or 1.0
    sizes = np.minimum(peaks.max(axis=0), np.maximum(np.median(peaks, axis=0), largest))
    return np.where(sizes > WIDEST_RANGE * largest, sizes, largest)


def _typical(courses: list[Floats], count: int) -> Floats:
    peaks = np.abs(courses).max(axis=1) if courses else np.zeros((1, count))
    return np.select(
        [np.median(peaks, axis=0) > 0, peaks.max(axis=0) > 0],
        [np.median(peaks, axis=0), peaks.max(axis=0)],
        1.0,
    )


def _readings(layout: Layout, observable: str) -> tuple[float, float]:
    index = [own.id for own in layout.study.observables].index(observable)
    readings = layout.likelihood.readings[layout.study.measurements.observable == index]
    return (float(readings.mean()), float(readings.std()) or 1.0) if len(readings) else (0.0, 1.0)


def _time_scale(layout: Layout) -> float:
    """Midway, in decades, between the fastest and the slowest change that the readings resolve."""
    study = layout.study
    starts = [period.start for experiment in study.experiments for period in experiment.periods]
    times = np.unique(np.append(study.measurements.time, starts))
    times = times[np.isfinite(times)]
    if len(times) < 2:
        return 1.0
    return float(np.sqrt(np.quantile(np.diff(times), 0.1) * np.ptp(times)))
