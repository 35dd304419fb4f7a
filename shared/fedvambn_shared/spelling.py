"""Help with misspelt names in error messages."""

from collections.abc import Iterable
from difflib import get_close_matches
from heapq import nsmallest

_LISTED = 8
_LONGEST = 60
_COMPARED = 50


def quoted(text: object) -> str:
    """A user's text, short and with its control characters made visible."""
    text = str(text)
    return repr(text if len(text) <= _LONGEST else text[:_LONGEST] + "...")


def nearest(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` is most likely a misspelling of, if any is close."""
    # A close comparison is slow, so it gets only the starts of the names with the likest letters.
    start = name[:_LONGEST].casefold()
    folded = {other[:_LONGEST].casefold(): other for other in known}
    letters = set(start)
    likely = nsmallest(_COMPARED, folded, lambda other: len(letters.symmetric_difference(other)))
    close = get_close_matches(start, likely, n=1)
    return folded[close[0]] if close else None


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists the first few."""
    names = list(known)
    if close := nearest(name, names):
        return f"Did you mean {quoted(close)}?"
    if not names:
        return "None is declared."
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return f"Choose from {', '.join(map(quoted, names[:_LISTED]))}{more}."
