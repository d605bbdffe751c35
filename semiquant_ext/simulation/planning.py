"""Plan a request as a forest of stages.

Periods need no events in the model, and experiments with the same pre-equilibration share it.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import sympy

from semiquant_ext.arrays import Floats, Ints
from semiquant_ext.errors import InputError
from semiquant_ext.simulation.cutting import changes_at_cut, obstacle
from semiquant_ext.simulation.model import Model
from semiquant_ext.simulation.periods import require_started
from semiquant_ext.simulation.protocol import Request
from semiquant_ext.simulation.stages import Dependence, Scope, Stage
from semiquant_ext.tables.formulas import symbol
from semiquant_ext.tables.study import Experiment


def plan(
    model: Model, experiments: Sequence[Experiment], least_units: Floats, request: Request
) -> list[Stage]:
    """The stages that the request needs. ``least_units`` are of the table and of the states."""
    n_table, n_segments = len(model.table), len(request.segment_starts)
    names = [*model.table, *(_start_name(k, s) for k in range(n_segments) for s in model.states)]
    scope = Scope(
        model,
        request,
        {name: position for position, name in enumerate(names)},
        {names[entry]: Dependence(frozenset([i]), i) for i, entry in enumerate(request.free)},
        np.append(least_units[:n_table], np.tile(least_units[n_table:], n_segments))[request.free],
    )
    segment = np.full(len(request.time), -1) if request.segment is None else request.segment
    order = np.lexsort((segment, request.experiment))
    bounds = np.flatnonzero(np.diff(request.experiment[order]) | np.diff(segment[order])) + 1
    equilibria: dict[frozenset, Stage] = {}
    stages: list[Stage] = []
    for probes in np.split(order, bounds) if len(order) else ():
        experiment = experiments[request.experiment[probes[0]]]
        stages += _course(scope, experiment, int(segment[probes[0]]), probes, equilibria)
    return [*equilibria.values(), *stages]


def _start_name(segment: int, state: str) -> str:
    return f"segment {segment} {state}"


def _course(
    scope: Scope, experiment: Experiment, segment: int, probes: Ints, equilibria: dict
) -> Iterator[Stage]:
    """The stages of one experiment, or of one segment of it."""
    model, periods, times = scope.model, experiment.periods, scope.request.time[probes]
    starts = [period.start for period in periods]
    first, parent = int(starts[0] == -math.inf), None
    cut: dict[str, sympy.Expr] | None = None
    if segment >= 0:
        time = float(scope.request.segment_starts[segment])
        if reason := obstacle(model.equations, model.recipe.version, experiment):
            raise InputError(reason)
        require_started(experiment, starts[first], time)
        first = int(np.searchsorted(starts, time, side="right")) - 1
        starts[first] = time
        cut = changes_at_cut(model, periods[: first + 1])
        cut |= {state: symbol(_start_name(segment, state)) for state in model.states}
    elif first:
        key = frozenset(periods[0].changes.items())
        if key not in equilibria:
            changes = model.changes(periods[0], None)
            equilibria[key] = Stage(scope, None, changes, (0.0, math.inf), probes[:0])
        parent = equilibria[key]
    require_started(experiment, starts[first], times.min())

    # A probe at the start of a period sees that period's changes.
    within = np.searchsorted(starts, times, side="right") - 1
    last = within.max()
    for number in range(first, last + 1):
        # A period ends an instant early, so that events at the next start follow its changes.
        end = math.nextafter(starts[number + 1], -math.inf) if number < last else None
        changes = cut or model.changes(periods[number], parent.end if parent else None)
        parent = Stage(scope, parent, changes, (starts[number], end), probes[within == number])
        cut = None
        yield parent
