"""What a patient's value will be, given what is known of them so far."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd

from fedvambn.questions import unused
from fedvambn_client.reading import Reading
from fedvambn_shared.cohort import Cohort
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.inference import guesses
from fedvambn_shared.inference.guesses import Distribution
from fedvambn_shared.inference.statements import columns_named, conditions, listed
from fedvambn_shared.likelihoods import Reals
from fedvambn_shared.model import Model
from fedvambn_shared.model.rows import refuse_rows
from fedvambn_shared.spelling import quoted, suggestion
from fedvambn_shared.study import Study

QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)

Summary = Callable[[Distribution], dict[str, Reals]]


def predict(
    model: Model, reading: Reading, targets: str | Sequence[str], through: str | None
) -> pd.DataFrame:
    study = model.study
    asked = [pair for text in dict.fromkeys(listed(targets)) for pair in _parse(study, text)]
    if not asked:
        raise FedvambnError("There is nothing to predict. Name a variable with --target.")
    hidden = hidden_columns(study, [column for column, _ in asked], through)
    parts = []
    for column, summary in asked:
        chunks = guesses.predict(model.generator, reading.cohort, column, hidden)
        parts.append(pd.concat([pd.DataFrame(summary(c)) for c in chunks], ignore_index=True))
    table = pd.concat(parts, axis=1).rename(columns=lambda name: unused(name, [study.patient]))
    table.insert(0, study.patient, reading.ids)
    return table.loc[:, ~table.columns.duplicated()]


def distribution(model: Model, cohort: Cohort, target: str, through: str | None) -> Distribution:
    column = model.study.position(target)
    hidden = hidden_columns(model.study, [column], through)
    chunks = list(guesses.predict(model.generator, cohort, column, hidden))
    shares = np.vstack([chunk.shares for chunk in chunks])
    return Distribution(chunks[0].variable, chunks[0].likelihood, shares)


def _parse(study: Study, text: str) -> Iterator[tuple[int, Summary]]:
    named = text in study.variables or any(column.label == text for column in study.columns)
    if named or not set(text) & set("=<>"):
        for column in columns_named(study, text):
            yield column, partial(_describe, study.columns[column].label)
    else:
        (event,) = conditions(study, text, "--target")
        yield event.column, lambda found: {text: found.within(event.runs)}


def _describe(label: str, found: Distribution) -> dict[str, Reals]:
    if levels := found.variable.levels:
        return {f"{label}={level}": found.shares[:, at] for at, level in enumerate(levels)}
    quantiles = {f"{label} {share:.0%}": found.quantile(share) for share in QUANTILES}
    return {f"{label} mean": found.mean()} | quantiles


def hidden_columns(study: Study, targets: list[int], through: str | None) -> list[int]:
    """The targets, what comes after `through`, and the other half of a time-to-event endpoint."""
    refuse_rows(study, "predict")
    hidden = list(targets)
    for endpoint in study.endpoints.values():
        pair = [study.position(label) for label in (endpoint.time, endpoint.event)]
        hidden += pair if set(pair) & set(targets) else []
    if through is None:
        return hidden
    if (through := str(through)) not in study.visits:
        hint = suggestion(through, study.visits) if study.visits else "Leave it out."
        raise FedvambnError(f"--through: the study has no visit {quoted(through)}. {hint}")
    return hidden + guesses.later_columns(study, through)
