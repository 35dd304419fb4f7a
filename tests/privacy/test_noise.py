"""The noise cannot be seeded, so correct code fails each of these once in a million runs."""

import random

import numpy as np
import pytest
import torch
from privacy_checks import FALSE_ALARM, check_noise
from scipy import stats

from fedvambn_client.privacy.noise import MIN_SIGMA, draw_noise, site_sigma
from fedvambn_shared.privacy.messages import MIN_RHO


def test_the_least_noise_has_the_discrete_gaussians_probabilities():
    draws = draw_noise(40_000, MIN_SIGMA).clip(-12, 12)
    values = np.arange(-200, 201)
    weights = np.bincount(values.clip(-12, 12) + 12, np.exp(-((values / MIN_SIGMA) ** 2) / 2))
    expected = weights / weights.sum() * len(draws)
    assert stats.chisquare(np.bincount(draws + 12, minlength=25), expected).pvalue > FALSE_ALARM


@pytest.mark.parametrize("rho", [1000, 0.03, MIN_RHO])
def test_noise_of_any_size_is_gaussian_independent_and_fills_its_low_bits(rho):
    """Noise that was cut off at 32 bits, or made from floats, would fail."""
    sigma = site_sigma(rho, share=1)
    draws = draw_noise(20_000, sigma)
    chances = (
        stats.kstest(draws / sigma, "norm").pvalue,
        stats.kstest((draws[::2] + draws[1::2]) / sigma / 2**0.5, "norm").pvalue,
        stats.pearsonr(draws[1:], draws[:-1]).pvalue,
        stats.chisquare(np.bincount(draws % 64, minlength=64)).pvalue,
    )
    assert min(chances) > FALSE_ALARM / len(chances)


def test_no_seed_reaches_the_noise():
    def seeded():
        random.seed(0), np.random.seed(0), torch.manual_seed(0)
        return draw_noise(20, 1e9)

    assert (seeded() != seeded()).all()


@pytest.mark.parametrize(("sites", "colluders"), [(1, 1), (2, 1), (5, 1), (5, 3), (3, 7)])
def test_the_honest_sites_alone_add_all_the_noise(nobody, sites, colluders):
    check_noise(nobody, sites, colluders)
