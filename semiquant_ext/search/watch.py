"""Tells a hung start from a slow one.

A start may rightly take a second or a day, so its duration cannot tell. But one that works keeps
finishing simulations.
"""

import copy
from dataclasses import dataclass, replace

from semiquant_ext.arrays import Floats
from semiquant_ext.runs.tasks import Record
from semiquant_ext.runs.worker import report_progress
from semiquant_ext.search.start import Start
from semiquant_ext.simulation.protocol import Derivatives, Request, Simulation, Simulator

LONGEST_SILENCE = 600.0
"""Seconds from one simulation to the next."""


@dataclass(frozen=True, eq=False)
class _Reporting:
    simulator: Simulator
    patience: float

    def prepare(self) -> None:
        self.simulator.prepare()

    def simulate(
        self, request: Request, parameters: Floats, derivatives: Derivatives = "none"
    ) -> Simulation:
        report_progress(self.patience)
        return self.simulator.simulate(request, parameters, derivatives)


class WatchedStart:
    """Gives the records that the start gives."""

    def __init__(self, start: Start) -> None:
        objective = copy.copy(start.objective)
        simulator = _Reporting(objective.evaluator.simulator, LONGEST_SILENCE)
        objective.evaluator = objective.evaluator.changed(simulator=simulator)
        self._start = replace(start, objective=objective)

    def __call__(self, number: int) -> Record:
        # A machine of a cluster compiles here, before the first simulation starts the clock.
        self._start.prepare()
        return self._start(number)
