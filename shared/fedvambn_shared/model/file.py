"""The model file: JSON and safetensors in a zip. It may come from anyone, so all is checked."""

import io
import shutil
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, ConfigDict, Field

from fedvambn_shared.course.process import Course
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.files import atomic_path
from fedvambn_shared.generation.expression import Expression
from fedvambn_shared.generation.generator import Decoder, Generator
from fedvambn_shared.generation.questions import Questions
from fedvambn_shared.layout import layout_of
from fedvambn_shared.model import Model
from fedvambn_shared.model.checks import check_array, check_record, check_scores
from fedvambn_shared.network import Array, Network
from fedvambn_shared.privacy.record import PrivacyRecord
from fedvambn_shared.study import Study
from fedvambn_shared.untrusted import first_fault, read_json

FORMAT = 1
MEMBERS = {"model.json": 32_000_000, "arrays.safetensors": 500_000_000}  # most bytes, unpacked
MOST_INDEX_BYTES = 16_000_000
_SIP = 2**20


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class _DecoderShape(_Strict):
    tracks: tuple[int, ...] = Field(fail_fast=True)
    latents: int = Field(ge=1, le=16)


class _Description(_Strict):
    format: int
    study: Study
    privacy: PrivacyRecord
    patients: float
    network: list[dict[str, Any]] = Field(fail_fast=True)
    decoders: dict[str, _DecoderShape]


def write_model(model: Model, path: Path | str) -> None:
    generator = model.generator
    description = _Description(
        format=FORMAT,
        study=model.study,
        privacy=model.privacy,
        patients=model.patients,
        network=generator.network.describe(),
        decoders={
            module: _DecoderShape(tracks=decoder.tracks, latents=decoder.latents)
            for module, decoder in generator.decoders.items()
        },
    )
    groups: dict[str, Mapping[Any, Array]] = {
        "released": dict(enumerate(model.released)),
        "readings": model.readings,
        "course": {name: getattr(model.course, name) for name in Course.ARRAYS if model.course},
        "genes": model.expression.arrays() if model.expression else {},
        "ranking": dict(enumerate(generator.questions.ranking)),
        "cuts": dict(enumerate(generator.cuts)),
        "network": generator.network.arrays(),
        "weights": {module: decoder.weights for module, decoder in generator.decoders.items()},
        "slopes": {module: decoder.slopes for module, decoder in generator.decoders.items()},
    }
    arrays = {
        f"{group}/{name}": np.ascontiguousarray(array)
        for group, members in groups.items()
        for name, array in members.items()
    }
    with (
        atomic_path(Path(path)) as temporary,
        zipfile.ZipFile(temporary, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        archive.writestr("model.json", description.model_dump_json(indent=1))
        archive.writestr("arrays.safetensors", safetensors.numpy.save(arrays))


def read_model(path: Path | str) -> Model:
    try:
        with _Sipped(io.FileIO(path)) as file, zipfile.ZipFile(file) as archive:
            fields = read_json(_member(archive, "model.json"))
            if fields["format"] > FORMAT:
                raise FedvambnError(
                    f"{path} is a model of format {fields['format']:g}, and this fedvambn reads up "
                    f"to format {FORMAT}. Upgrade fedvambn."
                )
            description = _Description.model_validate(fields)
            arrays = _arrays(_member(archive, "arrays.safetensors"))
        return _restore(description, arrays)
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise FedvambnError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    except _DAMAGE as error:
        raise FedvambnError(
            f"{path} is not a whole fedvambn model ({first_fault(error)}). It may have been cut "
            "off or changed. Get a new copy from whoever made it."
        ) from error


_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
    *(safetensors.SafetensorError, ValueError, LookupError, TypeError, OverflowError),
)


class _Sipped(io.BufferedReader):
    """Gives little at a time. zipfile takes a zip's whole table of contents in one read."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size is not None and size > _SIP:
            raise ValueError("its table of contents is too long")
        return super().read(_SIP if size is None or size < 0 else size)


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    info = archive.getinfo(name)
    if info.file_size > MEMBERS[name] or info.compress_type != zipfile.ZIP_DEFLATED:
        raise ValueError(f"{name} must be deflated, and at most {MEMBERS[name]:,} bytes unpacked")
    unpacked = io.BytesIO()
    with archive.open(info) as member:  # it ends at the declared size, whatever follows
        shutil.copyfileobj(member, unpacked, _SIP)
    return unpacked.getvalue()


def _arrays(packed: bytes) -> dict[str, Array]:
    if int.from_bytes(packed[:8], "little") > MOST_INDEX_BYTES:
        raise ValueError(f"the index of its arrays is over {MOST_INDEX_BYTES:,} bytes")
    arrays = safetensors.numpy.load(packed)
    for name, array in arrays.items():
        check_array(name, array)
    return arrays


def _restore(description: _Description, arrays: Mapping[str, Array]) -> Model:
    def listed(group: str, count: int) -> list[Array]:
        return [arrays[f"{group}/{position}"] for position in range(count)]

    layout = layout_of(description.study)
    questions = Questions(layout, listed("ranking", len(layout.fields)))
    parameters = {name.removeprefix("network/"): array for name, array in arrays.items()}
    decoders = {
        module: Decoder(
            shape.tracks,
            shape.latents,
            arrays[f"weights/{module}"].astype(np.float32),
            arrays[f"slopes/{module}"].astype(np.float32),
        )
        for module, shape in description.decoders.items()
    }
    network = Network.restore(description.network, parameters)
    check_scores(network)
    generator = Generator(questions, network, decoders, listed("cuts", len(questions)))
    released = tuple(listed("released", len(description.privacy.releases)))
    check_record(description.privacy, released)
    study, course, expression = description.study, None, None
    if study.time is not None or (study.cells and study.cells.unit == "patient"):
        course = Course(generator, *(arrays[f"course/{name}"] for name in Course.ARRAYS))
    if study.cells is not None:
        expression = Expression.restore(study, arrays, "genes/")
    return Model(
        description.study,
        description.privacy,
        released,
        generator,
        description.patients,
        {name[9:]: array for name, array in arrays.items() if name.startswith("readings/")},
        course=course,
        expression=expression,
    )
