import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize

import semiquant_ext as sq
from semiquant_ext.search.goodness import GoodFit
from semiquant_ext.search.multistart import leaders
from tests import chain, fits


@pytest.fixture(scope="module")
def problem(tmp_path_factory):
    return sq.load(chain.spline_problem(tmp_path_factory.mktemp("problem")))


@settings(derandomize=True, max_examples=100)
@given(st.lists(st.floats(-50, 50), min_size=1, max_size=30), st.integers(1, 30))
def test_the_best_two_lead_and_later_starts_change_nothing(values, count):
    records = {n: {"fval": value, "rough": True} for n, value in enumerate(values)}
    chosen = leaders(records)
    assert [values[n] for n in chosen[:2]] == sorted(values)[:2]
    assert {n for n in chosen if n < count} == set(leaders(dict(list(records.items())[:count])))


def test_the_best_fit_is_an_optimum_and_every_value_is_the_objective_s(problem):
    starts = fits.fit(problem, 12).optimize_result.list
    further = optimize.minimize(problem.objective, starts[0].x, method="Nelder-Mead")
    assert starts[0].fval - further.fun < 1e-4
    assert {start.message for start in starts} == {"local optimum", "near an optimum"}
    assert [start.fval for start in starts] == [problem.objective(start.x) for start in starts]


def test_a_tolerance_holds_for_every_start(problem):
    starts = fits.fit(problem, 8, tolerance=1e-7).optimize_result.list
    assert "near an optimum" not in {start.message for start in starts}


def test_the_pull_leaves_no_trace_at_an_optimum_far_from_the_middle(tmp_path):
    readings = chain.measurements(lambda y: y)
    observables = [chain.observable(noise=0.05)]
    values = []
    for name, low in ("near", 1e-2), ("far", 1e-9):
        parameters = [chain.parameter(k, 1.0, low, 3.0) for k in ("k1", "k2")]
        path = chain.write(tmp_path / name, readings, observables, parameters)
        values.append(fits.fit(path, 8).optimize_result.fval[0])
    assert values[1] == pytest.approx(values[0], abs=1e-4)


def test_starts_keep_to_bounds_that_were_narrowed_on_the_problem(tmp_path):
    problem = sq.load(chain.spline_problem(tmp_path))
    problem.ub_full[0] = -0.5
    for start in fits.fit(problem, 4).optimize_result.list:
        assert max(start.x0[0], start.x[0]) <= -0.5 + 1e-12


def test_only_a_close_fit_with_white_residuals_is_good(problem):
    evaluator = problem.objective.evaluator
    is_good = GoodFit(evaluator.layout.study.measurements)
    assert is_good(evaluator.at(np.log10([chain.K1, chain.K2])))
    assert not is_good(evaluator.at(np.log10([0.5 * chain.K1, 0.5 * chain.K2])))
    assert not is_good(evaluator.at(np.log10([1e-3, 1e-2])))
