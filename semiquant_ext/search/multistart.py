"""The stages of a fit: all starts, a polish of the leading ones, and a refinement of the best.

A start leads if it is among the best two of the starts up to it. So the best two of any run are
polished, about 2 ln(n) starts in all, and no start's result depends on how many follow it.
"""

import heapq
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from semiquant_ext.arrays import Floats
from semiquant_ext.runs.folder import RunFolder
from semiquant_ext.runs.records import Record
from semiquant_ext.runs.tasks import Execution, Outcome, TaskStore, run_tasks
from semiquant_ext.search.settings import DEFAULT, Choice
from semiquant_ext.search.start import Searcher
from semiquant_ext.search.walk import TIME_LIMIT

Outcomes = dict[int, Outcome]

STARTS, POLISHED, REFINED = "starts", "polished", "refined"
_LEADERS = 2
# The shares of a time limit that are kept for the later stages.
_POLISH_SHARE, _REFINE_SHARE = 0.15, 0.25
# A refinement ends by itself after this share of its time, so that its interim record arrives.
_PUNCTUAL = 0.8


def run_stages(
    searcher: Searcher, given: Floats, count: int, execution: Execution, folder: RunFolder | None
) -> Outcomes:
    """Runs what the folder lacks of the first ``count`` starts, and of the stages after them."""
    searcher.prepare()
    settings, began = searcher.settings, time.monotonic()
    experiments = searcher.objective.evaluator.layout.study.experiments
    refine_share = _REFINE_SHARE * (settings.refine is not None)
    polish_share = _POLISH_SHARE * settings.polishes_leaders_only
    kept = {STARTS: polish_share + refine_share, POLISHED: refine_share, REFINED: 0.0}

    def sharing(n_tasks: int) -> Searcher:
        """Cores that no task would use serve as threads."""
        if execution.scheduler is not None or len(experiments) == 1:
            return searcher
        threads = min(execution.n_workers // n_tasks, len(experiments))
        return replace(searcher, threads=threads) if threads > 1 else searcher

    def limited(stage: str) -> Execution:
        return execution.left(began, 1 - kept[stage])

    def run(stage: str, job: Callable[[int], Record], keys: Iterable[int]) -> Outcomes:
        store = folder.store(stage) if folder else None
        return run_tasks(job, list(keys), limited(stage), store, stage)

    def go_on(stage: str, points: dict[int, Floats]) -> Outcomes:
        choice: Choice | None = DEFAULT if stage == POLISHED else settings.refine
        if choice is None or not points:
            return {}
        worker, interim = sharing(len(points)), {}
        if stage == REFINED:
            interim = _reopen(folder.store(stage)) if folder else {}
            if left := limited(stage).max_time:
                worker = replace(worker, seconds=_PUNCTUAL * left)
        return interim | run(stage, partial(worker.go_on, choice, points), points)

    numbers = start_numbers(count, folder)
    return _through_stages(run(STARTS, partial(sharing(count).start, given), numbers), go_on)


def start_numbers(count: int, folder: RunFolder | None) -> list[int]:
    """Asking for fewer starts than the folder holds must not drop the others from its results."""
    return sorted({*range(count), *(folder.store(STARTS).load() if folder else ())})


def load_stages(folder: RunFolder) -> Outcomes:
    return _through_stages(folder.store(STARTS).load(), lambda stage, _: folder.store(stage).load())


def count_pending(folder: RunFolder, count: int) -> int:
    """Those of ``count`` starts that are missing, and those that wait for a later stage."""
    starts = folder.store(STARTS).load()
    pending = set(range(count)) - starts.keys()

    def go_on(stage: str, points: dict[int, Floats]) -> Outcomes:
        stored = folder.store(stage).load()
        if stage == POLISHED or folder.identity.get("refine"):
            pending.update(n for n in points if n not in stored or _is_interim(stored[n]))
        return stored

    _through_stages(starts, go_on)
    return len(pending)


def _is_interim(outcome: Outcome) -> bool:
    return outcome.record is not None and outcome.record["status"] == TIME_LIMIT


def _reopen(store: TaskStore) -> Outcomes:
    """The interim outcomes. They are marked to run again, from their beginning."""
    interim = {number: outcome for number, outcome in store.load().items() if _is_interim(outcome)}
    for number, outcome in interim.items():
        store.save(number, replace(outcome, lost=True))
    return interim


def _through_stages(
    outcomes: Outcomes, go_on: Callable[[str, dict[int, Floats]], Outcomes]
) -> Outcomes:
    unpolished: set[int] = set()
    for stage, choose in (POLISHED, leaders), (REFINED, _best):
        fitted = {n: o.record for n, o in sorted(outcomes.items()) if o.record and "x" in o.record}
        # A start whose polish the clock has cut short will yet move, so its refinement must wait.
        points = {n: fitted[n]["x"] for n in choose(fitted) if n not in unpolished}
        later = go_on(stage, points)
        outcomes = outcomes | {n: _joined(outcomes[n], later[n]) for n in points.keys() & later}
        unpolished = points.keys() - later.keys()
    return outcomes


def leaders(records: dict[int, Record]) -> list[int]:
    found, negated_best = [], [-math.inf] * _LEADERS
    for number, record in records.items():
        if record.get("rough") and -record["fval"] > negated_best[0]:
            heapq.heapreplace(negated_best, -record["fval"])
            found.append(number)
    # The best come first, in case the time runs out.
    return sorted(found, key=lambda number: records[number]["fval"])


def _best(records: dict[int, Record]) -> list[int]:
    return heapq.nsmallest(1, records, key=lambda number: records[number]["fval"])


def _joined(earlier: Outcome, later: Outcome) -> Outcome:
    """A later stage that fails, or gains nothing, leaves the start as it was."""
    old, new = earlier.record or {}, later.record or {}
    record = old | new if new.get("fval", math.inf) <= old["fval"] + 1e-9 else dict(old)
    for key in "n_fval", "n_grad":
        record[key] = old[key] + new.get(key, 0)
    return Outcome(record, None, earlier.cpu_seconds + later.cpu_seconds)
