"""A patient's codes: the latents of each module's HI-VAE at each visit.

They come from the posterior of the whole network rather than from a module's encoder, so that the
other modules and visits speak for a module that was not measured.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from fedvambn_shared.cohort import Cohort
from fedvambn_shared.course.process import Course
from fedvambn_shared.course.timeline import timelines
from fedvambn_shared.generation.generator import Decoder, Generator
from fedvambn_shared.inference.latent import latent_of
from fedvambn_shared.inference.posterior import condition
from fedvambn_shared.likelihoods import Reals

MOST_DRAWN = 100_000_000  # values; a very large table gets fewer draws
_PICKS = ndtri((np.arange(200) + 0.5) / 200)


@dataclass(frozen=True, eq=False)
class Codes:
    names: list[str]
    means: Reals  # patients by codes
    # Draws by patients by the whole code, which has the decoders' noise beside the latents. A
    # module's few latents can miss a pattern that parts its patients.
    draws: Reals


def encode(
    generator: Generator,
    cohort: Cohort,
    draws: int = 0,
    seed: int | None = 0,
    course: Course | None = None,
) -> Codes:
    """Codes are centred on the model's population. A randomised arm has none.

    With the `course` of a study with `time`, a repeated module has the mean over a patient's rows.
    """
    latent, rng = latent_of(generator), np.random.default_rng(seed)
    names, maps = code_names(generator), _maps(generator).values()
    centre = latent.chances @ latent.means

    def project(scores: Reals) -> Reals:
        parts = [(scores[..., asked] - centre[asked]) @ weights.T for asked, weights in maps]
        return np.concatenate([scores[..., :0], *parts], -1)

    whole = [q for asked, _ in maps for q in asked]
    draws = min(draws, max(MOST_DRAWN // max(len(cohort) * len(whole), 1), 2))
    means, drawn = np.empty((len(cohort), len(names))), np.empty((draws, len(cohort), len(whole)))
    if course is not None:
        for patient, timeline in enumerate(timelines(course, cohort)):
            means[patient] = project(timeline.means().mean(0))
            if draws:
                drawn[:, patient] = timeline.scores(draws, rng).mean(1)[:, whole]
        return Codes(names, means, drawn)
    done = 0
    for part, posterior in condition(generator, cohort):
        these = slice(done, done := done + len(part))
        means[these] = project(posterior.codes())
        if draws:
            drawn[:, these] = posterior.scores(rng, draws)[whole].T
    return Codes(names, means, drawn)


def code_names(generator: Generator) -> list[str]:
    sizes = {node: len(weights) for node, (_, weights) in _maps(generator).items()}
    return [f"{node}:z{number + 1}" for node, size in sizes.items() for number in range(size)]


def _maps(generator: Generator) -> dict[str, tuple[list[int], Reals]]:
    """For each node that has a HI-VAE, its questions and their weights."""
    questions, maps = generator.questions, {}
    for node, asked in questions.of_node.items():
        field = questions.field_of(node)
        clock = len(asked) == 1 and field.name == questions.layout.study.time
        if field.kind == "value" and field.module in generator.decoders and not clock:
            tracks = [questions[q].track for q in asked]
            maps[node] = asked, _weights(generator.decoders[field.module], tracks)
    return maps


def _weights(decoder: Decoder, tracks: list[int]) -> Reals:
    """Latents by questions: the regression of z on a node that holds these questions."""
    code = np.linalg.pinv(decoder.slopes[[decoder.tracks.index(track) for track in tracks]])
    # z is its own part of the code, plus the prior mean of the component that the code picks.
    slope = decoder.decoding.prior_means(_PICKS) @ _PICKS / (_PICKS @ _PICKS)
    return np.asarray(code[1 : 1 + decoder.latents] + np.outer(slope, code[0]), float)
