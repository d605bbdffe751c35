"""Profile likelihoods, their intervals, and a verdict on each parameter (Raue et al., 2009)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from semiquant_ext.arrays import Floats, Ints
from semiquant_ext.errors import InputError, suggest
from semiquant_ext.objective.evaluator import EvaluationError
from semiquant_ext.objective.explanation import monotone_courses
from semiquant_ext.runs.records import Record
from semiquant_ext.runs.tasks import Outcome
from semiquant_ext.uncertainty.fisher import Fisher, plain_threshold
from semiquant_ext.uncertainty.fit import Fit
from semiquant_ext.uncertainty.improving import improved
from semiquant_ext.uncertainty.loosening import loosened
from semiquant_ext.uncertainty.subject import Analysis, Subject
from semiquant_ext.uncertainty.tracing import BOUND, FAILING, POINT_CAP, REAL_GAIN, THRESHOLD, Trace

IDENTIFIABLE = "identifiable"
PRACTICALLY, STRUCTURALLY = "practically non-identifiable", "structurally non-identifiable"
THRESHOLDS = ("corrected", "chi2")

_MOST_RESTARTS = 4
# A rise below this is the error of the integration and of the descents.
_FLAT = 0.02
_COLUMNS = (
    *("parameterId", "estimate", "lower", "upper", "verdict"),
    *("lowerEnd", "upperEnd", "threshold", "flag"),
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Profiles(Analysis):
    """What ``profile`` found. ``table`` has a row for each parameter, and ``curves`` each point."""

    NAME: ClassVar = "profiles"
    FILES: ClassVar = {"table": "profiles.tsv", "curves": "profile_curves.tsv"}

    curves: pd.DataFrame = field(repr=False)
    level: float


@dataclass(frozen=True, eq=False)
class Profiler:
    """Task ``2 * slot`` is a parameter's lower side, and the next one its upper side."""

    fit: Fit
    rivals: list[Floats]
    """Other good fits, from which a profile may go on where the best one's valley ends."""
    level: float
    threshold: str
    max_points: int
    stops_if_better: bool

    def prepare(self) -> None:
        """Do once what every worker would do."""
        _ = self._fisher, self._loose, self.fit.precise.point

    def __call__(self, key: int) -> Record:
        slot, sign = key // 2, 1 if key % 2 else -1
        threshold = self._threshold(self._fisher, slot)

        def traced(fit: Fit) -> Record:
            trace = Trace(fit, slot, sign, threshold, self._fisher)
            return trace.run(self.max_points, self.stops_if_better, self.rivals)

        record = traced(self.fit)
        if self.fit.precise is not self.fit and not self._holds(record, slot):
            record = traced(self.fit.precise)
        record["threshold"] = threshold
        return record | {"opens": record["reason"] == THRESHOLD and self._opens(slot, sign)}

    def _holds(self, record: Record, slot: int) -> bool:
        """Whether a side ends as it would at the user's tolerances."""
        if record["reason"] != THRESHOLD:
            return record["reason"] != FAILING
        precise = self.fit.precise
        space = precise.holding(slot)
        space = replace(space, region=replace(space.region, values=record["values"][-1]))
        try:
            rise = space.at(space.position(space.region.values)).value - precise.point.value
        except EvaluationError:
            return False
        return bool(abs(rise - record["rises"][-1]) < 2 * _FLAT)

    @cached_property
    def _fisher(self) -> Fisher:
        return Fisher(self.fit, self.fit.reported)

    def _threshold(self, fisher: Fisher, slot: int) -> float:
        if self.threshold == "chi2":
            return plain_threshold(self.level)
        return fisher.threshold(self.level, slot)

    @cached_property
    def _loose(self) -> tuple[Fit, Fisher] | bool | None:
        """Or else the answer for all parameters: no readings are left, or nothing can loosen.

        None if the looser problem cannot be fitted.
        """
        if not self.fit.is_coefficient.any():
            return False
        if (fit := loosened(self.fit)) is None:
            return True
        try:
            fit = fit.refitted()
        except EvaluationError:
            return None
        return fit, Fisher(fit, fit.reported)

    def _opens(self, slot: int, sign: int) -> bool | None:
        """None if the walk with looser splines cannot be finished."""
        layout = self.fit.layout
        if not layout.simulated[slot]:
            return False
        if not isinstance(self._loose, tuple):
            return self._loose and layout.parameters[slot].prior is None
        fit, fisher = self._loose
        threshold = self._threshold(fisher, slot)
        trace = Trace(fit, slot, sign, threshold, fisher, rough=True)
        reason = trace.run(self.max_points, stops_if_better=False)["reason"]
        return {BOUND: True, THRESHOLD: False}.get(reason)


def find_profiles(
    subject: Subject, names: Sequence[str] | None, settings: dict[str, Any]
) -> Profiles:
    """If a better optimum turns up, it becomes the subject's best fit, and all starts again."""
    slots, first = _slots(subject.fit, names), subject.result.optimize_result.list[0].fval
    restarts = _MOST_RESTARTS
    while True:
        fit = subject.fit
        options: dict[str, Any] = {"rivals": subject.rivals, "stops_if_better": restarts > 0}
        options |= settings
        profiler = Profiler(fit, **options)
        profiler.prepare()
        keys = sorted({*2 * slots, *2 * slots + 1, *subject.finished("profiles", options)})
        outcomes = subject.tasks("profiles", options, profiler, keys)
        records = [outcome.record for outcome in outcomes.values() if outcome.record]
        lowest = min(records, key=lambda record: record["rises"].min(), default=None)
        if lowest is None or lowest["rises"].min() > -REAL_GAIN:
            break
        if is_real := improved(subject, lowest["values"][lowest["rises"].argmin()]):
            subject = replace(subject)
        if not restarts:
            break
        # If the gain was an error of the loose integration, the walks must go past it.
        restarts = restarts - 1 if is_real else 0
    notes = [
        f"{curve.label} is one monotone time course under a spline, and says little about rates."
        for curve in monotone_courses(fit.point)
    ]
    if gain := first - subject.result.optimize_result.list[0].fval:
        notes.append(
            f"The profiles found a fit that is better by {gain:.3g}, and it is now the best fit. "
            "More starts may find a better one still."
        )
    if fit is not subject.fit:
        notes.append("The profiles kept finding better fits, and belong to an earlier one.")
    done = [key // 2 for key in outcomes if key % 2 and key - 1 in outcomes]
    if missing := len(np.setdiff1d(slots, done)):
        notes.append(f"The time ran out with {missing} profile(s) to go.")
    sides = {slot: [_side(fit, slot, outcomes[2 * slot + i]) for i in (0, 1)] for slot in done}
    return Profiles(
        table=pd.DataFrame([_row(fit, *entry) for entry in sides.items()], columns=_COLUMNS),
        curves=_curves(fit, sides),
        level=settings["level"],
        notes=notes,
        best=fit.values,
    )


def _slots(fit: Fit, names: Sequence[str] | None) -> Ints:
    if names is None:
        return fit.reported
    free = dict(zip(fit.ids(fit.region.free), fit.region.free.tolist(), strict=True))
    names = [names] if isinstance(names, str) else list(names)
    if not names:
        raise InputError("parameters is empty. Name some, or leave it out to profile all.")
    if unknown := [str(name) for name in names if name not in free]:
        hints = (f"{n!r} is not an estimated parameter. {suggest(n, free)}" for n in unknown)
        raise InputError(*hints)
    return np.unique([free[name] for name in names])


def _side(fit: Fit, slot: int, outcome: Outcome) -> Record:
    """A task that crashed or hung has found nothing."""
    nothing = {"rises": np.zeros(1), "values": fit.values[None], "threshold": math.nan}
    return outcome.record or nothing | {
        "reason": FAILING,
        "end": math.nan,
        "opens": False,
        "rivalled": False,
    }


def _row(fit: Fit, slot: int, sides: list[Record]) -> tuple[Any, ...]:
    reasons = [side["reason"] for side in sides]
    opened = [name for name, side in zip(("below", "above"), sides, strict=True) if side["opens"]]
    flag = f"opens {' and '.join(opened)} when the splines are loosened" if opened else ""
    if not flag and any(side["opens"] is None for side in sides):
        flag = "not checked with looser splines"
    verdict = IDENTIFIABLE if reasons == [THRESHOLD] * 2 and not opened else PRACTICALLY
    if _is_flat(fit, slot, sides):
        verdict = STRUCTURALLY
        flag = "ends where another parameter meets its bound" if THRESHOLD in reasons else ""
    flags = [flag, "needs more points" * (POINT_CAP in reasons)]
    flags.append("spans another optimum" * any(side["rivalled"] for side in sides))
    flag = "; ".join(filter(None, flags))
    ends, threshold = [s["end"] for s in sides], np.fmax(*(s["threshold"] for s in sides))
    return fit.ids(np.array([slot]))[0], fit.values[slot], *ends, verdict, *reasons, threshold, flag


def _is_flat(fit: Fit, slot: int, sides: list[Record]) -> bool:
    """Whether the profile rises only where a parameter that made up for it has met its bound."""
    rises, values = (np.concatenate([side[key] for side in sides]) for key in ("rises", "values"))
    flat = np.abs(rises) < _FLAT
    places = fit.places(values)
    if len(np.unique(places[flat, slot])) < 3 or np.ptp(places[flat, slot]) < _span(fit, slot):
        return False
    others = np.setdiff1d(fit.region.free, [slot])
    with np.errstate(all="ignore"):
        centred = places[flat] - places[flat].mean(axis=0)
        units = centred / np.linalg.norm(centred, axis=0)
        partners = others[np.abs(units[:, slot] @ units[:, others]) > 0.9]
    ends = fit.places(np.array([fit.region.lower, fit.region.upper]))[:, partners]
    travel = np.ptp(places[flat][:, partners], axis=0)
    stuck = np.abs(places[~flat][:, None, partners] - ends) < 0.01 * travel
    return bool(stuck.any(axis=(1, 2)).all())


def _span(fit: Fit, slot: int) -> float:
    """The least stretch over which a level profile counts as flat."""
    lower, upper = fit.places(np.array([fit.region.lower, fit.region.upper]))[:, slot]
    return min(0.1 if fit.logarithmic[slot] else 0.25 * abs(fit.values[slot]), (upper - lower) / 2)


def _curves(fit: Fit, sides: dict[int, list[Record]]) -> pd.DataFrame:
    """``rise`` is the objective above the best fit's."""
    rows = []
    for slot, (below, above) in sides.items():
        name = fit.layout.parameters[slot].id
        values = np.r_[below["values"][:0:-1, slot], above["values"][:, slot]]
        rises = np.r_[below["rises"][:0:-1], above["rises"]]
        rows += [(name, *point) for point in zip(values, rises, strict=True)]
    return pd.DataFrame(rows, columns=["parameterId", "value", "rise"])
