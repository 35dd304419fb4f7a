"""A table's variables as numbers in the site's own units, or as positions among the levels."""

from dataclasses import dataclass, replace

import numpy as np

from fedvambn_client.reading import cells
from fedvambn_client.reading.cells import Floats
from fedvambn_client.reading.columns import Feed
from fedvambn_client.reading.findings import Findings
from fedvambn_client.reading.mapping import SiteMapping
from fedvambn_client.reading.sheet import Sheet
from fedvambn_shared.study import Study


@dataclass(frozen=True, eq=False)
class Values:
    feed: Feed
    cells: Floats  # NaN where missing or faulty
    findings: Findings  # which calls the variable by the table's name for it
    factor: float
    offset: float
    bounds: tuple[float, float] | None  # the study's range, in the site's units


def numeric_columns(study: Study, sheet: Sheet) -> tuple[list[int], str | None]:
    """Their positions, and their decimal mark if anything shows it."""
    positions = [f.position for f in sheet.columns.feeds if not study.variables[f.name].levels]
    stated = sheet.rules.decimal or sheet.stored.decimal
    return positions, stated or cells.decimal_mark(sheet.stored.columns[at] for at in positions)


def read_values(study: Study, sheet: Sheet, mapping: SiteMapping) -> list[Values]:
    stored, rules, feeds = sheet.stored, sheet.rules, sheet.columns.feeds
    found, (_, mark) = [], numeric_columns(study, sheet)
    for feed in feeds:
        name, column = feed.name, stored.columns[feed.position]
        variable, own = study.variables[name], rules.missing_in.get(name, ())
        findings = replace(sheet.findings, titles={name: sheet.columns.header[feed.position]})
        factor, offset = rules.factors.get(name, 1.0), rules.offsets.get(name, 0.0)
        bounds, possible = None, {}
        if name in rules.cuts:
            codes = [*mapping.missing, *own]
            numbers = cells.read_numbers(column, name, mark, codes, findings)
            absent = [code for code in map(cells.meaning, codes) if not isinstance(code, str)]
            numbers[np.isin(numbers, absent)] = np.nan
            values = np.where(np.isnan(numbers), np.nan, np.searchsorted(rules.cuts[name], numbers))
        elif variable.range is None:
            spellings = {
                level: (c,) for level, c in zip(variable.levels, variable.codes, strict=False)
            }
            levels = cells.Levels(variable.levels, rules.levels.get(name, spellings))
            possible = {
                c: at for c in mapping.missing if c not in own and (at := levels.find(c)) >= 0
            }
            levels.declare_missing([*(c for c in mapping.missing if c not in possible), *own])
            labels = stored.value_labels.get(feed.position, {})
            values = cells.read_levels(column, name, levels, labels, findings)
        else:
            values = cells.read_numbers(column, name, mark, [*mapping.missing, *own], findings)
            bounds = (variable.range[0] - offset) / factor, (variable.range[1] - offset) / factor
            for code in (*mapping.missing, *own):
                if isinstance(value := cells.meaning(code), str):
                    continue
                if code in own or not bounds[0] <= value <= bounds[1]:
                    values[values == value] = np.nan
                else:
                    possible[code] = value
        # A code for all columns must not erase true values where it happens to be one.
        for code, value in possible.items():
            findings.problem(
                np.flatnonzero(values == value),
                name,
                f"{code} is declared missing everywhere, but is a possible value here. Name "
                f"the columns where it means missing, as in --missing 'first,second={code}'.",
            )
        found.append(Values(feed, values, findings, factor, offset, bounds))
    return found
