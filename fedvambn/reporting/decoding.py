"""Decoded patients: real ones, passed through each module's HI-VAE encoder and decoder."""

import numpy as np
from scipy.special import ndtri

from fedvambn_shared.cohort import Cohort
from fedvambn_shared.generation.generator import Generator
from fedvambn_shared.generation.questions import Question, Scores
from fedvambn_shared.inference.intervals import moments
from fedvambn_shared.likelihoods import MISSING, Cells


def decoded(generator: Generator, real: Cohort, virtual: Cohort, seed: int = 0) -> Cohort:
    """Gaps, arms and whatever else bypasses the HI-VAEs stay as they are.

    An encoder reads normal scores, and the `virtual` patients give each answer's.
    """
    from fedvambn_shared.hivae.module import shared_hivae  # torch is slow to import

    questions, rng = generator.questions, np.random.default_rng(seed)
    layout = questions.layout
    cells, usual = layout.encode(real), layout.encode(virtual)
    scores = np.zeros((len(questions), len(real)), np.float32)
    passed = set()
    for node, asked in questions.of_node.items():
        field = questions.field_of(node)
        if field.kind != "value" or field.discrete or field.module not in generator.decoders:
            continue
        decoder = generator.decoders[field.module]
        rows = [decoder.tracks.index(questions[q].track) for q in asked]
        score, seen = np.zeros((2, len(decoder.tracks), len(real)), np.float32)
        for row, q in zip(rows, asked, strict=True):
            score[row], seen[row] = _read(questions[q], cells, usual)
        hivae = shared_hivae(len(decoder.tracks), decoder.latents, decoder.weights.tobytes())
        scores[asked] = hivae.reconstruct(score, seen, rng)[rows]
        coded = np.count_nonzero(decoder.decoding.layers["centre"][0], axis=1)
        passed |= {questions[q].field for row, q in zip(rows, asked, strict=True) if coded[row]}
    for at in sorted(passed):
        questions.fill(cells, at, scores, generator.cuts)
    return Cohort(real.study, layout.decode(cells, rng).values, real.attended)


def _read(question: Question, cells: Cells, usual: Cells) -> tuple[Scores, Scores]:
    """Each patient's mean normal score for their answer, and whether they gave one."""
    drawn = usual[question.field]
    shares = np.bincount(drawn[drawn != MISSING], minlength=len(question.answers)).astype(float)
    edges = ndtri(np.r_[0, np.cumsum(question.shares(shares))].clip(1e-6, 1 - 1e-6))
    means = moments(edges[:-1], np.maximum(edges[1:], edges[:-1] + 0.01))[1].clip(-3, 3)
    answers = np.append(question.answers, MISSING)[cells[question.field]]
    return np.append(means, 0)[answers].astype(np.float32), (answers != MISSING).astype(np.float32)
