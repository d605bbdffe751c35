from types import SimpleNamespace

import numpy as np
import pypesto
import pytest

from benchmark_problems import conformance
from semiquant_ext.objective import gradient_check

SOLUTION = "llh: -1.5\ntol_llh: 0.001\nunnorm_log_posterior: -4\ntol_unnorm_log_posterior: 0.001\n"


@pytest.fixture
def suite(tmp_path):
    for version in ("v1.0.0", "v2.0.0"):
        folder = tmp_path / version / "sbml" / "0001"
        folder.mkdir(parents=True)
        (folder / "_0001_solution.yaml").write_text(SOLUTION)
    return ["--suite", str(tmp_path)]


@pytest.mark.parametrize(
    ("nll", "value", "slope", "status"),
    [(1.5005, 4, 2, 0), (1.502, 4, 2, 1), (1.5, 1.5, 2, 1), (np.nan, 4, 2, 1), (1.5, 4, 2.01, 1)],
)
def test_status_follows_likelihood_posterior_and_gradient(
    suite, monkeypatch, capsys, nll, value, slope, status
):
    objective = pypesto.Objective(fun=lambda x: x @ x, grad=lambda x: slope * x)
    objective.nominal = np.ones(1)
    objective.explain = lambda x: SimpleNamespace(nll=nll, value=value)
    problem = pypesto.Problem(objective, [-5], [5], copy_objective=False)
    monkeypatch.setattr(conformance, "sq", SimpleNamespace(load=lambda path, **options: problem))
    monkeypatch.setattr(gradient_check, "_tightened", lambda exact: exact)
    assert conformance.main([*suite, "--only", "v2/"]) == status
    printed = capsys.readouterr().out
    assert f"{1 - status} of 1 cases agree" in printed and "gradient off by" in printed


def test_a_case_that_cannot_load_is_a_miss_and_the_rest_go_on(suite, capsys):
    assert conformance.main(suite) == 1
    assert capsys.readouterr().out.count("MISS") == 2


@pytest.mark.parametrize(
    ("extra", "message"),
    [(["--only", "v3"], "No case has 'v3'"), (["--collection", "nowhere"], "does not exist")],
)
def test_checking_nothing_is_bad_input(suite, capsys, extra, message):
    with pytest.raises(SystemExit, match="2"):
        conformance.main([*suite, *extra])
    assert message in capsys.readouterr().err
