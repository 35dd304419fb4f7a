"""What a site can declare about its own data, in options or in its mapping."""

from collections.abc import Iterable, Sequence
from typing import TypedDict

from fedvambn_client.reading.mapping import MappingLike, SiteMapping, load_mapping
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.spelling import quoted, suggestion
from fedvambn_shared.study import Study


class ReadOptions(TypedDict, total=False):
    mapping: MappingLike | Sequence[MappingLike] | None  # in a fit, there may be one for each site
    missing: Sequence[str | float]  # codes for a missing value: '999', or 'age,weight=999'
    clip: Sequence[str]  # variables whose values outside the range are all real
    decimal: str | None  # '.' or ',', for a file whose numbers do not show which
    encoding: str | None


def mappings_in(options: ReadOptions) -> list[MappingLike | None]:
    """At least one, though that may be None."""
    given = options.get("mapping")
    if isinstance(given, Sequence) and not isinstance(given, str):
        return [*given] or [None]
    return [given]


def declare(study: Study, options: ReadOptions) -> SiteMapping:
    """The mapping, with the other options added to it."""
    if len(given := mappings_in(options)) > 1:
        raise FedvambnError(f"There are {len(given)} mappings for one site. Give one.")
    mapping = load_mapping(study, given[0])
    everywhere, missing_in = list(mapping.missing), dict(mapping.missing_in)
    for entry in _listed(options.get("missing", ())):
        names, _, code = entry.rpartition("=")
        if not names:
            everywhere.append(code)
            continue
        for name in map(str.strip, [names] if names in study.variables else names.split(",")):
            missing_in[name] = (*missing_in.get(name, ()), code)
    clip, decimal = _listed(options.get("clip", ())), options.get("decimal")
    known = ReadOptions.__annotations__
    problems = [
        f"There is no option {quoted(key)}. {suggestion(key, known)}"
        for key in options
        if key not in known
    ]
    problems += [
        f"--{option}: the study has no variable {quoted(name)}. {suggestion(name, study.variables)}"
        for option, names in (("missing", list(missing_in)), ("clip", clip))
        for name in names
        if name not in study.variables
    ]
    if decimal not in (None, ".", ","):
        problems.append(f"--decimal: {quoted(decimal)} is no decimal mark. Give '.' or ','.")
    if problems:
        raise FedvambnError(*problems)
    added = {
        "missing": tuple(everywhere),
        "missing_in": missing_in,
        "clip": (*mapping.clip, *clip),
        "decimal": decimal or mapping.decimal,
        "encoding": mapping.encoding or options.get("encoding"),
    }
    return mapping.model_copy(update=added)


def _listed(given: Iterable[object] | float) -> list[str]:
    """A lone '999' is one entry, not three."""
    return [str(given)] if isinstance(given, str | int | float) else list(map(str, given))
