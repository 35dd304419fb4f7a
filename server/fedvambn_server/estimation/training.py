"""Trains the HI-VAEs: first on the draft's virtual patients, for free, then by private steps."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.special import ndtr, ndtri

from fedvambn_server.estimation.ranks import Ranks
from fedvambn_server.sites import Sites
from fedvambn_shared.generation.generator import Decoder
from fedvambn_shared.hivae.decoding import LEAST_SPREAD, Decoding
from fedvambn_shared.hivae.module import HiVae
from fedvambn_shared.hivae.shapes import COMPONENTS, layer_shapes, parameter_count, split_layers
from fedvambn_shared.likelihoods import MISSING, Cells, Reals
from fedvambn_shared.network import Array
from fedvambn_shared.statistics import Gradients
from fedvambn_shared.statistics.gradients import ModuleGradient
from fedvambn_shared.statistics.lookups import Lookups

WARM_STEPS = 80
BATCH = 512
DRIFT = 0.03  # how far real patients are expected to pull a weight, in its own Fisher units
DAMPING = 0.1
MOMENTUM = 0.8
LONGEST_STEP = 0.2  # in Fisher units; beyond it the curvature is not to be trusted
SAMPLE = 3000


@dataclass(frozen=True)
class Trainee:
    """One module's HI-VAE, with the recipe for its input."""

    tracks: tuple[int, ...]
    gradient: ModuleGradient

    def changed(self, **arrays: Reals) -> "Trainee":
        update = {name: array.astype(np.float32) for name, array in arrays.items()}
        return replace(self, gradient=self.gradient.model_copy(update=update))

    def hivae(self) -> HiVae:
        return HiVae(self.gradient.questions, self.gradient.latents, self.gradient.weights)

    def decoder(self, plain: Collection[int], rng: np.random.Generator) -> Decoder:
        """The questions of the tracks `plain` take their scores from the network unchanged."""
        latents, weights = self.gradient.latents, self.gradient.weights.copy()
        decoding, size = (
            Decoding(len(self.tracks), latents, weights),
            1 + latents + len(self.tracks),
        )
        rows = [row for row, track in enumerate(self.tracks) if track in plain]
        for name in ("centre", "spread"):
            decoding.layers[name][0][rows] = 0
        half = rng.standard_normal((size, max(10_000, 4 * size)), np.float32)
        codes = np.c_[half, -half]
        slopes = np.linalg.solve(codes @ codes.T, codes @ decoding.generate(codes).T).T
        slopes /= np.linalg.norm(slopes, axis=1, keepdims=True)
        return Decoder(self.tracks, latents, weights, slopes)


def warm_start(
    ranks: Ranks, shares: list[Reals], covariance: Reals, virtual: Cells, rng: np.random.Generator
) -> dict[str, Trainee]:
    trainees = {}
    for module, visits in _modules(ranks):
        tracks = tuple(sorted({track for visit in visits for track in visit}))
        latents = min(max(len(tracks) // 3, 1), 4)
        count = parameter_count(len(tracks), latents)
        gradient = ModuleGradient(
            visits=len(visits),
            questions=len(tracks),
            latents=latents,
            answers=_answers(ranks, shares, tracks, visits),
            weights=_factor_analysis(_pooled(covariance, tracks, visits), latents, rng),
            scales=np.ones(count, np.float32),
        )
        trainee = Trainee(tracks, gradient)
        trainees[module] = trainee.changed(weights=_fit(trainee, virtual, rng))
    return trainees


def train_privately(
    sites: Sites,
    trainees: dict[str, Trainee],
    virtual: Cells,
    patients: float,
    share: float,
    rounds: int,
    rng: np.random.Generator,
) -> Iterator[dict[str, Trainee]]:
    """Natural-gradient steps, one a round. Yields the HI-VAEs after each.

    Virtual patients give each gradient's scale, the clip, and the Fisher information. A step is no
    longer than a prior of spread DRIFT allows, so noise alone leaves the warm start where it is.
    """
    trainees, sample, curvature = dict(trainees), [], {}
    for module, trainee in trainees.items():
        gradients = trainee.gradient.of_cells(virtual[:, :SAMPLE], rng).T
        size = np.sqrt((gradients**2).mean(0))
        scales = 1 / (size + 0.3 * np.sqrt(np.mean(size**2)) + 1e-3)
        scales *= 1 if len(trainee.tracks) > 1 else 0.1  # a lone question has little to teach
        trainees[module] = trainee.changed(scales=scales)
        sample.append(gradients * scales)
        spread = sample[-1].T @ sample[-1] / len(gradients)
        fisher, directions = np.linalg.eigh(spread + np.diag(_stiffness(trainee) * scales**2))
        curvature[module] = fisher.clip(0) + DAMPING, directions.T
    norms = np.sqrt(sum((part**2).sum(1) for part in sample))
    clip = max(float(np.quantile(norms, 0.8 if sites.noise else 0.99)), 1e-3)
    kept = np.minimum(1, clip / np.maximum(norms, 1e-9))
    # What the clip alone does to the mean gradient is no reason to move.
    drag = np.concatenate([(kept - kept.mean()) @ part for part in sample]) / len(kept)
    ends = np.cumsum([part.shape[1] for part in sample])[:-1]
    variance = (sites.noise * clip / kept.mean() / patients) ** 2 * rounds / share + 1e-12
    speed = {module: np.zeros(len(fisher)) for module, (fisher, _) in curvature.items()}
    for done in range(rounds):
        statistic = Gradients(modules=tuple(trainee.gradient for trainee in trainees.values()))
        mean = (sites.ask("hivae", statistic, share / rounds, clip) / patients - drag) / kept.mean()
        for (module, trainee), slope in zip(trainees.items(), np.split(mean, ends), strict=True):
            fisher, directions = curvature[module]
            step = np.minimum(fisher * DRIFT**2 / variance, 0.3 / fisher) * (directions @ slope)
            step *= min(1, LONGEST_STEP / (np.sqrt(fisher @ step**2) + 1e-9))
            speed[module] = MOMENTUM * speed[module] + step
            move = speed[module] @ directions * min(1, 3 * (1 - done / rounds))
            gradient = trainee.gradient
            trainees[module] = trainee.changed(weights=gradient.weights - move * gradient.scales)
        yield trainees


def _stiffness(trainee: Trainee) -> Reals:
    """Curvature that gradients do not show: the latent's divergence from its prior is a steep bowl
    for the encoder and the prior, even where the latent explains little and gradients are small."""
    gradient = trainee.gradient
    shapes = layer_shapes(gradient.questions, gradient.latents)
    by_layer = [0.05 if name in ("bend", "centre", "spread") else 2.0 for name in shapes]
    counts = [(inputs + 1) * outputs for inputs, outputs in shapes.values()]
    return np.asarray(np.repeat(by_layer, counts) * gradient.visits)


def _modules(ranks: Ranks) -> Iterator[tuple[str, list[dict[int, int]]]]:
    """Each module that needs a HI-VAE, with its questions by track at each visit."""
    questions = ranks.questions
    found: dict[str, list[dict[int, int]]] = {}
    for node, asked in questions.of_node.items():
        field = questions.field_of(node)
        if field.kind == "value" and not field.discrete:
            found.setdefault(field.module, []).append({questions[q].track: q for q in asked})
    yield from found.items()


def _answers(
    ranks: Ranks, shares: list[Reals], tracks: tuple[int, ...], visits: list[dict[int, int]]
) -> Lookups:
    questions, rows = ranks.questions, []
    for track in tracks:
        for visit in visits:
            question = questions[visit.get(track, next(iter(visit.values())))]
            seen = (question.answers != MISSING) * float(track in visit)
            edges = np.r_[0, np.cumsum(question.shares(shares[question.field]))]
            edges = ndtri(edges.clip(1e-6, 1 - 1e-6))
            # A cell of next to no share still needs a width that float32 can tell.
            low, high = edges[:-1], np.maximum(edges[1:], edges[:-1] + 0.01)
            mean = _mean_between(low, high).clip(-3, 3)
            tables = [mean[question.answers], 1, low[question.answers], high[question.answers]]
            rows.append([(question.field, table * seen) for table in tables])
    return Lookups.of(lookup for part in zip(*rows, strict=True) for lookup in part)


def _mean_between(low: Reals, high: Reals) -> Reals:
    drop = np.exp(-(low**2) / 2) - np.exp(-(high**2) / 2)
    return np.asarray(drop / np.sqrt(2 * np.pi) / (ndtr(high) - ndtr(low)))


def _pooled(covariance: Reals, tracks: tuple[int, ...], visits: list[dict[int, int]]) -> Reals:
    total, count = np.zeros((2, len(tracks), len(tracks)))
    for visit in visits:
        rows, asked = [tracks.index(track) for track in visit], list(visit.values())
        total[np.ix_(rows, rows)] += covariance[np.ix_(asked, asked)]
        count[np.ix_(rows, rows)] += 1
    return np.asarray(total / np.maximum(count, 1))


def _factor_analysis(covariance: Reals, latents: int, rng: np.random.Generator) -> Array:
    """Weights at which the HI-VAE is the linear factor model of a covariance."""
    questions = len(covariance)
    own = np.full(questions, 0.6)
    for _ in range(15):
        values, vectors = np.linalg.eigh(covariance - np.diag(own))
        loadings = vectors[:, ::-1][:, :latents] * np.sqrt(values[::-1][:latents].clip(0.05))
        own = (1 - (loadings**2).sum(1)).clip(0.15, 0.9)
    doubt = np.linalg.inv(np.eye(latents) + loadings.T / own @ loadings)
    weights = np.zeros(parameter_count(questions, latents), np.float32)
    layers = split_layers(questions, latents, weights)
    layers["project"][0][:] = doubt @ loadings.T / own
    layers["centre"][0][:, :latents] = loadings
    layers["spread"][1][:] = np.log(np.expm1(np.sqrt(own) - LEAST_SPREAD))
    layers["posterior"][1].reshape(COMPONENTS, -1)[:, -latents:] = np.log(np.diag(doubt)) / 2
    # The components start a little apart along the first latent, or they would never part.
    layers["prior"][0][1] = 0.8
    for name, size in (("notice", 1 / np.sqrt(questions)), ("bend", 1.0)):
        for array in layers[name]:
            array[:] = rng.normal(0, size, array.shape)
    return weights


def _fit(trainee: Trainee, virtual: Cells, rng: np.random.Generator) -> Reals:
    hivae, gradient = trainee.hivae(), trainee.gradient
    batch = max(BATCH // gradient.visits, 32)
    answers = gradient.read(virtual[:, : batch * 24])
    weights, mean, square = hivae.weights().astype(float), 0.0, 0.0
    for step in range(1, WARM_STEPS + 1):
        noise = rng.standard_normal((gradient.latents, gradient.visits, batch), np.float32)
        some = answers.take(rng.integers(answers.shape[-1], size=batch), axis=-1)
        loss = hivae(torch.from_numpy(some), torch.from_numpy(noise)).mean()
        parts = torch.autograd.grad(loss, list(hivae.parameters()))
        slope = torch.cat([part.flatten() for part in parts]).numpy()
        # Adam, on the flat weights: torch.optim takes longer to import than this takes to run.
        mean, square = 0.8 * mean + 0.2 * slope, 0.95 * square + 0.05 * slope**2
        size = np.sqrt(square / (1 - 0.95**step)) + 0.02
        weights -= 0.04 * (1 - step / (WARM_STEPS + 1)) * mean / (1 - 0.8**step) / size
        hivae.set_weights(weights)
    return weights
