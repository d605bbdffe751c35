from types import SimpleNamespace

import pytest

from benchmark_problems import conformance

SOLUTION = "llh: -1.5\ntol_llh: 0.001\nunnorm_log_posterior: -4\ntol_unnorm_log_posterior: 0.001\n"


@pytest.fixture
def suite(tmp_path):
    for version in ("v1.0.0", "v2.0.0"):
        folder = tmp_path / version / "sbml" / "0001"
        folder.mkdir(parents=True)
        (folder / "_0001_solution.yaml").write_text(SOLUTION)
    return ["--suite", str(tmp_path)]


@pytest.mark.parametrize(
    ("nll", "value", "status"), [(1.5005, 4, 0), (1.502, 4, 1), (1.5, 1.5, 1), (float("nan"), 4, 1)]
)
def test_status_follows_likelihood_and_posterior(suite, monkeypatch, capsys, nll, value, status):
    objective = SimpleNamespace(nominal=[], explain=lambda x: SimpleNamespace(nll=nll, value=value))
    package = SimpleNamespace(load=lambda path: SimpleNamespace(objective=objective))
    monkeypatch.setattr(conformance, "sq", package)
    assert conformance.main([*suite, "--only", "v2/"]) == status
    assert f"{1 - status} of 1 cases agree" in capsys.readouterr().out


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
