"""Draws virtual patients: network, then HI-VAE decoders, then each question's cuts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fedvambn_shared.cohort import Cohort
from fedvambn_shared.generation.questions import Questions, Scores
from fedvambn_shared.hivae.decoding import Decoding
from fedvambn_shared.hivae.shapes import parameter_count
from fedvambn_shared.likelihoods import Cells
from fedvambn_shared.network import Array, DiscreteNode, Network
from fedvambn_shared.survival import end_at_death

CHUNK_VALUES = 1_000_000  # scores drawn at a time; part of what a seed means


@dataclass(frozen=True, eq=False)
class Decoder:
    """A module's HI-VAE, and how the network's nodes give it a code.

    A node holds the code (s, z, u) in the directions in which it moves each question's score,
    `slopes @ code`. In that basis an edge needs few coefficients, and a variable's own noise can
    reach its next visit. The other directions of the code are drawn afresh.
    """

    tracks: tuple[int, ...]  # of the questions, in the HI-VAE's order
    latents: int
    weights: NDArray[np.float32]
    slopes: NDArray[np.float32]  # questions by code

    def __post_init__(self) -> None:
        questions = len(self.tracks)
        fits = self.weights.shape == (parameter_count(questions, self.latents),)
        if not fits or self.slopes.shape != (questions, 1 + self.latents + questions):
            raise ValueError("a decoder's arrays have the wrong shape")

    @cached_property
    def decoding(self) -> Decoding:
        return Decoding(len(self.tracks), self.latents, self.weights)

    def decode(self, node: Scores, tracks: Sequence[int], rng: np.random.Generator) -> Scores:
        """Questions by patients, for a node that holds these of the module's questions."""
        rows = [self.tracks.index(track) for track in tracks]
        slopes = self.slopes[rows]
        codes = rng.standard_normal((slopes.shape[1], node.shape[1]), np.float32)
        codes += np.linalg.pinv(slopes) @ (node - slopes @ codes)
        return self.decoding.generate(codes)[rows]


def decode(
    questions: Questions,
    decoders: Mapping[str, Decoder],
    nodes: Mapping[str, Array],
    rng: np.random.Generator,
) -> Scores:
    """Questions by patients. A node without a decoder holds its questions' scores as they are."""
    scores = np.empty((len(questions), len(next(iter(nodes.values())))), np.float32)
    for name, asked in questions.of_node.items():
        field = questions.field_of(name)
        if field.discrete:
            scores[asked] = [questions[q].answers[nodes[name]] for q in asked]
        elif field.kind == "value" and field.module in decoders:
            tracks = [questions[q].track for q in asked]
            scores[asked] = decoders[field.module].decode(nodes[name].T, tracks, rng)
        else:
            scores[asked] = nodes[name].T
    return scores


@dataclass(frozen=True, eq=False)
class Generator:
    questions: Questions
    network: Network
    decoders: Mapping[str, Decoder]  # by module
    cuts: Sequence[Scores]  # for each question, the scores at which its answer steps up

    def __post_init__(self) -> None:
        """Raises ValueError unless the parts fit together; they may come from a stranger's file."""
        questions = self.questions
        nodes = {node.name: node for node in self.network.nodes}
        if nodes.keys() != questions.of_node.keys():
            raise ValueError("the network's nodes are not the study's")
        for name, asked in questions.of_node.items():
            node, field = nodes[name], questions.field_of(name)
            discrete = isinstance(node, DiscreteNode)
            size = node.levels - 1 if isinstance(node, DiscreteNode) else node.size
            if (discrete, size) != (field.discrete, len(asked)):
                raise ValueError(f"the node {name!r} has the wrong size")
            decoder = self.decoders.get(field.module) if field.kind == "value" else None
            if decoder and not {questions[q].track for q in asked} <= set(decoder.tracks):
                raise ValueError(f"the decoder of {name!r} lacks a question")
        for question, cuts in zip(questions, self.cuts, strict=True):
            if cuts.shape != (question.answers.max(),):
                raise ValueError("a question has the wrong number of cuts")

    def cells(self, n: int, rng: np.random.Generator) -> Cells:
        return self.cut(decode(self.questions, self.decoders, self.network.sample(n, rng), rng))

    def cut(self, scores: Scores) -> Cells:
        cells = np.empty((len(self.questions.of_field), scores.shape[1]), np.int16)
        for field in range(len(cells)):
            self.questions.fill(cells, field, scores, self.cuts)
        return cells

    @property
    def chunk(self) -> int:
        return max(CHUNK_VALUES // len(self.questions), 1000)

    def draw(self, n: int, seed: int | None = None) -> Iterator[Cohort]:
        """Independent virtual patients, a chunk at a time so that memory stays flat."""
        rng = np.random.default_rng(seed)
        for start in range(0, n, self.chunk):
            cells = self.cells(min(self.chunk, n - start), rng)
            yield end_at_death(self.questions.layout.decode(cells, rng))
