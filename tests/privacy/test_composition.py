"""From the noise that sites add to the published epsilon, by accountants that are not ours."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opacus.accountants.analysis.rdp import compute_rdp, get_privacy_spent
from opendp.combinators import make_composition, make_zCDP_to_approxDP
from opendp.domains import atom_domain, vector_domain
from opendp.measurements import make_gaussian
from opendp.metrics import l2_distance
from opendp.mod import enable_features

from fedvambn.federation import federate
from fedvambn_client.privacy.noise import MIN_SIGMA, site_sigma
from fedvambn_server.protocol.rounds import Rounds
from fedvambn_shared.privacy.accounting import CLIP_STEPS, variance_share
from fedvambn_shared.privacy.plan import Budget
from fedvambn_shared.statistics import Headcount


def by_opendp(sigmas, delta):
    enable_features("contrib")
    space = vector_domain(atom_domain(T="i64")), l2_distance(T="f64")
    run = make_composition([make_gaussian(*space, sigma) for sigma in sigmas])
    return make_zCDP_to_approxDP(run).map(float(CLIP_STEPS)).epsilon(delta)


def by_opacus(sigmas, delta):
    orders = 1 + np.geomspace(0.01, 10_000, 1500)
    spent = sum(
        compute_rdp(q=1, noise_multiplier=sigma / CLIP_STEPS, steps=1, orders=orders)
        for sigma in sigmas
    )
    return get_privacy_spent(orders=orders, rdp=spent, delta=delta)[0]


@pytest.mark.parametrize("epsilon", [0.05, 1, 50])
@pytest.mark.parametrize("sites", [1, 2, 3, 10, 100])
def test_the_noise_in_the_ledgers_gives_the_published_epsilon(nobody, sites, epsilon):
    cohorts = {f"s{site}": nobody for site in range(sites)}
    with federate(nobody.study, cohorts, Budget.of(epsilon, 1e-5)) as federation:
        rounds = Rounds(federation.exchange, federation.plan)
        for share in 0.01, 0.3, 0.69:
            rounds.ask("census", Headcount(), share, clip=3)
        honest = list(federation.ledgers.values())[: max(sites - 1, 1)]
        own = np.array([[entry.sigma for _, entry in ledger.entries()] for ledger in honest])
    sigmas, record = np.linalg.norm(own, axis=0).tolist(), rounds.record()
    assert record.epsilon == epsilon
    assert epsilon * (1 - 1e-6) < by_opendp(sigmas, record.delta) <= epsilon
    assert by_opacus(sigmas, record.delta) == pytest.approx(epsilon, rel=1e-4)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    st.integers(1, 100),
    st.integers(1, 100),
    st.floats(0.05, 50),
    st.floats(1e-12, 1e-3),
    st.lists(st.floats(1e-3, 1), min_size=1, max_size=30),
)
def test_any_sharing_of_any_budget_keeps_the_promise(sites, colluders, epsilon, delta, weights):
    rho, honest = Budget.of(epsilon, delta).rho, max(sites - colluders, 1)
    share = variance_share(sites, colluders)
    sigmas = [site_sigma(rho * w / sum(weights), share) * math.sqrt(honest) for w in weights]
    assert epsilon * (1 - 1e-6) < by_opendp(sigmas, delta) <= epsilon


@pytest.mark.parametrize("sites", [2, 100])
def test_a_sum_of_the_least_shares_is_as_private_as_one_gaussian(sites):
    """By brute force: the sum's probabilities, and their Renyi divergence from a shifted copy."""
    one = np.exp(-((np.arange(-100, 101) / MIN_SIGMA) ** 2) / 2)
    total = np.ones(1)
    for _ in range(sites):
        total = np.convolve(total, one / one.sum())
    total = total[total > 1e-60]
    for shift, order in (1, 2), (3, 5):
        divergence = np.log((total[shift:] * (total[shift:] / total[:-shift]) ** (order - 1)).sum())
        promised = order * shift**2 / (2 * sites * MIN_SIGMA**2)
        assert divergence / (order - 1) == pytest.approx(promised, rel=1e-9)
