import json
import math
import shutil
from types import SimpleNamespace

import numpy as np
import petab.v1 as petab
import pypesto
import pypesto.petab
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from benchmark_problems.bench import arm, cases
from benchmark_problems.bench.accuracy import mapping_error
from benchmark_problems.bench.rates import Ratio, Tally, geometric_mean, rate_ratio, tally
from benchmark_problems.bench.report import Table, write_report
from benchmark_problems.bench.tools import Case, Stock
from benchmark_problems.generate import generate
from benchmark_problems.truth import read_truth
from semiquant_ext.examples import locate


def record(batch, *values):
    return {"batch": batch, "values": list(values), "cpu_seconds": 10, "n_free": 2}


def test_nominal_start_sets_the_best_value_and_is_not_counted():
    # With two degrees of freedom the region reaches -ln(0.05) = 2.996 above the best.
    records = [record(None, 10.0), record(0, 12.99, 13.0, None), record(1, 11.0)]
    assert tally(records) == Tally(converged=2, starts=4, cpu_seconds=20, best=10.0)
    assert tally(records, best_elsewhere=9.0).converged == 1


def test_failed_starts_never_converge():
    assert tally([record(None, None), record(0, None)]).converged == 0


@settings(derandomize=True, deadline=None, max_examples=25)
@given(ours=st.integers(1, 500), theirs=st.integers(1, 50), seconds=st.floats(1, 1000))
def test_interval_is_the_exact_binomial_one(ours, theirs, seconds):
    ratio = rate_ratio(Tally(ours, 999, seconds, 0), Tally(theirs, 999, 100, 0))
    shares = np.array(stats.binomtest(ours, ours + theirs).proportion_ci())
    assert [ratio.low, ratio.high] == pytest.approx(shares / (1 - shares) * 100 / seconds, rel=1e-5)
    assert ratio.value == pytest.approx((ours / seconds) / (theirs / 100))
    assert not ratio.is_lower_bound


def test_no_converged_start_of_theirs_gives_a_lower_bound():
    ratio = rate_ratio(Tally(6, 20, 60, 0), Tally(0, 9, 900, 0))
    assert (ratio.value, ratio.is_lower_bound, ratio.high) == (90, True, math.inf)
    mean = geometric_mean([ratio, Ratio(10, False, 5, 20)])
    assert (mean.value, mean.is_lower_bound) == (pytest.approx(30), True)


class ScriptedTool:
    """Every third batch converges, and each takes 25 seconds of its own clock."""

    name = "scripted"

    def __init__(self):
        self.settings = {}
        self.seconds = 0
        self.batches = []

    def load(self, case):
        self.seconds += 1000
        return pypesto.Problem(pypesto.Objective(), [-3], [3], x_names=["km_on"])

    def search(self, problem, batch):
        self.batches.append(batch)
        return self._result(0.0 if batch % 3 == 2 else 50.0)

    def descend(self, problem, start):
        assert start == pytest.approx([np.log10(0.4)])
        return self._result(0.0)

    def _result(self, value):
        self.seconds += 25
        starts = [SimpleNamespace(fval=value, n_grad=1)]
        return SimpleNamespace(optimize_result=SimpleNamespace(list=starts))


@pytest.fixture
def tool(monkeypatch):
    tool = ScriptedTool()
    monkeypatch.setattr(arm, "cpu_seconds", lambda: tool.seconds)
    return tool


def test_arm_finishes_its_last_batch_and_resumes(tool, tmp_path):
    case = cases.bundled("t1")
    first = arm.Arm(tmp_path, tool, case)
    first.run(minutes=1, enough=10)
    assert tally(first.records.read()) == Tally(converged=1, starts=3, cpu_seconds=75, best=0)
    arm.Arm(tmp_path, tool, case).run(minutes=10, enough=2)
    assert tool.batches == [0, 1, 2, 3, 4, 5]
    # Enough have converged, but a tenth of this budget is 360 seconds, and a batch takes 25.
    arm.Arm(tmp_path, tool, case).run(minutes=60, enough=2)
    assert tool.batches == list(range(15))


def test_records_belong_to_their_files_options_and_settings(tool, tmp_path):
    def path(seed=0, options=None):
        case = Case("t1", generate("t1", tmp_path / "t1", seed), options)
        return arm.Arm(tmp_path, tool, case).records.path

    paths = [path(), path(seed=1), path(options={"spline_ratio": 0.3})]
    assert path() == paths[0]
    tool.settings = {"source": "changed"}
    assert len({*paths, path()}) == 4


@pytest.mark.parametrize("rows", [12, 16, 23, 58, 13566])
def test_one_size_of_observable_gets_seven_knots(rows):
    assert math.ceil(cases.nearest_spline_ratio([rows] * 3) * rows) == 7


def test_with_splines_gives_a_valid_problem(tmp_path):
    source = Case("m4", generate("m4", tmp_path / "m4"))
    for file in ("measurements.tsv", "parameters.tsv"):
        path = source.yaml.with_name(file)
        path.write_text(
            path.read_text().replace("sigma_", "sd_").replace("measurementType", "note")
        )
    problem = petab.Problem.from_yaml(cases.with_splines(source, tmp_path).yaml)
    assert not petab.lint_problem(problem)
    left_alone = problem.measurement_df.query("measurementType != 'semiquantitative'")
    assert set(left_alone.noiseParameters) == {"sd_CD274_mRNA"}


def test_mapping_error_ignores_the_scale_of_the_output():
    truth = read_truth(cases.bundled("m3").yaml.parent)
    mapping, outputs = truth.mappings["fluorescence"], truth.outputs["fluorescence"]
    ends = 7 * min(outputs), 7 * max(outputs)
    error = mapping_error(truth, "fluorescence", lambda y: mapping(y / 7) + 0.1, *ends)
    assert error == pytest.approx(0.1)


def test_report_writes_null_for_an_open_interval(tmp_path):
    table = Table("Rates", "5 times", ("Problem", "Ratio"))
    table.add("m1", "at least 9", figures={"ratio": {"high": math.inf}})
    assert "| m1 | at least 9 |" in write_report(tmp_path, {"default": table})
    figures = json.loads((tmp_path / "results.json").read_text())
    assert figures["default"] == {"m1": {"ratio": {"high": None}}}


def test_pypesto_finds_the_build_tools_of_an_environment_that_is_not_active(tmp_path, monkeypatch):
    class Importer:
        def __init__(self, *_, **__):
            self.create_problem = lambda verbose: shutil.which("swig")

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(pypesto.petab, "PetabImporter", Importer)
    assert Stock(tmp_path).load(Case("t1", locate("t1")))
