"""Which of a table's columns holds what: by the study's names, or by the mapping's."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from fedvambn_client.reading.cells import folded, meaning
from fedvambn_client.reading.findings import Findings
from fedvambn_client.reading.mapping import TableEntry
from fedvambn_client.reading.stored import HEADER_WITHIN, Kind
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.spelling import nearest, quoted
from fedvambn_shared.study import Study

_JOINERS = str.maketrans("_.-", "   ")


def loosely(name: str) -> str:
    return folded(name.translate(_JOINERS))


@dataclass(frozen=True)
class Feed:
    """A column that holds a variable: at one visit, or else at each row's."""

    name: str
    visit: str | None
    position: int


class Columns:
    """A `Chooser` for one table. Once it has chosen, it knows where everything stands.

    `skipped` names variables that are not to be taken from this table.
    """

    def __init__(
        self, study: Study, rules: TableEntry, split_by: str | None, skipped: Collection[str]
    ) -> None:
        self.study, self.rules = study, rules
        self._id = rules.columns.get(study.patient, study.patient)
        visit = None if study.visit is None else rules.columns.get(study.visit, study.visit)
        site = None if split_by is None else rules.columns.get(split_by, split_by)
        names = {"id": self._id, "visit": visit, "site": site}
        names |= {"day": rules.day, "date": rules.date, "start": rules.start}
        self._keys = {role: name for role, name in names.items() if name}
        self._plain = {n: rules.columns.get(n, n) for n in study.variables if n not in skipped}
        self._wide = {
            (name, visit): self._wide_names(name, visit)
            for name in study.variables
            for visit in study.visits
            if f"{name}@{visit}" not in skipped and name not in skipped
        }
        known = {*self._keys.values(), *self._plain.values(), *rules.keep, *rules.drop}
        self._known = known.union(*self._wide.values())
        self._alike = Counter(map(loosely, self._known))
        self.header: Sequence[str] = ()
        self.keys: dict[str, int] = {}
        self.filters: dict[str, int] = {}
        self.feeds: list[Feed] = []

    def _wide_names(self, name: str, visit: str) -> list[str]:
        rules = self.rules
        if own := rules.columns.get(f"{name}@{visit}"):
            return [own]
        spellings = rules.levels.get(self.study.visit or "", {}).get(visit) or [visit]
        patterns = [rules.wide] if rules.wide else ["{variable}@{visit}", "{variable}_{visit}"]
        stem = rules.columns.get(name, name)
        names = [
            pattern.replace("{visit}", spelling).replace("{variable}", stem)
            for pattern in patterns
            for spelling in spellings
        ]
        return [wide for wide in names if wide not in self.study.variables]

    def header_among(self, rows: Sequence[Sequence[str]]) -> int | None:
        best, most = None, 0
        for at, row in enumerate(rows):
            found = self._alike.keys() & map(loosely, row)
            # One name alone may be a title, or an entry in a list of variables.
            if len(found) > max(most, not self.rules.roster):
                best, most = at, len(found)
            if most > len(self._plain):
                break
        return best

    def no_header(self, source: str) -> str:
        return (
            f"{source} has no header in its first {HEADER_WITHIN} lines. It needs a row that names "
            f"the study's columns, such as {quoted(self._id)}, or a --map that gives your names."
        )

    def choose(self, header: Sequence[str], findings: Findings) -> dict[int, Kind]:
        self.header = header = [cell.strip() for cell in header]
        exact: dict[str, list[int]] = {}
        loose: dict[str, list[int]] = {}
        for position, cell in enumerate(header):
            known = cell in self._known
            (exact if known else loose).setdefault(cell if known else loosely(cell), []).append(
                position
            )
        claimed = set(self.rules.columns.values())

        def find(name: str, own: bool = True) -> int | None:
            if not own and name in claimed:
                return None  # the mapping gives this column another meaning
            alike = loosely(name)
            found = exact.get(name) or (loose.get(alike, []) if self._alike[alike] == 1 else [])
            if len(found) > 1:
                findings.general(f"has {len(found)} columns named {name}. Keep one.")
            return found[0] if found else None

        rules, study = self.rules, self.study
        self.keys = {r: at for r, name in self._keys.items() if (at := find(name)) is not None}
        self.filters = {n: at for n in rules.keep | rules.drop if (at := find(n)) is not None}
        timing = next((key for key in ("day", "date", "visit") if key in self.keys), None)
        for key in {"day", "date", "visit"} - {None if rules.visit else timing}:
            self.keys.pop(key, None)
        for name, title in self._plain.items():
            if (at := find(title, name in rules.columns)) is not None:
                self.feeds.append(Feed(name, None, at))
        long = {feed.name for feed in self.feeds} if self.timed else set()
        for (name, visit), titles in self._wide.items():
            own = f"{name}@{visit}" in rules.columns
            if own or name not in long:
                found = (find(title, own) for title in titles)
                self.feeds += [Feed(name, visit, at) for at in found if at is not None]
        if "id" not in self.keys:
            raise FedvambnError(f"{findings.source} {self.lacks(self._id, study.patient)}")
        kinds = {feed.position: self._kind(feed.name) for feed in self.feeds}
        kinds |= dict.fromkeys([*self.filters.values(), *self.keys.values()], "object")
        if "visit" in self.keys:
            kinds[self.keys["visit"]] = self._kind(study.visit or "")
        return kinds

    @property
    def dated(self) -> bool:
        """Whether a column says when each row was."""
        return bool(self.keys.keys() & {"visit", "day", "date"})

    @property
    def timed(self) -> bool:
        """Whether each row belongs to a visit."""
        return self.rules.visit is not None or self.dated

    def _kind(self, name: str) -> Kind:
        variable = self.study.variables.get(name)
        if variable is not None and not variable.levels:
            return "number"
        # Categories are faster than text, but pandas would turn a category '01' into the number 1.
        levels = self.study.visits if variable is None else variable.levels
        wordy = all(isinstance(meaning(level), str) for level in levels)
        return "category" if wordy and name not in self.rules.levels else "object"

    def unused(self) -> list[str]:
        used = {*self.keys.values(), *(feed.position for feed in self.feeds)}
        return [title for at, title in enumerate(self.header) if at not in used]

    def lacks(self, title: str, name: str, otherwise: str = "add it") -> str:
        close = nearest(title, self.unused())
        hint = (
            f"If {quoted(close)} is it, rename that"
            if close
            else "If it has another name, mend that"
        )
        return (
            f'has no column {quoted(title)}. {hint} or map it (columns."{name}" = '
            f'"{close or "NAME"}"). Otherwise {otherwise}.'
        )
