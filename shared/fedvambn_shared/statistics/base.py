"""What every statistic has in common: it is validated data that maps a patient to a vector."""

import base64
from abc import abstractmethod
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator

from fedvambn_shared.cohort import Cohort
from fedvambn_shared.layout import layout_of
from fedvambn_shared.study import Study


def encoding_work(study: Study) -> int:
    """For a batch of patients and their cells, in the unit of `BaseStatistic.work`."""
    return 6 * len(study.columns) + len(layout_of(study).fields)


def most_work(study: Study) -> int:
    """What a site will do for one patient in one round: several times all pairs of answers."""
    if study.by_rows:
        return 2**25  # a patient may have hundreds of rows
    levels = sum(len(column.variable.levels) for column in study.columns)
    return min(2**20 + 32 * (len(layout_of(study).fields) + levels) ** 2, 2**25)


def _flat_array(dtype: str) -> tuple[PlainValidator, PlainSerializer]:
    def read(value: object) -> NDArray[Any]:
        if isinstance(value, str):
            value = np.frombuffer(base64.b64decode(value, validate=True), dtype)
        if not isinstance(value, np.ndarray):
            raise ValueError("expected an array in base64")
        array = np.array(value, dtype).ravel()
        if not np.isfinite(array).all():
            raise ValueError("every number must be finite")
        return array

    def write(array: NDArray[Any]) -> str:
        return base64.b64encode(array.tobytes()).decode()

    return PlainValidator(read), PlainSerializer(write, when_used="json")


Floats = Annotated[NDArray[np.float32], *_flat_array("<f4")]
Integers = Annotated[NDArray[np.int32], *_flat_array("<i4")]


class BaseStatistic(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    @abstractmethod
    def size(self, study: Study) -> int:
        """The length of a patient's vector. Raises FedvambnError if this does not fit the study."""

    @abstractmethod
    def work(self, study: Study) -> int:
        """How many 4-byte numbers `vectors` computes for each patient, at most.

        This bounds a site's time and memory. It is called once `size` has accepted the study.
        """

    @abstractmethod
    def vectors(self, cohort: Cohort) -> NDArray[np.float32]:
        """One row per patient, which depends on no other patient. It is not yet clipped."""
