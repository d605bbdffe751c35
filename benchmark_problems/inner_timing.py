"""Time the inner solve of each kind of reading on M4, against its simulation with sensitivities."""

import itertools
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import semiquant_ext as sq
from semiquant_ext.examples import locate
from semiquant_ext.tables.sources import load_files

MAPPINGS = {"spline": sq.Spline(), "affine": sq.Affine(), "hill": sq.Hill()}
NOISES = {
    "normal": sq.Normal(),
    "laplace": sq.Laplace(),
    "student": sq.StudentT(),
    "log10 normal": sq.Normal(transformation="log10"),
    "log10 student": sq.StudentT(transformation="log10"),
    "counts": sq.NegativeBinomial(),
    "counts by median": sq.NegativeBinomial("median"),
}


def milliseconds(call: Callable[[], object], repeats: int = 3) -> float:
    """The least CPU time of several calls."""
    times = []
    for _ in range(repeats + 1):
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return 1e3 * min(times)


def cases() -> Iterator[tuple[str, Any]]:
    files = load_files(locate("m4"))
    table = files.frame("measurements")
    ids, z = table["observableId"].unique(), table["measurement"].astype(float)

    def loaded(rows: pd.DataFrame, **options: Any) -> Any:
        by_id = {key: dict.fromkeys(ids, value) for key, value in options.items()}
        return sq.load(files.with_table("measurements", rows), **by_id)  # type: ignore[arg-type]

    for (name, mapping), (family, noise) in itertools.product(MAPPINGS.items(), NOISES.items()):
        readings, limit = (np.round(100 * z), 55) if noise.counts else (z, 0.55)
        rows = table.assign(measurement=readings)
        yield f"{name}, {family}", loaded(rows, mappings=mapping, noise=noise)
        if name == "spline" and noise.smooth:
            kinds = np.where(readings < limit, "left-censored", "semiquantitative")
            rows = rows.assign(measurementType=kinds, censoringBounds=limit)
            yield f"{name}, {family}, censored", loaded(rows, noise=noise)
    ranks = np.digitize(z, [0.7, 1.0, 1.3])
    yield "ordinal", loaded(table.assign(measurementType="ordinal", measurementCategory=ranks))


def main() -> None:
    objective = sq.load("m4").objective
    evaluator, x = objective.evaluator, objective.nominal
    simulate = partial(evaluator.simulator.simulate, evaluator.request, evaluator.table_values(x))
    print(f"{milliseconds(lambda: simulate('forward').jacobian()):6.1f} ms  simulation")
    outputs = simulate().values
    for name, problem in cases():
        solve = partial(problem.objective.evaluator.given, problem.objective.nominal, outputs)
        print(f"{milliseconds(solve):6.1f} ms  {name}", flush=True)


if __name__ == "__main__":
    main()
