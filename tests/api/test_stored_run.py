"""A run folder from an earlier commit. To write it anew: python -m tests.api.test_stored_run"""

import shutil
import tempfile
from pathlib import Path

import pytest

import semiquant_ext as sq
from tests import chain
from tests.fits import fit, starts, summary

STORED = Path(__file__).with_name("stored")


def test_a_stored_run_opens_and_goes_on(tmp_path):
    run, told = shutil.copytree(STORED, tmp_path / "run"), summary(STORED)
    result = sq.load_run(run)
    kept = starts(result)
    assert [kept[number][0] for number in (0, 1)] == [s["objective"] for s in told["starts"]]
    best = result.problem.objective.explain(result.optimize_result[0].x)
    assert best.nll == pytest.approx(told["nll"])
    assert best.inner_parameters == pytest.approx(told["inner_parameters"], rel=1e-5)

    extended = starts(sq.resume(run, 3, workers=1, progress=False))
    assert [extended[number] for number in (0, 1)] == [kept[0], kept[1]]
    assert len(extended) == 3
    assert told.keys() <= summary(run).keys()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        fit(chain.spline_problem(Path(scratch, "problem")), 2, out=Path(scratch, "run"))
        shutil.rmtree(STORED, ignore_errors=True)
        derived = shutil.ignore_patterns(".*", "*.h5", "*.html", "fitted_*", "mappings.tsv")
        shutil.copytree(Path(scratch, "run"), STORED, ignore=derived)
