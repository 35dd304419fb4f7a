"""Learns the mixture that virtual cells draw their codes from, by noisy rounds of k-means.

A cell adds to its nearest centre alone, so more centres cost no more privacy. The first round
scatters many, and the later ones move those that held enough cells to stand out from the noise.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fedvambn_server.sites import Sites
from fedvambn_shared.generation.expression import Expression, Mixture
from fedvambn_shared.likelihoods import Reals
from fedvambn_shared.statistics import CodeMoments, Statistic

SHARES = (0.3, 0.3, 0.4)  # of the rounds; the last gives the mixture
SCATTERED, COMPONENTS = 96, 24  # at most
FEWEST_CELLS, FEWEST_NOISES = 12, 3.0  # in a component; the second in a count's standard errors


class _Groups(NamedTuple):
    counts: Reals  # groups by batches
    sums: Reals  # of the offsets from the centres
    products: Reals
    noise: Reals  # in each of those three


def learn_mixture(
    model: Expression,
    sites: Sites,
    share: float,
    patients: float,
    slots_for: Callable[[Statistic], int],
    rng: np.random.Generator,
) -> Mixture:
    """`patients` is their noisy number. Until the end, all is in the unit of `model.codes`."""
    sizes = model.sizes.clip(1e-6)
    statistic = CodeMoments.model_validate(
        {"slots": 1, "centres": np.zeros((SCATTERED, len(sizes))), "scales": np.ones(2)}
        | model.arrays()
    )
    statistic = statistic.model_copy(update={"slots": slots_for(statistic)})
    # A patient's cells spread over the centres, which makes their vector shorter than a cell's.
    clip = 1.5 * max(statistic.slots**-0.5, 0.4) if sites.noise else 30.0
    blur = sites.noise * clip / np.sqrt(share * SHARES[0])
    fewest = max(FEWEST_NOISES * blur, FEWEST_CELLS / statistic.slots)
    count = int(np.clip(2 * patients / fewest, 2, SCATTERED))
    centres = rng.standard_normal((count, len(sizes))) * sizes
    centres *= np.linalg.norm(sizes) / np.linalg.norm(centres, axis=1, keepdims=True)
    radius = float(np.linalg.norm(sizes))  # of the offsets, as a root mean square
    for done, own in enumerate(SHARES, 1):
        last = done == len(SHARES)
        scales = np.array([1 / radius, (1.0 if last else 0.3) / radius**2])
        groups = _ask(sites, statistic, centres, scales, share * own, clip)
        weights = groups.counts.sum(1)
        doubt = groups.noise[0] * np.sqrt(groups.counts.shape[1])
        kept = (weights > 2.5 * doubt + 1e-6) | (weights == weights.max())
        groups = _Groups(
            groups.counts[kept], groups.sums[kept], groups.products[kept], groups.noise
        )
        weights = weights[kept].clip(doubt + 1e-6)
        trust = 1 / (1 + (groups.noise[1] / weights / radius) ** 2 * len(sizes))
        moves = groups.sums * (trust / weights)[:, None]
        centres = centres[kept] + moves
        if not last:
            centres = _merged(centres, weights, fewest)
            spread = np.einsum("kii->", groups.products) - (groups.sums * moves).sum()
            radius *= np.sqrt(np.clip(spread / weights.sum() / radius**2, 0.3, 1))
    roots = _roots(groups, weights, moves, radius)
    # A batch with few patients takes the shares of all.
    shares = groups.counts.T.clip(0) + (doubt + 1e-3) * weights / weights.sum()
    return Mixture(shares / shares.sum(1, keepdims=True), centres / sizes, roots / sizes[:, None])


def _ask(
    sites: Sites, statistic: CodeMoments, centres: Reals, scales: Reals, share: float, clip: float
) -> _Groups:
    asked = CodeMoments.model_validate(dict(statistic) | {"centres": centres, "scales": scales})
    table = sites.ask("genes", asked, share, clip).reshape(len(centres), -1)
    latents = centres.shape[1]
    a, b = np.triu_indices(latents)
    counts, sums, upper = np.split(table, [-len(a) - latents, -len(a)], axis=1)
    products = np.empty((len(centres), latents, latents))
    products[:, a, b] = products[:, b, a] = upper / scales[1]
    noise = sites.noise * clip / np.sqrt(share) / np.r_[1, scales]
    return _Groups(counts, sums / scales[0], products, noise)


def _merged(centres: Reals, weights: Reals, fewest: float) -> Reals:
    """Ward's merging, down to as many centres as the patients can fill."""
    weights, centres = weights.copy(), centres.copy()
    while len(weights) > np.clip(weights.sum() / fewest / 1.5, 1, COMPONENTS):
        cost = ((centres[:, None] - centres) ** 2).sum(2) / np.add.outer(1 / weights, 1 / weights)
        np.fill_diagonal(cost, np.inf)
        a, b = np.unravel_index(cost.argmin(), cost.shape)
        centres[a] = np.average(centres[[a, b]], 0, weights[[a, b]])
        weights[a] += weights[b]
        centres, weights = np.delete(centres, b, 0), np.delete(weights, b)
    return centres


def _roots(groups: _Groups, weights: Reals, moves: Reals, radius: float) -> Reals:
    """Of each group's covariance, shrunk by its noise towards that of all groups."""
    latents, noise = moves.shape[1], groups.noise[2]
    own = groups.products / weights[:, None, None] - moves[:, None] * moves[..., None]
    usual = radius**2 / latents  # a variance, and half of it is how far entries usually differ
    pooled = np.average(own, 0, weights)
    trust = 1 / (1 + len(own) * (2 * noise / weights.sum() / usual) ** 2)
    pooled = trust * pooled + (1 - trust) * usual * np.eye(latents)
    trusts = 1 / (1 + (3 * noise / weights / usual) ** 2)
    values, vectors = np.linalg.eigh(pooled + trusts[:, None, None] * (own - pooled))
    return np.asarray(vectors * np.sqrt(values.clip(0))[:, None])
