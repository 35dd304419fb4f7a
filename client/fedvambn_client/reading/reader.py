"""A site's tables, read into one cohort."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Unpack

import numpy as np

from fedvambn_client.reading import patients
from fedvambn_client.reading.findings import Findings, Rows
from fedvambn_client.reading.options import ReadOptions, declare
from fedvambn_client.reading.placing import Placing
from fedvambn_client.reading.rows import as_read, place_rows
from fedvambn_client.reading.sheet import load_sheets
from fedvambn_client.reading.sources import Source
from fedvambn_client.reading.timing import read_starts, read_timing
from fedvambn_client.reading.values import read_values
from fedvambn_shared.cohort import Cohort
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.study import Study

CELLS = 250_000_000  # patients times columns


@dataclass(frozen=True)
class Reading:
    """The patients in order of appearance, and what the operator should know about them."""

    cohort: Cohort
    ids: patients.Ids
    sites: dict[str, Rows]  # the patients under each label of `split_by`
    notes: tuple[str, ...]
    clipped: Mapping[str, int]  # how many values of each variable
    order: Rows | None = None  # in a study `by_rows`, puts the cohort's rows as the tables had them

    def by_site(self) -> dict[str, Cohort]:
        return {label: self.cohort[members] for label, members in self.sites.items()}


def read_cohort(study: Study, source: Source, **options: Unpack[ReadOptions]) -> Cohort:
    return read(study, source, **options).cohort


def read_sites(
    study: Study, source: Source, split_by: str, **options: Unpack[ReadOptions]
) -> dict[str, Cohort]:
    """One cohort for each label in the column `split_by`; none if the table has no rows."""
    return read(study, source, split_by, **options).by_site()


def read(
    study: Study,
    source: Source,
    split_by: str | None = None,
    *,
    partial: bool = False,
    **options: Unpack[ReadOptions],
) -> Reading:
    """Read a site's data, or raise `FedvambnError` with all of its problems.

    With `partial`, the data may lack any variable without saying so.
    """
    mapping, log = declare(study, options), Findings("")
    wider, mapping = as_read(study, mapping)
    sheets = load_sheets(wider, source, split_by, mapping, partial and not study.cells, log)
    on_rows, ids = patients.identify(sheets)
    if len(ids) * len(study.columns) > CELLS:
        raise FedvambnError(
            f"{sheets[0].findings.source}: {len(ids):,} patients with {len(study.columns):,} "
            f"columns exceed the limit of {CELLS:,} values. Use fewer patients or variables."
        )
    site, labels = patients.read_sites(sheets, on_rows, ids)
    if study.by_rows:
        cohort, clipped, order = place_rows(study, sheets, on_rows, ids, site, mapping, partial)
    else:
        start = read_starts(sheets, on_rows, ids)
        placing = Placing(study, ids, site, mapping.clip)
        for sheet, patient in zip(sheets, on_rows, strict=True):
            values = read_values(study, sheet, mapping)
            placing.add(sheet, patient, read_timing(study, sheet, patient, start), values)
        cohort, clipped, order = placing.cohort(), placing.clipped, None
    log.stop_on_problems()
    members = (
        np.split(np.argsort(site, kind="stable"), np.cumsum(np.bincount(site))[:-1])
        if labels
        else []
    )
    sites = dict(sorted(zip(labels, members, strict=True)))
    return Reading(cohort, ids, sites, tuple(log.notes), clipped, order)
