"""Turns a size's settings into the jobs that the Snakefile runs."""

import hashlib
import itertools
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import yaml

import semiquant_ext as sq
from benchmark_problems.bench.records import Record, digest
from benchmark_problems.definitions import NAMES, read_definition
from benchmark_problems.studies.measuring.methods import BATCH, loaded
from benchmark_problems.studies.settings import PUBLISHED, Inference, Size


@dataclass
class Plan:
    own: dict[str, Path]
    collection: Path | None
    jobs: dict[str, dict[str, Record]] = field(default_factory=dict)
    """By study and name."""
    generated: dict[str, Record] = field(default_factory=dict)

    def add(self, study: str, name: str, problem: str, data_sets: int = 1, **options: Any) -> None:
        job = {"study": study, "needs": [], "problem": {"name": problem}, "options": options}
        if problem in NAMES:
            wanted = self.generated.setdefault(problem, {"name": problem, "data_sets": 0})
            wanted["data_sets"] = max(wanted["data_sets"], data_sets)
            job["needs"] = [f"problems/{problem}"]
        elif (path := self._outside(study, problem, options.get("methods", ()))) is not None:
            job["problem"] = {"name": problem, "given": str(path), "digest": _files_digest(path)}
        else:
            return
        self.jobs.setdefault(study, {})[name] = job

    def _outside(self, study: str, problem: str, methods: Any) -> Path | None:
        if problem not in PUBLISHED:
            return _checked(problem, self.own[problem], methods)
        if self.collection is None or not self.collection.is_dir():
            print(
                f"Skipping {problem} in the study '{study}': the PEtab benchmark collection is "
                "absent. Give its folder Benchmark-Models as COLLECTION=... or --collection.",
                file=sys.stderr,
            )
            return None
        from benchmark_problems.bench.cases import published  # it loads pyPESTO, which is slow

        return published(problem, self.collection.resolve()).yaml


def make_plan(size: Size, own: dict[str, Path], collection: Path | None) -> Plan:
    plan = Plan(own, collection)
    if size.fret:
        seeds = list(range(size.fret.data_sets))
        plan.add("fret", "t1", "t1", len(seeds), seeds=seeds, starts=size.fret.starts)
    if size.bands:
        plan.add("bands", "m1", "m1", **size.bands.model_dump())
    for name, counts in size.efficiency.items():
        for batch in range(math.ceil(max(counts.values()) / BATCH)):
            left = {
                m: min(BATCH, n - batch * BATCH) for m, n in counts.items() if n > batch * BATCH
            }
            plan.add("efficiency", f"{name}_{batch}", name, batch=batch, methods=left)
    for name, entry in size.inference.items():
        cases = list(subsets(name, entry))
        for part in range(min(entry.jobs, len(cases))):
            share = {"cases": cases[part :: entry.jobs], "starts": entry.starts}
            plan.add("inference", f"{name}_{part}", name, entry.data_sets, **share)
    for name, readings in size.readings.items():
        plan.add("readings", name, name, **readings.model_dump())
    return plan


def subsets(name: str, entry: Inference) -> Iterator[tuple[int, tuple[str, ...]]]:
    """Each data set's seed, with each set of observables whose mappings are to be unknown.

    The sets of one size are shuffled once, and successive data sets take successive ones.
    """
    ids = list(read_definition(name).observables)
    for count in sorted({0, *(entry.unknown or range(len(ids) + 1))}):
        every = list(itertools.combinations(ids, count))
        order = itertools.cycle(np.random.default_rng(count).permutation(len(every)))
        for seed in range(entry.data_sets):
            for index in itertools.islice(order, min(entry.subsets or len(every), len(every))):
                yield seed, every[index]


def _checked(name: str, path: Path, methods: Any) -> Path:
    """Load a user's problem as each method will, so that its faults show before any job starts."""
    for method in ("hierarchical", *methods):
        try:
            loaded(path, method)
        except sq.InputError as error:
            under = "" if method == "hierarchical" else f" under the method {method}"
            raise sq.InputError(f"problems.{name}{under}: {error}") from None
    if "pypesto" in methods and "problems" not in yaml.safe_load(path.read_bytes()):
        raise sq.InputError(f"problems.{name}: the method pypesto needs PEtab v1. Leave it out.")
    return path


def _files_digest(path: Path) -> str:
    """Of a YAML file and the files that it names, so that an edit to any of them starts anew."""
    words = (t.value for t in yaml.scan(path.read_bytes()) if isinstance(t, yaml.ScalarToken))
    named = [path.parent / word for word in words if len(word) < 255]
    files = [path, *filter(Path.is_file, named)]
    return digest([hashlib.sha256(file.read_bytes()).hexdigest() for file in files])
