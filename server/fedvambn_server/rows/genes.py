"""Fits the model of gene counts by noisy Fisher scoring, one step a round.

Virtual cells from the model so far give the curvature and the clip, which costs no privacy.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import logsumexp

from fedvambn_server.rows.mixture import learn_mixture
from fedvambn_server.sites import Sites
from fedvambn_shared.generation.expression import Expression, Numbers, expression_shapes
from fedvambn_shared.generation.generator import Generator
from fedvambn_shared.likelihoods import Reals
from fedvambn_shared.progress import Progress
from fedvambn_shared.statistics import GeneGradients, Statistic

ROUNDS = 12
MIXTURE_SHARE = 0.12
PLAIN_ROUNDS = 2  # without codes, to find each gene's level and spread
VIRTUAL_CELLS = 400
MOST_CELLS = 256  # of a patient in one round
_FLOORS = np.array([[0.05], [0.05], [0.1]])  # under the curvature in log mean, tightness, dropout


def learn_expression(
    generator: Generator,
    sites: Sites,
    share: float,
    patients: float,
    slots_for: Callable[[Statistic, int], int],
    rng: np.random.Generator,
    progress: Progress,
) -> Expression:
    layout = generator.questions.layout
    study, shapes = layout.study, expression_shapes(layout.study)
    (batches, genes), latents = shapes["levels"], shapes["loadings"][0]
    model = Expression(
        study,
        levels=np.full(shapes["levels"], -np.log(genes)),
        loadings=np.zeros(shapes["loadings"]),
        tightness=np.zeros(genes),
        dropout=np.full(genes, -4.0),
    )
    plain = layout.decode(generator.cells(VIRTUAL_CELLS, rng), rng).values
    rounds, mixture_share = ROUNDS, share * MIXTURE_SHARE
    share -= mixture_share
    doubt = np.ones(batches + latents + 2)  # the variance of each row of weights, in Fisher units
    for done in range(rounds):
        progress("genes", done / (rounds + 2))
        if done == PLAIN_ROUNDS:
            model = replace(model, loadings=0.1 * rng.standard_normal(shapes["loadings"]))
            doubt[batches:-2] = 1
        codes, counts, means = model.encode(model.draw(plain, rng))
        fisher = (model.gradients(counts, means) ** 2).mean(1) + _FLOORS
        statistic = GeneGradients.model_validate(
            {"slots": 1, "scales": fisher**-0.5} | model.arrays()
        )
        slots = slots_for(statistic, MOST_CELLS)
        statistic = statistic.model_copy(update={"slots": slots})
        # Steps are ratios to the clipped patients' own weight, so a tight clip does not slow them.
        length = np.sqrt(genes * (2 + latents * (done >= PLAIN_ROUNDS)))
        clip = float(length * (0.7 / np.sqrt(min(slots, 16)) if sites.noise else 10))
        total = sites.ask("genes", statistic, share / rounds, clip)
        noise = sites.noise * clip * np.sqrt(rounds / share)

        terms = batches + latents
        moments = total[: terms**2].reshape(terms, terms) / statistic.moment_scale
        blur = noise / statistic.moment_scale
        sizes = moments.diagonal()[:batches].clip(2 * blur + 1e-3)
        behind = np.r_[sizes, np.full(latents + 2, sizes.sum())]  # patients, for each row
        gain = doubt / (doubt + (noise / behind) ** 2)
        doubt = (1 - gain) * doubt + 0.3 * 0.7**done
        slopes = total[terms**2 :].reshape(-1, genes) * (gain / behind)[:, None]
        weight = model.slopes(counts, means)[1]
        model = _step(model, slopes, fisher, codes, weight)
        model = _standardised(model, (moments + moments.T) / 2, sizes, blur)
    progress("genes", rounds / (rounds + 2))
    model = replace(model, loadings=np.linalg.svd(model.loadings, False)[0].T @ model.loadings)
    mixture = learn_mixture(
        model, sites, mixture_share, patients, lambda one: slots_for(one, MOST_CELLS), rng
    )
    return replace(model, mixture=mixture)


def _step(
    model: Expression, slopes: Reals, fisher: Reals, codes: Numbers, weight: Numbers
) -> Expression:
    """`slopes` is (batches, latents, tightness, dropout) by genes, in Fisher units."""
    batches = len(model.levels)
    mean = slopes[:-2] * np.sqrt(fisher[0])
    level = mean[:batches] / (weight.mean(0) + _FLOORS[0])
    # Where a gene is on, its counts say more, so its curvature differs along the code.
    curvature = np.tensordot(weight, codes[:, None] * codes[..., None], (0, 0)) / len(codes)
    curvature += np.multiply.outer(weight.mean(0) / 2 + _FLOORS[0], np.eye(codes.shape[1]))
    loading = np.linalg.solve(curvature, mean[batches:].T[..., None])[..., 0].T
    loading /= np.maximum(np.linalg.norm(loading, axis=0) / 0.7, 1)
    tightness, dropout = (0.7 * slopes[-2:] / np.sqrt(fisher[1:])).clip(-0.7, 0.7)
    return Expression(
        model.study,
        model.levels + np.log1p((0.8 * level).clip(-0.8, 20)),
        model.loadings + loading,
        (model.tightness + tightness).clip(-3, 5),
        (model.dropout + dropout).clip(-8, 2),
    )


def _standardised(model: Expression, moments: Reals, sizes: Reals, blur: float) -> Expression:
    """The same means from codes that are centred in each batch, and white. It speeds the fit."""
    batches, patients = len(sizes), sizes.sum()
    centres = moments[:batches, batches:] * (sizes / (sizes**2 + 9 * blur**2))[:, None]
    spread = (moments[batches:, batches:] - centres.T * sizes @ centres) / patients
    trust = 1 / (1 + len(spread) * (3 * blur / patients) ** 2)
    values, vectors = np.linalg.eigh(trust * spread + (1 - trust) * np.eye(len(spread)))
    loadings = vectors * np.sqrt(values.clip(0.5, 4)) @ vectors.T @ model.loadings
    levels = model.levels + centres.clip(-1, 1) @ model.loadings
    # What all genes share is the cell's size.
    loadings -= loadings.mean(1, keepdims=True)
    levels -= logsumexp(levels + (loadings**2).sum(0).clip(0, 6) / 2, axis=1, keepdims=True)
    return replace(model, levels=levels.clip(-25), loadings=loadings.clip(-4, 4))
