"""Figures 6 and 7 and Table 1 of Philipps et al.: the four scenarios of STAT5."""

from collections.abc import Iterator

import semiquant_ext as sq
from benchmark_problems.bench.records import Record
from benchmark_problems.studies.measuring.training import courses, train
from benchmark_problems.studies.sources import Source

_END = 240


def measure(source: Source, batches: list[Record]) -> Iterator[Record]:
    return train(source, batches, _read)


def _read(batch: Record, fit: sq.HybridFit) -> Record:
    found = {"courses": courses(fit, _END), "criteria": fit.criteria.to_dict("records")}
    if batch["arm"] != "scenario_1":
        return found
    formulas = sq.formulas(fit.result).table
    return found | {
        "terms": fit.terms[fit.terms["start"] == fit.starts["start"].iloc[0]].to_dict("list"),
        "formula": formulas.loc[formulas["chosen"], "formula"].item(),
    }
