"""How long work reports to whoever started it."""

from collections.abc import Callable

Progress = Callable[[str, float], None]  # gets the stage, and the share of the work that is done
Notify = Callable[[str], None]  # gets a note for the user


def unwatched(stage: str, done: float) -> None:
    """The `Progress` of work that nobody follows."""
