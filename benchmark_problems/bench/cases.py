"""The problems that the benchmark runs, with the options that both tools get."""

from pathlib import Path

import numpy as np
import pandas as pd
import petab.v1 as petab

from benchmark_problems import problems
from benchmark_problems.bench.tools import Case
from benchmark_problems.collection import NOMINAL_NLL, collection_yaml
from benchmark_problems.generate import INNER_SIGMA, generate
from semiquant_ext.errors import InputError

SYNTHETIC = ("m1", "m2", "m3", "m4")
REAL = ("boehm", "fiedler", "brannmark")
OSCILLATORS = ("m3", "elowitz", "borghans")
LARGE = ("beer", "bachmann")

KNOTS = 7
FEWEST_KNOTS = 3


def bundled(name: str) -> Case:
    return Case(name, Path(problems.__file__).parent / name / "problem.yaml")


def published(name: str, collection: Path | None) -> Case:
    if collection is None:
        raise InputError(f"{name} is in the PEtab benchmark collection. Give --collection.")
    (folder,) = (folder for folder in NOMINAL_NLL if folder.lower().startswith(name))
    return Case(name, collection_yaml(collection, folder))


def like_for_like(name: str, out: Path) -> Case:
    """pyPESTO at its best: a known sigma, which avoids its gradient fault, and a stiff spline."""
    label = f"{name}_known_sigma"
    yaml = generate(name, out / "problems" / label, known_sigma=True)
    rows = pd.read_csv(yaml.with_name("measurements.tsv"), sep="\t").observableId.value_counts()
    options = {
        "spline_ratio": nearest_spline_ratio(rows.tolist()),
        "regularize_spline": True,
        # Of 1, 20 and 400, this gave pyPESTO the most converged starts on M1.
        "regularization_factor": 20.0,
    }
    return Case(label, yaml, options)


def with_splines(case: Case, out: Path) -> Case:
    """A published problem with its observables as splines, each with an inner Gaussian sigma.

    Observables with too few rows for a spline stay as they are. Priors go, because pyPESTO refuses
    them beside splines.
    """
    tables = petab.Problem.from_yaml(case.yaml)
    measurements, observables = tables.measurement_df, tables.observable_df
    rows = measurements.observableId.value_counts()
    ratio = nearest_spline_ratio(rows.tolist())
    ids = rows.index[np.ceil(ratio * rows) >= FEWEST_KNOTS].sort_values()

    marked = measurements.observableId.isin(ids)
    measurements.loc[marked, "measurementType"] = "semiquantitative"
    measurements.loc[marked, "noiseParameters"] = "sigma_" + measurements.observableId[marked]
    observables.loc[ids, "noiseFormula"] = "noiseParameter1_" + ids
    observables.loc[ids, "observableTransformation"] = "lin"

    in_use = petab.get_valid_parameters_for_parameter_table(
        tables.model, tables.condition_df, observables, measurements
    )
    kept = tables.parameter_df[tables.parameter_df.index.isin(in_use)]
    sigmas = pd.DataFrame(
        INNER_SIGMA | {"nominalValue": 1.0}, index=pd.Index("sigma_" + ids, name="parameterId")
    )
    tables.parameter_df = pd.concat([kept, sigmas])[sigmas.columns]
    tables.visualization_df = None

    label = f"{case.name}_splines"
    folder = out / "problems" / label
    folder.mkdir(parents=True, exist_ok=True)
    return Case(label, Path(tables.to_files_generic(folder)), {"spline_ratio": ratio})


def nearest_spline_ratio(rows: list[int]) -> float:
    """pyPESTO gives every observable ``ceil(ratio * rows)`` knots: get them nearest to KNOTS."""
    candidates = [(KNOTS - 0.5) / count for count in sorted(rows)]
    return min(candidates, key=lambda r: np.sum((np.ceil(r * np.array(rows)) - KNOTS) ** 2))
