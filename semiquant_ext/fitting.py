"""The course of a run: a first fit if the data are to choose a setting, and then the search."""

import logging
import time
from dataclasses import dataclass

import pypesto

from semiquant_ext.arrays import Floats
from semiquant_ext.errors import SemiquantError
from semiquant_ext.objective.adapter import Objective
from semiquant_ext.objective.smoothing import best_candidates, open_choices, with_mappings
from semiquant_ext.runs.folder import RunFolder
from semiquant_ext.runs.tasks import Execution
from semiquant_ext.search.identity import store_choices, stored_choices
from semiquant_ext.search.multistart import count_pending, run_stages
from semiquant_ext.search.results import gather
from semiquant_ext.search.settings import SearchSettings
from semiquant_ext.search.space import Region
from semiquant_ext.search.start import Searcher
from semiquant_ext.search.watch import watched

logger = logging.getLogger(__name__)

FIRST_FIT_STARTS = 10
_FIRST_FIT = "first_fit"
IF_STARTS_FAIL = (
    "Check that the model can be simulated within the parameters' bounds, and that noise formulas "
    "and log-transformed observables stay positive."
)


class AllStartsFailed(SemiquantError):
    """No start of a fit succeeded. Its ``result`` holds each start's reason."""

    def __init__(self, message: str, result: pypesto.Result) -> None:
        super().__init__(message)
        self.result = result


@dataclass(frozen=True, eq=False)
class Course:
    search: SearchSettings
    seed: int
    given: Floats
    execution: Execution

    def run(self, problem: pypesto.Problem, count: int, folder: RunFolder | None) -> pypesto.Result:
        """The result's problem has the choices made, unless the time ran out before that."""
        execution = self.execution
        if not open_choices(problem):
            return self._search(problem, count, execution, folder)
        if not (choices := stored_choices(folder) if folder else {}):
            problem.objective.evaluator.simulator.prepare()  # compiling is outside the time limit
            began = time.monotonic()
            if (x := self._first_fit(problem, folder, began)) is None:
                return gather(problem, {}, self.search.identity()["optimizer"])
            choices = best_candidates(problem, x)
            if folder:
                store_choices(folder, choices)
            execution = execution.left(began)
        return self._search(with_mappings(problem, choices), count, execution, folder)

    def guarded(self, problem: pypesto.Problem) -> Objective:
        """Its objective, watched for hung simulations unless the user has timed the starts."""
        timed = self.execution.task_timeout is not None
        return problem.objective if timed else watched(problem.objective)

    def _first_fit(
        self, problem: pypesto.Problem, folder: RunFolder | None, began: float
    ) -> Floats | None:
        """Its best point, or None if the time ran out.

        A stored run waits for the whole first fit, so that it chooses as an unbroken run does.
        Any other cannot be resumed, and keeps half of its time for the search.
        """
        logger.info("A first fit of %d starts lets the data choose a smoothing.", FIRST_FIT_STARTS)
        part = folder and folder.part(_FIRST_FIT)
        execution = self.execution.left(began, 1.0 if part else 0.5)
        first = checked(self._search(problem, FIRST_FIT_STARTS, execution, part))
        if not len(first.optimize_result) or (part and count_pending(part, FIRST_FIT_STARTS)):
            return None
        return first.optimize_result.list[0].x

    def _search(
        self, problem: pypesto.Problem, count: int, execution: Execution, folder: RunFolder | None
    ) -> pypesto.Result:
        searcher = Searcher(self.guarded(problem), Region.of(problem), self.search, self.seed)
        outcomes = run_stages(searcher, self.given, count, execution, folder)
        return gather(problem, outcomes, self.search.identity()["optimizer"])


def count_unfinished(folder: RunFolder) -> int:
    """The starts that a run lacks, and those whose polish or refinement is still to come."""
    return count_pending(folder, folder.asked_for())


def checked(result: pypesto.Result) -> pypesto.Result:
    """The result, unless all of its starts failed."""
    starts = result.optimize_result.list
    if starts and starts[0].x is None:
        raise AllStartsFailed(
            f"All {len(starts)} starts failed; the first one {starts[0].message}. {IF_STARTS_FAIL}",
            result,
        )
    return result
