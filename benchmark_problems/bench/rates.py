"""Converged starts per CPU hour, and the ratio of two such rates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from scipy import stats

from benchmark_problems.bench.records import Record

LEVEL = 0.95


@dataclass(frozen=True)
class Tally:
    converged: int
    starts: int
    cpu_seconds: float
    best: float
    """The lowest objective value known."""

    @property
    def per_hour(self) -> float:
        return 3600 * self.converged / self.cpu_seconds


def tally(records: Sequence[Record], best_elsewhere: float = math.inf) -> Tally:
    """Count the starts inside the confidence region of the best value known.

    The region is that of Dorešić et al. (2024), section 2.3. The start from the nominal
    parameters may supply the best value, and counts for nothing else.
    """
    known = [value for record in records for value in record["values"] if value is not None]
    best = min([best_elsewhere, *known])
    searches = [record for record in records if record["batch"] is not None]
    values = [value for record in searches for value in record["values"]]
    limit = best + stats.chi2.ppf(LEVEL, records[0]["n_free"]) / 2 if records else best
    return Tally(
        converged=sum(bool(value <= limit) for value in values if value is not None),
        starts=len(values),
        cpu_seconds=sum(record["cpu_seconds"] for record in searches),
        best=best,
    )


@dataclass(frozen=True)
class Ratio:
    value: float
    is_lower_bound: bool
    low: float
    high: float


def rate_ratio(ours: Tally, theirs: Tally) -> Ratio:
    """Our rate over theirs. Where they converged no start, one is counted, to give a lower bound.

    The interval is exact for Poisson counts: given their sum, our count is binomial with odds
    ``ratio * our time / their time``, and Clopper and Pearson's interval bounds those odds.
    """
    times = theirs.cpu_seconds / ours.cpu_seconds
    tail = (1 - LEVEL) / 2
    low, high = 0.0, math.inf
    # The odds of a beta variable have the beta prime distribution.
    if ours.converged:
        low = times * stats.betaprime.ppf(tail, ours.converged, theirs.converged + 1)
    if theirs.converged:
        high = times * stats.betaprime.isf(tail, ours.converged + 1, theirs.converged)
    value = times * ours.converged / max(theirs.converged, 1)
    return Ratio(value, theirs.converged == 0, float(low), float(high))


def geometric_mean(ratios: Sequence[Ratio]) -> Ratio:
    """Its interval joins the ends of the single intervals, and is wider than it need be."""

    def mean(numbers: list[float]) -> float:
        return math.prod(numbers) ** (1 / len(numbers))

    return Ratio(
        value=mean([ratio.value for ratio in ratios]),
        is_lower_bound=any(ratio.is_lower_bound for ratio in ratios),
        low=mean([ratio.low for ratio in ratios]),
        high=mean([ratio.high for ratio in ratios]),
    )
