"""The forms in which users hand over a study and its sites' data."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations, cycle
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd

from fedvambn_client.reading import Joined, Reading, ReadOptions, Source, read
from fedvambn_client.reading.options import mappings_in
from fedvambn_client.reading.sources import files_of, listed
from fedvambn_shared.cohort import Cohort
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.progress import Notify
from fedvambn_shared.study import Study, load_study, parse_study

StudyLike = Study | Path | str | Mapping[str, Any]
Data = Source | Sequence[Source] | Mapping[str, Source]


def as_study(study: StudyLike) -> Study:
    if isinstance(study, Study):
        return study
    return parse_study(study) if isinstance(study, Mapping) else load_study(study)


def labelled(data: Data) -> dict[str, Source]:
    """Each source under its site's label. Labels are public, so they never hold a whole path."""
    if isinstance(data, Mapping):
        return {str(label): source for label, source in data.items()}
    sources = [data] if isinstance(data, str | PathLike | pd.DataFrame | Joined) else list(data)
    stems = [Path(s).stem for s in sources if not isinstance(s, pd.DataFrame | Joined)]
    if len(set(stems)) == len(sources):
        return dict(zip(stems, sources, strict=True))
    return {f"site{number}": source for number, source in enumerate(sources, 1)}


def protect_inputs(
    out: Path | str, inputs: Iterable[object], options: ReadOptions | None = None
) -> None:
    """Refuse an output that would replace one of the files that it is made from.

    With `options`, those include the mappings, and the files that they list in a folder.
    """
    mappings = mappings_in(options or {})
    paths = [path for source in inputs for path in files_of(source)]
    inside = [path for folder in paths for m in mappings for path in listed(folder, m)]
    for path in *paths, *inside, *(path for m in mappings for path in files_of(m)):
        if path.resolve() == Path(out).resolve():
            raise FedvambnError(f"{out} is also an input, and would be lost. Name another file.")


def site_cohorts(
    study: Study,
    sources: Mapping[str, Source],
    split_by: str | None,
    notify: Notify,
    **options: Unpack[ReadOptions],
) -> dict[str, Cohort]:
    """Each site's patients, or an error with the problems of all sources."""
    if split_by is not None and len(sources) > 1:
        raise FedvambnError("Give either one table with --split-by, or one table for each site.")
    readings: dict[str, Reading] = {}
    problems: list[str] = []
    if len(mappings := mappings_in(options)) not in (1, len(sources)):
        raise FedvambnError(
            f"There are {len(mappings)} mappings for {len(sources)} tables. Give one for all, or "
            "one for each in the same order; an empty file will do where none is needed."
        )
    for (label, source), mapping in zip(sources.items(), cycle(mappings)):
        options["mapping"] = mapping
        site = f"Site {label}: " if len(sources) > 1 and isinstance(source, pd.DataFrame) else ""
        try:
            readings[label] = read(study, source, split_by, **options)
        except FedvambnError as error:
            problems += [site + problem for problem in error.problems]
            continue
        for note in readings[label].notes:
            notify(site + note)
    if len(sources) > 1 and not readings and any("has no column" in text for text in problems):
        problems.append(
            "Each table counts as a site of its own. If they are one site's, join them first with "
            "`fedvambn check STUDY TABLE... --out JOINED.csv`, or fedvambn.join in Python."
        )
    problems += _shared_patients(readings, notify)
    if problems:
        raise FedvambnError(*dict.fromkeys(problems))
    if split_by is None:
        cohorts = {label: reading.cohort for label, reading in readings.items()}
    else:
        cohorts = {k: c for reading in readings.values() for k, c in reading.by_site().items()}
    if not cohorts:
        raise FedvambnError("There are no sites to fit. Give a table with at least one patient.")
    return cohorts


def _shared_patients(readings: Mapping[str, Reading], notify: Notify) -> list[str]:
    """Sites may each number their patients from 1, but equal ids with equal values are a copy."""
    ids = {label: pd.Index(reading.ids) for label, reading in readings.items()}
    problems, reused = [], False
    for first, second in combinations(readings, 2):
        there = ids[second].get_indexer(ids[first])
        here = np.flatnonzero(there >= 0)
        a, b = readings[first].cohort.values[here], readings[second].cohort.values[there[here]]
        both = ~np.isnan(a) & ~np.isnan(b)
        comparable = both.any(axis=1)
        agree = ((a == b) | ~both).all(axis=1) & comparable
        if agree.sum() > 0.9 * comparable.sum():
            problems.append(
                f"Sites {first} and {second} share {agree.sum():,} patients, by id and values. "
                "A patient at two sites is not covered by the promise of privacy. Keep them at one."
            )
        reused |= len(here) > 0
    if reused and not problems:
        notify(
            "Some ids occur at several sites with different values, and count as different people."
        )
    return problems
