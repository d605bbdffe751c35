import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import semiquant_ext as sq
from semiquant_ext.search.swings import count_swings, turning_times
from tests import chain, fits

FREQUENCY, DAMPING = 2.0, 0.02


def wave(time, frequency, damping):
    return 2 + np.exp(-damping * time) * np.cos(frequency * time)


class Wave:
    """k1 is the frequency, and k2 the damping."""

    def __init__(self, study, outputs):
        pass

    def prepare(self):
        pass

    def simulate(self, request, parameters, derivatives="none"):
        time, (frequency, damping) = request.time, parameters[:2]
        swing = np.exp(-damping * time) * np.exp(1j * frequency * time)
        slopes = -time[:, None] * np.c_[swing.imag, swing.real]
        return chain.Simulation(2 + swing.real, slopes[:, request.free])


sq.register_simulator("wave", Wave)


@pytest.mark.parametrize("periods", [3, 12])
def test_an_oscillation_is_found_among_five_decades_of_frequencies(tmp_path, periods):
    # Evenly spaced times would fit higher frequencies just as well.
    shares = np.sort(np.random.default_rng(1).random(24 * periods))
    time = shares * periods * 2 * np.pi / FREQUENCY
    noise = np.random.default_rng(0).normal(0, 0.05, len(time))
    readings = pd.DataFrame(
        {"observableId": "b", "simulationConditionId": "low", "time": time}
    ).assign(measurement=chain.saturating(wave(time, FREQUENCY, DAMPING)) + noise / 3)
    path = chain.spline_problem(tmp_path, readings, extension={"simulator": "wave"})
    starts = fits.fit(path, 12).optimize_result.list
    found = [abs(10 ** start.x[0] / FREQUENCY - 1) < 0.01 for start in starts]
    assert found[0]
    assert sum(found) >= 6


@pytest.mark.parametrize("count", [12, 60, 300])
@pytest.mark.parametrize("rise", [0, 10])
def test_noise_on_a_trend_is_seldom_an_oscillation(count, rise):
    time = np.linspace(0, 1, count)
    courses = rise * time + np.random.default_rng(count).standard_normal((100, count))
    assert sum(len(turning_times(time, c, np.ptp(c))) > 0 for c in courses) <= 5


def test_turns_are_found_in_shuffled_replicates():
    generator = np.random.default_rng(1)
    time = generator.permutation(np.tile(np.linspace(0, 12.5, 51), 2))
    readings = np.sin(time) + generator.normal(0, 0.05, len(time))
    turns = turning_times(time, readings, 2.0)
    np.testing.assert_allclose(turns, np.pi * np.array([0.5, 1.5, 2.5, 3.5]), atol=0.3)


@settings(derandomize=True, max_examples=50)
@given(st.integers(1, 12), st.floats(1e-9, 1e9))
def test_equal_swings_count_in_full_in_any_units(swings, unit):
    outputs = unit * (2 + np.cos(np.linspace(0, np.pi * swings, 20 * swings + 1)))
    assert count_swings(outputs) == pytest.approx(swings)
    assert count_swings(np.full(9, unit)) == 0


def test_a_long_oscillation_that_is_normalised_as_a_whole_is_sought_whole(tmp_path):
    time = np.linspace(0, 6 * 2 * np.pi / FREQUENCY, 100)
    values = wave(time, FREQUENCY, DAMPING)
    normalised = pd.DataFrame({"observableId": "b", "time": time, "measurement": values / 3})
    other = pd.DataFrame({"observableId": ["a"], "time": 0.0, "measurement": 3.0})
    readings = pd.concat([normalised, other]).assign(simulationConditionId="low")
    observables = [chain.observable(noise=0.05), chain.observable("a", "A", 0.05)]
    path = chain.write(tmp_path, readings, observables, extension={"simulator": "wave"})
    result = fits.fit(sq.load(path, transforms={"b": "peak"}), 3)
    assert np.isfinite(result.optimize_result.fval).all()
