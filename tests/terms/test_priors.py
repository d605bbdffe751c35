import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from semiquant_ext.terms.priors import Prior, Priors
from tests import chain

PRIORS = {
    "normal": ((1, 2), stats.norm(1, 2)),
    "laplace": ((0, 2), stats.laplace(0, 2)),
    "cauchy": ((1, 2), stats.cauchy(1, 2)),
    "gamma": ((3, 2), stats.gamma(3, scale=2)),
    "chisquare": ((5,), stats.chi2(5)),
    "exponential": ((2,), stats.expon(scale=2)),
    "rayleigh": ((2,), stats.rayleigh(scale=2)),
    "log-normal": ((1, 2), stats.lognorm(2, scale=np.e)),
    "log-laplace": ((-4, 2), stats.loglaplace(0.5, scale=np.exp(-4))),
    "log-uniform": ((0.01, 100), stats.loguniform(0.01, 100)),
}


@pytest.mark.parametrize("name", PRIORS)
@settings(max_examples=5)
@given(value=st.floats(0.1, 30))
def test_density_and_slope(name, value):
    prior, x, gradient = Prior(name, PRIORS[name][0]), np.array([value]), np.zeros(1)
    term = Priors({0: prior}, prior.constant())
    term.add_gradient(x, gradient)
    assert term.value(x) == pytest.approx(-PRIORS[name][1].logpdf(value))
    assert gradient == pytest.approx(chain.central_differences(term.value, x), abs=1e-6)
