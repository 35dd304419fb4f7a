"""What a site can declare about its own file."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypedDict

from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.spelling import quoted, suggestion
from fedvambn_shared.study import Study


class ReadOptions(TypedDict, total=False):
    missing: Sequence[str | float]  # codes for a missing value: '999', or 'age,weight=999'
    clip: Sequence[str]  # variables whose values outside the range are all real
    decimal: str | None  # '.' or ',', for a file whose numbers do not show which
    encoding: str


@dataclass(frozen=True)
class Declared:
    """`ReadOptions`, checked against a study."""

    codes_everywhere: tuple[str, ...]
    codes_of: dict[str, list[str]]
    clip: frozenset[str]
    decimal: str | None
    encoding: str

    def codes(self, name: str) -> list[str]:
        return [*self.codes_everywhere, *self.codes_of.get(name, ())]


def declare(study: Study, options: ReadOptions) -> Declared:
    everywhere = []
    codes_of: dict[str, list[str]] = {}
    for entry in _listed(options.get("missing", ())):
        names, _, code = entry.rpartition("=")
        if not names:
            everywhere.append(code)
            continue
        for name in [names] if names in study.variables else names.split(","):
            codes_of.setdefault(name.strip(), []).append(code)
    clip, decimal = _listed(options.get("clip", ())), options.get("decimal")
    known = ReadOptions.__annotations__
    problems = [
        f"There is no option {quoted(key)}. {suggestion(key, known)}"
        for key in options
        if key not in known
    ]
    problems += [
        f"--{option}: the study has no variable {quoted(name)}. {suggestion(name, study.variables)}"
        for option, names in (("missing", list(codes_of)), ("clip", clip))
        for name in names
        if name not in study.variables
    ]
    if decimal not in (None, ".", ","):
        problems.append(f"--decimal: {quoted(decimal)} is no decimal mark. Give '.' or ','.")
    if problems:
        raise FedvambnError(*problems)
    encoding = options.get("encoding", "utf-8")
    return Declared(tuple(everywhere), codes_of, frozenset(clip), decimal, encoding)


def _listed(given: Iterable[object] | float) -> list[str]:
    """A lone '999' is one entry, not three."""
    return [str(given)] if isinstance(given, str | int | float) else list(map(str, given))
