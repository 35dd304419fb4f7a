import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opendp.combinators import make_zCDP_to_approxDP
from opendp.domains import atom_domain
from opendp.measurements import make_gaussian
from opendp.metrics import absolute_distance
from opendp.mod import enable_features
from scipy.stats import norm

from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.privacy.accounting import epsilon_for, noise_level, rho_for
from fedvambn_shared.privacy.plan import Budget


@pytest.mark.parametrize("epsilon", [0.01, 0.1, 1, 8, 100, 1000])
@pytest.mark.parametrize("delta", [1e-9, 1e-5])
def test_conversion_agrees_with_opendp(epsilon, delta):
    enable_features("contrib")
    scale = 1 / math.sqrt(2 * rho_for(epsilon, delta))
    gaussian = make_gaussian(atom_domain(T=float, nan=False), absolute_distance(T=float), scale)
    theirs = make_zCDP_to_approxDP(gaussian).map(1.0).epsilon(delta)
    assert theirs == pytest.approx(epsilon, rel=1e-6)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.floats(0.01, 300), st.floats(1e-12, 0.01))
def test_a_gaussian_at_that_rho_keeps_the_promise(epsilon, delta):
    """Against the Gaussian mechanism's exact privacy curve."""
    rho = Budget.of(epsilon, delta).rho
    mu = math.sqrt(2 * rho)
    exact = norm.cdf(mu / 2 - epsilon / mu) - math.exp(
        epsilon + norm.logcdf(-mu / 2 - epsilon / mu)
    )
    assert exact <= delta
    assert epsilon * (1 - 1e-6) < epsilon_for(rho, delta) <= epsilon


@pytest.mark.parametrize("epsilon", [0, -1, math.nan, math.inf, 1001])
def test_an_impossible_epsilon_is_named(epsilon):
    with pytest.raises(FedvambnError, match="Epsilon is"):
        Budget.of(epsilon, 1e-5)


def test_a_budget_cannot_understate_its_rho():
    with pytest.raises(ValueError, match="rho is larger"):
        Budget(epsilon=1, delta=1e-5, rho=1.01 * rho_for(1, 1e-5))


@pytest.mark.parametrize(
    ("sites", "colluders", "wary", "variance"),
    [(1, 1, 0, 1), (2, 1, 0, 2), (5, 1, 0, 1.25), (5, 3, 0, 2.5), (5, 9, 0, 5), (5, 1, 2, 2.75)],
)
def test_noise_level(sites, colluders, wary, variance):
    assert noise_level(0.5, sites, colluders, wary) ** 2 == pytest.approx(variance)
