"""What a study must satisfy whose rows are irregular visits, or cells."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.spelling import quoted, suggestion
from fedvambn_shared.study import limits

if TYPE_CHECKING:
    from fedvambn_shared.study.schema import CountMatrix, Study


def refuse_lone_cells(study: Study) -> None:
    """Wherever an epsilon is shown or counted as a patient's."""
    if study.cells and study.cells.unit == "cell":
        raise FedvambnError(
            f'The study {study.name} has unit = "cell", which does not protect donors. Sites, '
            "reports and catalogues promise privacy to patients, so such a study is for `fit` "
            'alone. Give the column of donors, with unit = "patient".'
        )


def row_mistakes(study: Study, set_aside: frozenset[str]) -> Iterator[str]:
    if set_aside and study.by_rows:
        return  # the variables that these keys name may be among the malformed
    if sum(map(bool, (study.visits, study.time is not None, study.cells))) > 1:
        yield "visits, time and cells: each says what a row of the table is. Keep one of them."
        return
    for name, module in study.modules.items():
        if module.repeated and not study.by_rows:
            yield (
                f"modules.{name}.repeated: it needs the key time, which names the variable that "
                "holds each row's day. Add that, or give the module its visits."
            )
        if module.repeated and module.randomised:
            yield f"modules.{name}: a randomised treatment cannot be repeated. Remove one key."
    repeated = {study.columns[c].name: study.columns[c].variable for c in study.repeated}
    for effect in study.comparisons if study.by_rows else ():
        for name in {effect.outcome, effect.group} & repeated.keys():
            yield f"effects and endpoints: {name} is repeated. Name a once-only variable."
    if study.time is not None:
        numbers = [name for name, variable in repeated.items() if not variable.levels]
        if study.time not in numbers:
            yield (
                f"time: {quoted(study.time)} is no number in a module with repeated = true. "
                + suggestion(study.time, numbers)
            )
        elif len(repeated) < 2:
            yield "time: nothing is measured over it. Give a module repeated = true."
    if study.cells is not None:
        yield from _cells(study, study.cells, set(repeated))


def _cells(study: Study, cells: CountMatrix, repeated: set[str]) -> Iterator[str]:
    if cells.unit is None:
        yield (
            f'cells: say whom privacy protects. Add unit = "patient" if the column {study.patient} '
            'names the donor of each cell. Where it names the cell, add unit = "cell": a donor of '
            "many cells is then not protected."
        )
    counts = [name for name, variable in study.variables.items() if variable.counted]
    if cells.library not in counts:
        hint = suggestion(cells.library, counts)
        yield f"cells.library: {quoted(cells.library)} is no variable of type count. {hint}"
    elif cells.unit == "patient" and cells.library not in repeated:
        yield "cells.library: each cell has its own. Give its module repeated = true."
    levelled = {name: len(v.levels) for name, v in study.variables.items() if v.levels}
    if cells.batch is not None and cells.batch not in levelled:
        hint = suggestion(cells.batch, levelled)
        yield f"cells.batch: {quoted(cells.batch)} is no variable with levels. {hint}"
    elif len(cells.genes) * (levelled.get(cells.batch or "", 1) + cells.latents) > limits.LOADINGS:
        yield f"cells: genes times batches and latents exceed {limits.LOADINGS:,}. List fewer."
    if len(cells.genes) <= 2 * cells.latents:
        yield f"cells.genes: {cells.latents} latents need over twice as many genes. List more."
    for name, times in Counter([*cells.genes, study.patient, *study.variables]).items():
        if times > 1 or not name.strip() or not name.isprintable():
            yield f"cells.genes: {quoted(name)} is unprintable, or names two columns. Rename it."
