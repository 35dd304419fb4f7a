"""Cells in place of patients: their codes, and what marks their types."""

import numpy as np

from fedvambn_client.reading import Reading
from fedvambn_client.reading.rows import with_genes
from fedvambn_shared.cohort import Cohort
from fedvambn_shared.generation.expression import Expression
from fedvambn_shared.model.codes import Codes


def cells_as_patients(reading: Reading) -> Reading:
    """One for each cell, in the table's order, with its genes as variables."""
    study, (owners, rows) = reading.cohort.study, reading.cohort.stacked()
    order = slice(None) if reading.order is None else reading.order
    cohort = Cohort(with_genes(study), rows[order], np.zeros((len(rows), 0), bool))
    return Reading(cohort, reading.ids[owners[order]], {}, reading.notes, reading.clipped)


def encode_cells(expression: Expression, cells: Cohort) -> Codes:
    """So many genes leave a code little doubt, and its one draw is itself."""
    codes = expression.codes(cells.values).astype(float)
    return Codes([f"z{number + 1}" for number in range(codes.shape[1])], codes, codes[None])


def per_10000(expression: Expression, cells: Cohort) -> Cohort:
    """With counts as parts of their cell's total, so that depth marks no type."""
    values = cells.values.copy(order="F")  # they are read a gene at a time
    counts = values[:, len(expression.study.columns) :]
    counts[:] = (counts * 1e4 / counts.sum(1, keepdims=True).clip(1)).round(1)
    return Cohort(cells.study, values, cells.attended)
