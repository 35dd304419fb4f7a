"""Each patient's gradient of the HI-VAEs' loss, all modules in one vector."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from fedvambn_shared.cohort import Cohort
from fedvambn_shared.hivae.shapes import COMPONENTS, HIDDEN, parameter_count
from fedvambn_shared.layout import layout_of
from fedvambn_shared.likelihoods import Cells
from fedvambn_shared.statistics.base import BaseStatistic, Floats, encoding_work
from fedvambn_shared.statistics.lookups import MOST_ROWS, Lookups, require
from fedvambn_shared.study import Study, limits


class ModuleGradient(BaseModel):
    """`answers` reads a HI-VAE's input: (score, seen, low, high) by questions by visits."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    visits: int = Field(ge=1, le=limits.VISITS)
    questions: int = Field(ge=1, le=MOST_ROWS)
    latents: int = Field(ge=1, le=16)
    answers: Lookups
    weights: Floats
    scales: Floats

    @property
    def work(self) -> int:
        """The input, and some twenty tensors of activations and slopes for each component."""
        units = self.visits * (self.questions + self.latents + HIDDEN)
        return self.answers.work + 20 * COMPONENTS * units + 3 * len(self.weights)

    def read(self, cells: Cells) -> NDArray[np.float32]:
        return self.answers.read(cells).reshape(4, self.questions, self.visits, cells.shape[1])

    def of_cells(self, cells: Cells, rng: np.random.Generator) -> NDArray[np.float32]:
        """Parameters by patients."""
        import torch  # slow to import, and not needed to read a request

        from fedvambn_shared.hivae.module import shared_hivae

        noise = rng.standard_normal((self.latents, self.visits, cells.shape[1]), np.float32)
        hivae = shared_hivae(self.questions, self.latents, self.weights.tobytes())
        gradients = hivae.patient_gradients(
            # Copies, which torch aligns alike each time: its rounding depends on the alignment.
            torch.tensor(self.read(cells)),
            torch.tensor(noise),
        )
        return gradients.mul_(torch.from_numpy(self.scales)[:, None]).numpy()


class Gradients(BaseStatistic):
    kind: Literal["gradients"] = "gradients"
    modules: tuple[ModuleGradient, ...] = Field(min_length=1, max_length=limits.MODULES)

    def size(self, study: Study) -> int:
        require(len(self.modules) <= len(study.modules), "too many modules")
        for module in self.modules:
            inputs = module.answers.size(layout_of(study))
            require(inputs == module.visits * 4 * module.questions, "inputs of a wrong length")
            count = parameter_count(module.questions, module.latents)
            require(len(module.weights) == len(module.scales) == count, "a wrong number of weights")
        return sum(len(module.weights) for module in self.modules)

    def work(self, study: Study) -> int:
        return encoding_work(study) + sum(module.work for module in self.modules)

    def vectors(self, cohort: Cohort) -> NDArray[np.float32]:
        cells = layout_of(cohort.study).encode(cohort)
        rng = np.random.default_rng()  # fresh draws, which no request can seed
        return np.vstack([module.of_cells(cells, rng) for module in self.modules]).T
