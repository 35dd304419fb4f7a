"""Which variables the noise leaves unreliable."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from fedvambn_server.forecast import MOST_LOST, Outlook
from fedvambn_server.uncertainty.recording import Readings
from fedvambn_shared.model import Model
from fedvambn_shared.privacy.accounting import noise_level

GRADES = ("good", "rough", "unreliable")
SHIFTS = (0.1, 0.2)  # in standard deviations: a good and a rough distribution stay below these
LOSSES = (MOST_LOST / 2, MOST_LOST)


@dataclass(frozen=True)
class Reliability:
    """`shift` is how far noise may have moved the variable's distribution, in its own standard
    deviations. `lost` is the expected error of its module's correlations, relative to their size.
    """

    shift: float
    lost: float

    @property
    def distribution(self) -> str:
        return GRADES[int(np.searchsorted(SHIFTS, self.shift))]

    @property
    def correlations(self) -> str:
        return GRADES[int(np.searchsorted(LOSSES, self.lost))]


def reliability(model: Model) -> dict[str, Reliability]:
    study, privacy, questions = model.study, model.privacy, model.generator.questions
    if privacy.rho is None:
        return dict.fromkeys(study.variables, Reliability(0.0, 0.0))
    variances = defaultdict(list)
    for question, variance in zip(questions, Readings.of(model).shifts, strict=True):
        if (field := questions.layout.fields[question.field]).kind == "value":
            variances[field.name].append(variance)
    noise = noise_level(privacy.rho, len(privacy.sites), privacy.colluders)
    # The count is noisy too. One that came out high by chance must not make the model look sound.
    counting = max((r.sigma for r in privacy.releases if r.kind == "headcount"), default=0.0)
    fewest = max(model.patients - 3 * counting, model.patients / 20, 1)
    _, *expected = Outlook(study).errors(fewest, noise)
    scale = model.patients / fewest
    return {
        name: Reliability(scale * float(np.sqrt(np.median(variances[name]))), errors.lost)
        for module, errors in zip(study.modules.values(), expected, strict=True)
        for name in module.variables
    }
