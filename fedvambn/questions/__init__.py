"""Researchers' questions, answered from a model alone and at no cost in privacy."""

from collections.abc import Container
from numbers import Integral

from fedvambn_shared.errors import FedvambnError


def check_count(what: str, count: object, most: int, least: int = 1, otherwise: str = "") -> None:
    if not isinstance(count, Integral) or not least <= int(count) <= most:
        raise FedvambnError(
            f"Cannot draw {count!r} {what}. "
            f"Give a whole number from {least} to {most:,}{otherwise}."
        )


def check_seed(seed: object) -> None:
    if seed is not None and not (isinstance(seed, Integral) and 0 <= int(seed) < 2**63):
        raise FedvambnError(f"{seed!r} is no seed. Give a whole number from 0 to 2^63 - 1.")


def unused(name: str, taken: Container[str]) -> str:
    """A name for an added column that replaces none of the user's."""
    while name in taken:
        name += "_"
    return name
