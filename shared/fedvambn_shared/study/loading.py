"""Reading a study file, with all of its mistakes reported at once."""

import io
import re
import tomllib
import unicodedata
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.spelling import nearest, quoted, suggestion
from fedvambn_shared.study import limits
from fedvambn_shared.study.checks import Mistakes
from fedvambn_shared.study.schema import (
    CountMatrix,
    Edges,
    Effect,
    Endpoint,
    Module,
    Study,
    Variable,
    Window,
)
from fedvambn_shared.untrusted import DEEPEST, check_shape

Location = tuple[int | str, ...]

# tomllib takes time by the square of the number of parts in a dotted key.
_DEEP_KEY = re.compile(
    rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:\\.|[^"\\\n])*+"|'[^'\n]*+')[ \t]*+){{{DEEPEST}}}"""
)

_ENOUGH = limits.MISTAKES + 1

_EXPECTED = {
    "tuple_type": "Write a list in square brackets",
    "dict_type": "Write a table",
    "model_type": "Write a table",
    "string_type": "Write text in quotes",
    "float_type": "Write a number without quotes",
    "int_type": "Write a whole number",
    "bool_type": "Write true or false without quotes",
}


BLANK = "FILL IN"  # what a draft leaves for its author


def load_study(path: Path | str) -> Study:
    return parse_study(read_toml(path, "study file"), str(path))


def read_toml(path: Path | str, what: str) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            content = file.read(limits.FILE_BYTES + 1)
        if len(content) > limits.FILE_BYTES:
            raise FedvambnError(
                f"{path} is over the limit of {limits.FILE_BYTES:,} bytes for a {what}. "
                "Check that it is not the data."
            )
        text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()  # with any line ends
        # Pasted text brings accents in two forms, and spaces that only look like spaces.
        text = unicodedata.normalize("NFC", text).replace("\xa0", " ")
        if _DEEP_KEY.search(text):
            raise ValueError(f"it holds a key of more than {DEEPEST} dotted parts")
        return tomllib.loads(text)
    except OSError as error:
        raise FedvambnError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (ValueError, RecursionError) as error:
        raise FedvambnError(
            f"{path} is not a {what}: {error}. It must be TOML, saved as UTF-8."
        ) from error


def parse_study(fields: Mapping[str, Any], source: str = "The study") -> Study:
    """Like `Study.model_validate`, but a malformed part does not hide mistakes in the rest."""
    try:
        check_shape(fields)
    except ValueError as error:
        raise FedvambnError(f"{source} is no study: {error}. Check that it is one.") from error
    rest = deepcopy(dict(fields))
    problems: list[str] = []
    set_aside: set[str] = set()
    study = None
    while study is None and len(problems) <= limits.MISTAKES:
        try:
            study = Study.model_validate(rest, context={"set_aside": frozenset(set_aside)})
        except ValidationError as invalid:
            errors = [e for e in invalid.errors() if e["type"] != "default_factory_not_called"]
            if isinstance(found := errors[0].get("ctx", {}).get("error"), Mistakes):
                problems += found.problems
                break
            # Keys first: a misspelt one would also be reported as a missing one.
            unknown = [error["loc"] for error in errors if error["type"] == "extra_forbidden"]
            if unknown:
                problems += [_mend_key(rest, location) for location in unknown[:_ENOUGH]]
                continue
            described = list(map(describe, errors[:_ENOUGH]))
            if set(described) <= set(problems):
                break  # setting them aside did not help
            problems += described
            if not _set_aside(rest, [error["loc"] for error in errors], set_aside):
                break
    if len(problems) > limits.MISTAKES:
        problems[limits.MISTAKES :] = ["there are more mistakes. Mend these, and check again."]
    if study is None or problems:
        raise FedvambnError(*(f"{source}: {problem}" for problem in dict.fromkeys(problems)))
    return study


def place(location: Location) -> str:
    return "".join(f"[{p + 1}]" if isinstance(p, int) else f".{p}" for p in location).lstrip(".")


def _mend_key(fields: dict[str, Any], location: Location) -> str:
    """Report an unknown key, and go on as if it were the nearest known one."""
    *parents, key = location
    table: Any = fields
    for part in parents:
        table = table[part]
    kinds: dict[object, type[BaseModel]] = {"modules": Module, "effects": Effect, "edges": Edges}
    kinds |= {"endpoints": Endpoint, "windows": Window, "cells": CountMatrix}
    kind = Study if not parents else Variable if len(parents) > 2 else kinds[parents[0]]
    value = table.pop(key)
    if close := nearest(str(key), kind.model_fields):
        table.setdefault(close, value)
    return f"{place(location)}: unknown key. {suggestion(str(key), kind.model_fields)}"


def describe(error: ErrorDetails) -> str:
    location, kind, details = error["loc"], error["type"], error.get("ctx", {})
    if error["input"] == BLANK:
        return f"{place(location)}: the draft leaves this to you. Fill it in from the protocol."
    if kind == "missing" and isinstance(location[-1], int):
        return f"{place(location[:-1])}: it needs two entries. Write [first, second]."
    if kind == "missing":
        return f"{place(location)}: this key is missing. Add it."
    if kind == "too_long":
        return f"{place(location)}: too many entries. Keep at most {details['max_length']:,}."
    remedy = _EXPECTED.get(kind, error["msg"].replace("Input", "It", 1))
    return f"{place(location)}: {quoted(error['input'])} does not fit. {remedy}."


def _set_aside(fields: dict[str, Any], locations: list[Location], names: set[str]) -> bool:
    """Remove the malformed parts and note their names. False if what is left cannot be checked."""
    effects = set()
    for location in locations:
        match location:
            case ("name" | "patient" as key,):
                fields[key] = f"<{key}>"
            case ("modules", module, "variables", variable, *_):
                fields["modules"].get(module, {}).get("variables", {}).pop(variable, None)
                names.add(str(variable))
            case ("modules", module, *_):
                removed = fields["modules"].pop(module, None)
                names.add(str(module))
                if isinstance(removed, dict) and isinstance(removed.get("variables"), dict):
                    names.update(removed["variables"])
            case ("effects", int(number), *_):
                effects.add(number)
            case ("effects" | "endpoints" | "edges" | "windows" as key, *_):
                fields.pop(key, None)
            case _:
                return False
    if effects and "effects" in fields:
        fields["effects"] = [e for i, e in enumerate(fields["effects"]) if i not in effects]
    return True
