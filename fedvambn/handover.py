"""Reading the files that people send each other, which are easily mixed up."""

from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from fedvambn_shared.deployment.cards import CoordinatorCard, Proposal, SiteCard
from fedvambn_shared.deployment.documents import Document, read_file
from fedvambn_shared.errors import FedvambnError

_Kind = TypeVar("_Kind", bound=Document)

_MADE_BY: dict[type[Document], str] = {
    SiteCard: "site init",
    CoordinatorCard: "coordinator init",
    Proposal: "coordinator propose",
}


def received(kind: type[_Kind], path: Path | str) -> _Kind:
    remedy = f"Name the file that `fedvambn {_MADE_BY[kind]}` wrote."
    content = read_file(Path(path), remedy)
    try:
        return kind.parse(content, str(path))
    except FedvambnError as error:
        found = None
        for other in _MADE_BY:
            with suppress(FedvambnError):
                found = other.parse(content, str(path))
        cause = f"{path} is {found.what}, not {kind.what}." if found else str(error)
        raise FedvambnError(f"{cause} {remedy}") from error
