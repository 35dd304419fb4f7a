"""A fitted model: all that is published, and nothing that a site kept."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from fedvambn_shared.course.process import Course
from fedvambn_shared.generation.expression import Expression
from fedvambn_shared.generation.generator import Generator
from fedvambn_shared.likelihoods import Reals
from fedvambn_shared.privacy.record import PrivacyRecord
from fedvambn_shared.study import Study


@dataclass(frozen=True, eq=False)
class Model:
    study: Study
    privacy: PrivacyRecord
    released: tuple[Reals, ...]  # the noisy sum of each round
    generator: Generator
    patients: float  # noisy
    readings: Mapping[str, Reals] = field(default_factory=dict)  # unshrunk, with their noise
    course: Course | None = None  # how a patient's rows relate, in a study `by_rows`
    expression: Expression | None = None  # in a study with cells

    @property
    def edges(self) -> tuple[tuple[str, str], ...]:
        return self.generator.network.edges
