"""One table of a site: its columns located, and its rows filtered."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedvambn_client.reading.cells import BLANKS, Texts, meaning
from fedvambn_client.reading.columns import Columns
from fedvambn_client.reading.findings import Findings
from fedvambn_client.reading.formats import read_table
from fedvambn_client.reading.mapping import Condition, SiteMapping, TableEntry
from fedvambn_client.reading.sources import Part, Source, parts_of
from fedvambn_client.reading.stored import Stored
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.spelling import quoted, suggestion
from fedvambn_shared.study import Study

_LISTED = 50  # absent columns that get a hint of their own


@dataclass(frozen=True, eq=False)
class Sheet:
    rules: TableEntry
    columns: Columns
    stored: Stored
    filtered: pd.Series  # the ids on the rows that the filters removed

    @property
    def findings(self) -> Findings:
        return self.stored.findings

    def key(self, role: str) -> tuple[pd.Series, str]:
        """The column of ids, visits, sites, days, dates or starts, and its title."""
        position = self.columns.keys[role]
        return self.stored.columns[position], self.columns.header[position]


def load_sheets(
    study: Study,
    source: Source,
    split_by: str | None,
    mapping: SiteMapping,
    partial: bool,
    log: Findings,
) -> list[Sheet]:
    """A table that cannot be read at all stops the reading. Other problems go to `log`."""
    absent = set(mapping.absent)
    absent.update(column.name for column in study.columns if column.module in mapping.absent)
    # A variable that some tables name as theirs is taken from those alone.
    claimed = {name for entry in mapping.tables for name in entry.columns}
    sheets, fatal = [], list[str]()
    for part in parts_of(source, mapping):
        skipped = absent | (claimed - part.entry.columns.keys())
        try:
            sheets.append(_load(study, part, mapping, split_by, skipped, log))
        except FedvambnError as error:
            fatal += error.problems
    if fatal:
        raise FedvambnError(*fatal, *log.problems)
    log.problems += _lacking(study, sheets, split_by, None if partial else absent)
    return sheets


def _load(
    study: Study,
    part: Part,
    mapping: SiteMapping,
    split_by: str | None,
    skipped: Collection[str],
    log: Findings,
) -> Sheet:
    rules = mapping.rules_of(part.entry)
    columns = Columns(study, rules, split_by, skipped)
    findings = replace(log, source=part.name)
    stored = read_table(part.table, rules, columns, findings)
    for name in (part.entry.keep | part.entry.drop).keys() - columns.filters.keys():
        findings.general(f"has no column {quoted(name)} to filter by. Mend the mapping.")
    ids = stored.columns[columns.keys["id"]]
    kept = np.ones(len(ids), bool)
    for wanted, conditions in ((True, rules.keep), (False, rules.drop)):
        for name in conditions.keys() & columns.filters.keys():
            kept &= _meets(stored, columns.filters[name], name, conditions[name]) == wanted
    if kept.all():
        return Sheet(rules, columns, stored, ids[:0])
    if not kept.any():
        findings.general("has no row that passes the mapping's filters. Check their values.")
    findings.note(np.flatnonzero(~kept), None, "left out by the mapping's filters.")
    findings.kept = np.flatnonzero(kept)
    rest = {position: column[kept] for position, column in stored.columns.items()}
    return Sheet(rules, columns, replace(stored, columns=rest), ids[~kept])


def _meets(stored: Stored, position: int, name: str, condition: Condition) -> NDArray[np.bool_]:
    def sense(text: str) -> str | float:
        return "" if meaning(text) in BLANKS else meaning(text)

    texts = Texts.of(stored.columns[position])
    labels = {sense(str(c)): sense(t) for c, t in stored.value_labels.get(position, {}).items()}
    senses = [{own, labels.get(own, own)} for own in map(sense, texts.distinct)]
    present = set().union(*senses)
    for value in condition.values:
        if sense(value) not in present and len(texts.index):
            stored.findings.notes.append(
                f"{stored.findings.source}, column {name}: the filter's {quoted(value)} is on no "
                f"row. {suggestion(value, texts.distinct[:-1])}"
            )
    wanted = set(map(sense, condition.values))
    met = np.array([bool(own & wanted) for own in senses])
    if (condition.least, condition.most) != (None, None):
        numbers = np.array(
            [np.nan if isinstance(m := meaning(t), str) else m for t in texts.distinct]
        )
        least = -np.inf if condition.least is None else condition.least
        met |= (numbers >= least) & (
            numbers <= (np.inf if condition.most is None else condition.most)
        )
    return np.asarray(met[texts.index])


def _lacking(
    study: Study, sheets: Sequence[Sheet], split_by: str | None, absent: Collection[str] | None
) -> Iterator[str]:
    """What no table has. Variables may be lacking if they are in `absent`, or if that is None."""
    first = sheets[0]
    whole = first.findings.source if len(sheets) == 1 else "The join of the tables"
    roles = {role for sheet in sheets for role in sheet.columns.keys}
    needed = {} if split_by is None or "site" in roles else {split_by: "to split by"}
    for sheet in sheets:
        rules = sheet.rules
        for role, title in (("day", rules.day), ("date", rules.date), ("start", rules.start)):
            if title and role not in roles and not (role == "date" and "day" in roles):
                needed[title] = f"that the mapping names as {role}"
        for title in rules.keep | rules.drop:
            if not any(title in other.columns.filters for other in sheets):
                needed[title] = "to filter by"
        idle = not sheet.columns.feeds and sheet.columns.keys.keys() == {"id"}
        if idle and len(sheets) > 1 and not rules.roster:
            sheet.findings.general("holds none of the study's variables. Map some, or omit it.")
    for title, purpose in needed.items():
        unused = [name for sheet in sheets for name in sheet.columns.unused()]
        yield f"{whole} has no column {quoted(title)} {purpose}. {suggestion(title, unused)}"
    if absent is None:
        return
    fed = {
        (feed.name, feed.visit or sheet.rules.visit)
        for sheet in sheets
        for feed in sheet.columns.feeds
    }
    names = {name for name, _ in fed}
    lacking = dict.fromkeys(
        column.label if column.name in names else column.name
        for column in study.columns
        if not fed & {(column.name, None), (column.name, column.visit)}
        and not (column.visit is None and column.name in names)
        and column.name not in absent
        and column.label not in absent
    )
    hinted = len(lacking) if len(lacking) <= _LISTED else 3  # so many have one cause
    for name in list(lacking)[:hinted]:
        owner = next((sheet for sheet in sheets if name in sheet.rules.columns), first)
        otherwise = f'add it, or if it is not measured, say so in the mapping: absent = ["{name}"]'
        yield f"{whole} {owner.columns.lacks(owner.rules.columns.get(name, name), name, otherwise)}"
    if rest := list(lacking)[hinted:]:
        yield f"{whole} also lacks {len(rest):,} more, such as {', '.join(rest[:_LISTED])}."
