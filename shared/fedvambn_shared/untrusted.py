"""Bounds on the shape of a stranger's JSON or TOML, checked before it is validated.

A limit on bytes is not enough: validation takes hundreds of bytes for each value that it refuses,
and copies the keys above it, so a few megabytes can fill a machine's memory.
"""

from collections.abc import Mapping
from typing import Any

from pydantic_core import ValidationError, from_json

MOST_VALUES = 2_000_000
MOST_KEYS = 100_000
LONGEST_KEY = 500
DEEPEST = 16


def read_json(body: bytes) -> Any:
    """Raises ValueError unless it is JSON within the bounds."""
    # Each value follows one of these marks. Counting them builds nothing.
    if sum(map(body.count, (b",", b"[", b"{"))) > MOST_VALUES:
        raise ValueError(f"it holds more than {MOST_VALUES:,} values")
    tree = from_json(body)
    check_shape(tree)
    return tree


def first_fault(error: Exception) -> str:
    """In a few words, however much was wrong."""
    if isinstance(error, ValidationError):
        first = error.errors(include_url=False, include_input=False, include_context=False)[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}".removeprefix(": ")[:200]
    return (f"missing: {error}" if isinstance(error, KeyError) else str(error))[:200]


def check_shape(tree: object) -> None:
    """Raises ValueError unless these nested tables and lists are within the bounds."""
    level, keys = [tree], 0
    for _ in range(DEEPEST):
        below: list[object] = []
        for value in level:
            if isinstance(value, list | tuple):
                below += value
            elif isinstance(value, int) and value.bit_length() > 64:
                raise ValueError("it holds a whole number of more than 64 bits")
            elif isinstance(value, Mapping):
                keys += len(value)
                if keys > MOST_KEYS:
                    raise ValueError(f"it holds more than {MOST_KEYS:,} keys")
                if any(len(str(key)) > LONGEST_KEY for key in value):
                    raise ValueError(f"it holds a key of more than {LONGEST_KEY} characters")
                below += value.values()
        level = below
    if level:
        raise ValueError(f"it is nested more than {DEEPEST} deep")
