"""Drafts of study files, from what a study already has on paper. No patient's value is read."""

from collections.abc import Sequence
from pathlib import Path

from fedvambn.drafting import names, redcap, vambn
from fedvambn.drafting.lists import header_of
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.files import atomic_path


def draft(
    dictionary: Path | str,
    out: Path | str | None = None,
    *,
    visits: Sequence[str] = (),
    events: Path | str | None = None,
    blacklist: Path | str | None = None,
    whitelist: Path | str | None = None,
    encoding: str = "utf-8",
) -> str:
    """The text of a study file, which does not load until each "FILL IN" in it is replaced.

    `dictionary` is a REDCap data dictionary, a VAMBN 2.0 grouping file, or a data file, of which
    only the column names are used. `events` is REDCap's instrument-event mapping. VAMBN's lists
    are found beside grouping_NAME.csv unless they are given.
    """
    path, visits = Path(dictionary), [visits] if isinstance(visits, str) else list(visits)
    if out is not None and Path(out).exists():
        raise FedvambnError(f"{out} exists, and a draft will not replace it. Name another file.")
    header = header_of(path, encoding)
    is_redcap, is_vambn = redcap.recognises(header), vambn.recognises(header)
    if (events and not is_redcap) or ((blacklist or whitelist) and not is_vambn):
        raise FedvambnError(
            f"{path} is not the file that goes with these options: --events needs a REDCap data "
            "dictionary, and the two lists need a VAMBN grouping file. Check the file."
        )
    if is_redcap:
        outline = redcap.outline(path, visits, events, encoding)
    elif is_vambn:
        outline = vambn.outline(path, visits, blacklist, whitelist, encoding)
    else:
        outline = names.outline(path, header, visits)
    text = outline.text()
    if out is not None:
        with atomic_path(Path(out)) as part:
            part.write_text(text, encoding="utf-8")
    return text
