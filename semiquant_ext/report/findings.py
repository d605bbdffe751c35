"""What a fit's numbers say, in the words of the report's first screen."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import pypesto
from scipy import stats

from semiquant_ext.arrays import Ints
from semiquant_ext.fitting import IF_STARTS_FAIL
from semiquant_ext.mappings.fitted import FittedMapping
from semiquant_ext.report.best import BestFit
from semiquant_ext.search.confidence import count_converged, region_depth
from semiquant_ext.search.given import SAME_OPTIMUM
from semiquant_ext.search.space import Region
from semiquant_ext.uncertainty.bend import SHARES, bend_of, heights_of
from semiquant_ext.uncertainty.probing import noise_of_row

_ENOUGH_CONVERGED = 3
_NEAR_BOUND = 1e-3  # a share of the bound's own size
_STRAIGHT = 0.03  # a share of the mapping's rise
# Heavy-tailed noise has residuals of more than one scale: those of Laplace noise have 1.4.
_TAIL_ALLOWANCE = 1.5
_FINISH = "Finish the run with the same command, or with semiquant resume."


class Answer(NamedTuple):
    question: str
    tone: Literal["good", "doubt", "bad", "plain"]
    headline: str
    detail: str
    advice: tuple[str, ...] = ()


@dataclass(frozen=True)
class Estimate:
    id: str
    value: float
    nominal: float
    lower: float
    upper: float
    place: Literal["outer", "inner", "fixed"]

    @property
    def bound(self) -> str | None:
        """The bound on which an estimated value lies."""
        width = self.upper - self.lower
        for name, bound in (("lower", self.lower), ("upper", self.upper)):
            size = min(abs(bound), width) if bound else 1e-3 * min(width, 1.0)
            on_it = np.isfinite(bound) and abs(self.value - bound) <= _NEAR_BOUND * size
            if on_it and self.place != "fixed":
                return name
        return None


@dataclass(frozen=True)
class Agreement:
    """How one observable's readings agree with the fit. NaN where they cannot tell."""

    explained: float
    """The share of the readings' variance."""
    rms: float
    """Of the residuals, in noise scales."""
    faults: tuple[str, ...]


def estimates(fit: BestFit) -> list[Estimate]:
    """The parameter table's rows, estimated ones first."""
    best, region = fit.explanation, Region.of(fit.problem)
    values, free = best.parameters | best.inner_parameters, set(region.free.tolist())
    found = [
        Estimate(
            p.id,
            values[p.id],
            p.nominal,
            region.lower[slot],
            region.upper[slot],
            "inner" if p.id in best.inner_parameters else "outer" if slot in free else "fixed",
        )
        for slot, p in enumerate(fit.evaluator.layout.study.stated)
    ]
    return sorted(found, key=lambda estimate: ("outer", "inner", "fixed").index(estimate.place))


def agreement(fit: BestFit, rows: Ints) -> Agreement:
    table = fit.measurements
    rows = rows[np.isfinite(fit.residuals[rows] + fit.readings[rows])]
    if not len(rows):
        return Agreement(np.nan, np.nan, ())
    readings, residuals = fit.readings[rows], fit.residuals[rows]
    unexplained = np.mean((readings - fit.explanation.mean[rows]) ** 2)
    explained = 1 - unexplained / readings.var() if np.ptp(readings) else np.nan
    rms = float(np.sqrt(np.mean(residuals**2)))
    size = rms
    if noise_of_row(fit.evaluator.layout, rows[0]).power != 2:
        # Heavy tails were chosen to excuse outliers, so a quantile judges their size.
        size = np.quantile(np.abs(residuals), 0.75) / stats.norm.ppf(0.875)
    # Where the noise is estimated the residuals always have its size, but misfit leaves runs.
    means = pd.Series(residuals).groupby([table.experiment[rows], table.time[rows]]).mean()
    neighbours = (means * means.groupby(level=0).shift()).dropna()
    checks = {
        "residuals exceed the noise": (
            size > _TAIL_ALLOWANCE * np.sqrt(stats.chi2.ppf(0.999, len(rows)) / len(rows))
        ),
        "residuals run in streaks": (
            neighbours.sum() > 3 * np.sqrt(len(neighbours)) * np.mean(means**2)
        ),
        "little is explained": len(rows) >= 5 and explained < 0.5,
    }
    return Agreement(explained, rms, tuple(fault for fault, found in checks.items() if found))


def shape(mapping: FittedMapping) -> str:
    """A description, and no test: noise bends an estimated mapping too."""
    heights = heights_of(mapping)
    if np.ptp(heights) <= 1e-9 * np.abs(heights).max():
        return "flat"
    heights = (heights - heights[0]) / np.ptp(heights)
    falls, heights = ("falls, ", -heights) if heights[-1] < 0 else ("", heights)
    if (bend := bend_of(heights)) < _STRAIGHT:
        return f"{falls}straight"
    from_chord = heights - SHARES * heights[-1]
    above, below = from_chord.max(), -from_chord.min()
    name = (
        "flattens" if above > 3 * below else "steepens" if below > 3 * above else "bends both ways"
    )
    return f"{falls}{name}, up to {bend:.0%} of its rise from a line"


def convergence(result: pypesto.Result, unfinished: int) -> Answer:
    question, starts = "Did it converge?", result.optimize_result.list
    failed = [start for start in starts if not np.isfinite(start.fval)]
    if not starts:
        return Answer(question, "bad", "No start has finished", "There is no fit yet.", (_FINISH,))
    if len(failed) == len(starts):
        detail = f"The first one {failed[0].message}"
        return Answer(
            question, "bad", f"All {len(starts)} starts failed", detail, (IF_STARTS_FAIL,)
        )
    converged, margin = count_converged(result), region_depth(result)
    repeats = sum(start.fval <= starts[0].fval + SAME_OPTIMUM for start in starts)
    detail = (
        f"{converged} of {len(starts)} starts ended in the best fit's 95% confidence region "
        f"(within {margin:.3g}), and {repeats} at its very objective."
        + (f" {len(failed)} failed." if failed else "")
        + (f" {unfinished} more have not finished." if unfinished else "")
    )
    remedies = [IF_STARTS_FAIL] if 2 * len(failed) > len(starts) else []
    enough = converged >= _ENOUGH_CONVERGED
    if unfinished:
        remedies.append(_FINISH)
    elif not enough or repeats == 1:
        remedies.append(
            f"Extend the run with --starts {max(20, 4 * len(starts))}. Finished starts are kept, "
            "and a better fit may turn up."
        )
    if enough:
        return Answer(question, "good", "Yes", detail, tuple(remedies))
    return Answer(question, "doubt", "Not yet shown", detail, tuple(remedies))


def quality(agreements: dict[str, Agreement]) -> Answer:
    question = "Does it fit?"
    if poor := [name for name, found in agreements.items() if found.faults]:
        advice = (
            f"Look at the fit and the residuals of {some(poor)}: the model may lack a process, "
            "or the stated noise may be too small."
        )
        headline = f"Doubts on {len(poor)} of {len(agreements)} observables"
        return Answer(question, "doubt", headline, f"See {some(poor)}.", (advice,))
    shares = [found.explained for found in agreements.values() if np.isfinite(found.explained)]
    if not shares:
        return Answer(
            question, "plain", "See the plots", "The readings have no variance to explain."
        )
    detail = (
        f"It explains at least {int(100 * max(min(shares), 0))}% of each observable's variance. "
        "The residuals have the size of the noise, and no streaks."
    )
    return Answer(question, "good", "No sign of misfit", detail)


def some(names: list[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
