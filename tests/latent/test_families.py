"""The beta, binomial and zero-inflated types, against SciPy's distributions."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logit

import fedvambn
from fedvambn_server.estimation.families import nearest_member
from fedvambn_shared.likelihoods import likelihood_of
from fedvambn_shared.study import Variable, parse_study

VARIABLES = {
    "share": {"type": "beta", "range": [0, 1], "decimals": 3},
    "score": {"type": "binomial", "range": [0, 30]},
    "falls": {"type": "zero-inflated", "range": [0, 100]},
}
TRUTH = {
    "share": np.diff(stats.beta.cdf((np.arange(1002) - 0.5) / 1000, 0.8, 3.2)),
    "score": stats.betabinom.pmf(np.arange(31), 30, 8, 2),
    "falls": stats.nbinom.pmf(np.arange(101), 3, 3 / (3 + 8)),
}


def likelihood(name):
    return likelihood_of(Variable(**VARIABLES[name]))


def study(**variables):
    module = {"role": "outcome", "variables": variables}
    return parse_study({"name": "s", "patient": "id", "modules": {"m": module}})


@pytest.mark.parametrize(
    ("name", "level", "size"),
    [("share", logit(0.2), 4), ("score", logit(0.8), 10), ("falls", np.log(0.8), 3)],
)
def test_masses_are_those_of_the_named_distribution(name, level, size):
    masses = likelihood(name).masses(level, np.log(size))
    assert masses / masses.sum() == pytest.approx(TRUTH[name], abs=1e-8)


@pytest.mark.parametrize("name", ["share", "score"])
def test_a_member_is_nearest_to_itself(name):
    member, _ = nearest_member(likelihood(name), TRUTH[name], np.zeros(len(TRUTH[name])))
    assert np.abs(np.cumsum(member - TRUTH[name])).max() < 0.01


def test_extra_zeros_do_not_move_the_counts():
    shares = 0.4 * TRUTH["falls"] + 0.6 * (np.arange(101) == 0)
    member, piles = nearest_member(likelihood("falls"), shares, shares * (np.arange(101) == 0))
    assert np.abs(np.cumsum(member * (1 - piles.sum()) + piles - shares)).max() < 0.005


def test_virtual_patients_have_each_shape_and_their_dependence():
    """Without noise, only the fit's virtual samples vary. False alarms: estimated under 1%."""
    rng = np.random.default_rng(0)
    ranks = stats.norm.cdf(0.8 * rng.normal(size=1500) + 0.6 * rng.normal(size=(3, 1500)))
    real = pd.DataFrame(
        {
            "id": range(1500),
            "share": stats.beta.ppf(ranks[0], 0.8, 3.2).round(3),
            "score": stats.binom.ppf(ranks[1], 30, 0.8),
            "falls": stats.nbinom.ppf((ranks[2] * 2 - 1).clip(1e-9), 3, 3 / 11),
        }
    )
    virtual = fedvambn.fit(study(**VARIABLES), real, no_privacy=True).sample(20_000, seed=1)
    assert virtual["score"].dtype == virtual["falls"].dtype == "Int64"
    real, virtual = (table[list(VARIABLES)].astype(float) for table in (real, virtual))
    for name in VARIABLES:
        assert stats.ks_2samp(real[name], virtual[name]).statistic < 0.035
    assert (real.corr("spearman") - virtual.corr("spearman")).abs().max(axis=None) < 0.06


@pytest.mark.parametrize(
    ("variable", "words"),
    [
        ({"type": "binomial", "range": [1, 30]}, "starts at 0"),
        ({"type": "zero-inflated", "range": [0, 30], "decimals": 1}, "no decimals"),
        ({"type": "beta", "range": [-1, 1]}, "cannot be -1"),
    ],
)
def test_a_range_that_contradicts_the_type_is_refused(variable, words):
    with pytest.raises(fedvambn.FedvambnError, match=words):
        study(x=variable)
