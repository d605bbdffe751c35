"""How often intervals, bands and verdicts are right on synthetic data. A rerun resumes."""

import argparse
import logging
from pathlib import Path

import pandas as pd

from benchmark_problems.calibration.studies import STUDIES
from semiquant_ext.runs.folder import RunFolder
from semiquant_ext.runs.tasks import Execution, run_tasks


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmark_problems.calibration", description=__doc__)
    parser.add_argument("--studies", nargs="+", choices=STUDIES, default=list(STUDIES))
    parser.add_argument("--size", type=int, help="data sets (default: each study's own number)")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--out", type=Path, default=Path("bench_run/calibration"))
    options = parser.parse_args()
    logging.getLogger("semiquant_ext").setLevel(logging.ERROR)
    with RunFolder.claim(options.out, {"study": "calibration"}) as folder:
        for name in options.studies:
            study, first = STUDIES[name], options.first_seed
            seeds = range(first, first + (options.size or study.size))
            outcomes = run_tasks(
                study.run, seeds, Execution(options.workers), folder.store(name), name
            )
            for seed, outcome in outcomes.items():
                if outcome.error:
                    print(f"{name}: seed {seed} failed: {outcome.error}")
            records = pd.DataFrame([o.record for o in outcomes.values() if o.record])
            folder.write_table(f"{name}.tsv", records)
            print(f"\n{name}\n{study.summary(records).to_string(float_format='{:.3g}'.format)}")


if __name__ == "__main__":
    main()
