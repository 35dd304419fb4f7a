"""The model file: JSON and safetensors in a zip. It may come from anyone, so all is checked."""

import json
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.files import atomic_path
from fedvambn_shared.layout import layout_of
from fedvambn_shared.model import Model
from fedvambn_shared.model.generator import Decoder, Generator
from fedvambn_shared.model.questions import Questions
from fedvambn_shared.network import Array, Network
from fedvambn_shared.privacy.record import PrivacyRecord
from fedvambn_shared.study import Study

FORMAT = 1
MEMBERS = {"model.json": 64_000_000, "arrays.safetensors": 1_000_000_000}  # most bytes, unpacked


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class _DecoderShape(_Strict):
    tracks: tuple[int, ...]
    latents: int = Field(ge=1, le=16)


class _Description(_Strict):
    format: int
    study: Study
    privacy: PrivacyRecord
    patients: float
    network: list[dict[str, Any]]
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
        with zipfile.ZipFile(path) as archive:
            fields = json.loads(_member(archive, "model.json"))
            if fields["format"] > FORMAT:
                raise FedvambnError(
                    f"{path} is a model of format {fields['format']:g}, and this fedvambn reads up "
                    f"to format {FORMAT}. Upgrade fedvambn."
                )
            description = _Description.model_validate(fields)
            arrays = safetensors.numpy.load(_member(archive, "arrays.safetensors"))
        return _restore(description, arrays)
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise FedvambnError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    except _DAMAGE as error:
        raise FedvambnError(
            f"{path} is not a whole fedvambn model ({_cause(error)}). It may have been cut off or "
            "changed. Get a new copy from whoever made it."
        ) from error


_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
    *(safetensors.SafetensorError, ValueError, LookupError, TypeError, OverflowError),
)


def _cause(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"[:200]
    return (f"missing: {error}" if isinstance(error, KeyError) else str(error))[:200]


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    info = archive.getinfo(name)
    if info.file_size > MEMBERS[name] or info.compress_type != zipfile.ZIP_DEFLATED:
        raise ValueError(f"{name} must be deflated, and at most {MEMBERS[name]:,} bytes unpacked")
    with archive.open(info) as member:
        return member.read(info.file_size + 1)  # a bound on what is unpacked, whatever it claims


def _restore(description: _Description, arrays: Mapping[str, Array]) -> Model:
    if not all(array.dtype.kind == "f" and np.isfinite(array).all() for array in arrays.values()):
        raise ValueError("an array holds something other than finite numbers")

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
    generator = Generator(questions, network, decoders, listed("cuts", len(questions)))
    released = tuple(listed("released", len(description.privacy.releases)))
    return Model(
        description.study,
        description.privacy,
        released,
        generator,
        description.patients,
        network.edges,
    )
