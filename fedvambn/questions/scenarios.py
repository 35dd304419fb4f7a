"""Cohorts under interventions and conditions, simulated trials, and their power."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from numbers import Real

import numpy as np
import pandas as pd

from fedvambn.questions import check_count, unused
from fedvambn_shared.cohort import Cohort
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.inference.scenarios import Population
from fedvambn_shared.inference.statements import Setting, Statements, conditions, listed, settings
from fedvambn_shared.model import Model
from fedvambn_shared.model.rows import RowSampler, refuse_repeated, refuse_rows
from fedvambn_shared.progress import Notify
from fedvambn_shared.spelling import quoted
from fedvambn_shared.study import Study
from fedvambn_shared.table import to_table, to_wide

UNTOUCHED = "none"  # an arm without an intervention
MOST_ARMS = 20
MOST_COHORTS = 1000
_THIN = 20  # real patients; with fewer, a group is mostly the model's own guess
_NOTED = 0.01


def tables(
    model: Model,
    n: int,
    seed: int | None,
    do: Statements,
    given: Statements,
    arms: Sequence[Statements],
    cohorts: int | None,
    wide: bool,
    notify: Notify,
    days: Sequence[float] | None = None,
) -> Iterator[tuple[pd.DataFrame, float]]:
    """Each chunk's table, and the share that is then done. Patients are numbered through."""
    study = model.study
    labels, worlds = _arms(study, arms or [()], do)
    population = _population(model, given, worlds, notify)
    sources, rows = [(population, seed)], RowSampler(model, seed, days)
    if cohorts is not None or wide:
        refuse_rows(study, "--wide" if wide else "--cohorts")
    done, own = 0, {study.patient, study.visit or "", *study.variables}
    for number, (source, its_seed) in enumerate(
        sources if cohorts is None else _plausible(model, population, cohorts, seed), 1
    ):
        for chunk in rows.parts(source.draw(n, its_seed, worlds)):
            turns = (done % n + np.arange(len(chunk[0]))) % len(worlds)
            table = to_table(rows.draw(_allocated(chunk, turns)), done + 1)
            table = to_wide(study, table) if wide else table
            if arms:
                turn = turns[table[study.patient].to_numpy() - done - 1]
                table.insert(1, unused("trial_arm", own), labels[turn])
            if cohorts is not None:
                table.insert(0, unused("cohort", own), number)
            done += len(turns)
            yield table, done / n / (cohorts or 1)


def power(
    model: Model,
    outcome: str,
    arms: Sequence[Statements],
    n: int,
    given: Statements,
    effect: float | None,
    alpha: float,
    notify: Notify,
) -> dict[str, object]:
    from fedvambn_server.uncertainty.outcomes import Outcome
    from fedvambn_server.uncertainty.power import Design

    check_count("patients", n, 10**8, least=4)
    refuse_repeated(model.study, [outcome], "--outcome")
    compared = Outcome(model.generator.questions.layout, outcome)
    ratio = compared.measure == "hazard ratio"
    if not (isinstance(alpha, Real) and 1e-12 <= alpha <= 0.5):
        raise FedvambnError(f"--alpha: {alpha!r} is no level of a test. Give one such as 0.05.")
    if effect is not None and not (math.isfinite(effect) and (effect > 0 or not ratio)):
        raise FedvambnError(f"--effect: {effect!r} is no {compared.measure}. Give another.")
    labels, worlds = _arms(model.study, arms, ())
    if len(worlds) != 2:
        raise FedvambnError("Give --arm twice, as in --arm 'drug=yes' --arm 'drug=no'.")
    design = Design.of(_population(model, given, worlds, notify), worlds, compared)
    if effect is None:
        notify(
            "This takes the model's effect for the truth. To plan with caution, give an end of "
            "its interval from `effects` as --effect."
        )
    else:
        design = replace(design, effect=math.log(effect) if ratio else effect)
    return {
        "outcome": outcome,
        "arms": list(labels),
        "measure": compared.measure,
        "effect": math.exp(design.effect) if ratio else design.effect,
        "patients": int(n),
        "analysed": design.analysed,
        "alpha": alpha,
        "power": design.power(n, alpha),
        "patients_for_80": design.patients_for(0.8, alpha),
        "patients_for_90": design.patients_for(0.9, alpha),
    }


def assumptions(model: Model, chosen: Sequence[Setting]) -> Iterator[str]:
    """What an intervention takes for granted, and where it leaves what the model has seen."""
    study, questions = model.study, model.generator.questions
    layout, parents = questions.layout, {n.name: n.parents for n in model.generator.network.nodes}
    causes: dict[str, dict[str, None]] = {}
    for setting in chosen:
        column, at = study.columns[setting.column], layout.column_fields[setting.column]
        field, shares = layout.fields[at], questions.ranking[at]
        if not study.modules[column.module].randomised:
            causes.setdefault(column.name, {}).update(dict.fromkeys(parents[field.node]))
        centres = field.likelihood.centres
        wanted = setting.amount + centres * setting.shift
        ends = np.searchsorted(np.cumsum(shares), [5e-4, 1 - 5e-4]).clip(max=len(shares) - 1)
        cells = field.likelihood.cells(wanted.clip(centres[0], centres[-1]))
        low, high = column.variable.range or (0, len(shares) - 1)
        if (held := shares @ ((wanted < low) | (wanted > high))) > _NOTED:
            yield f"{quoted(setting.text)} stops at the range's end for {held:.0%} of patients."
        if (odd := shares @ ((cells < ends[0]) | (cells > ends[1]))) > _NOTED:
            yield (
                f"{quoted(setting.text)} takes {odd:.0%} of patients beyond the values that the "
                "model knows. What follows from it levels off there."
            )
    for name, nodes in causes.items():
        adjusted = ", ".join([*nodes, "the rest of its module"])
        yield (
            f"{name} was not randomised. Its effects are adjusted for {adjusted}. They are causal "
            "only if nothing else sways both it and the outcome, and the edges point the right way."
        )


def _arms(
    study: Study, arms: Sequence[Statements], do: Statements
) -> tuple[pd.Index, list[list[Setting]]]:
    """Each arm's label and settings. In one text, a semicolon parts the statements."""
    arms = [arms] if isinstance(arms, str) else arms
    check_count("arms", len(arms), MOST_ARMS)
    texts = [
        [part for part in (arm.split(";") if isinstance(arm, str) else listed(arm)) if part.strip()]
        for arm in (() if each == UNTOUCHED else each for each in arms)
    ]
    labels = pd.Index([";".join(own) or UNTOUCHED for own in texts])
    if labels.has_duplicates:
        raise FedvambnError(
            f"--arm: {quoted(labels[labels.duplicated()][0])} is given twice. Drop one."
        )
    return labels, [settings(study, [*listed(do), *own]) for own in texts]


def _population(
    model: Model, given: Statements, worlds: Sequence[Sequence[Setting]], notify: Notify
) -> Population:
    population = Population(model.generator, conditions(model.study, given))
    columns = model.study.columns
    refuse_repeated(model.study, (columns[c.column].name for c in population.given), "--given")
    for column in (columns[setting.column] for world in worlds for setting in world):
        refuse_repeated(model.study, [column.name], "--do")
        # Rows are drawn by regression, which is causal only where no row is among the causes.
        module = model.study.modules[column.module]
        if module.role != "baseline" and not module.randomised:
            refuse_rows(model.study, f"To set {column.name}, which is no baseline or arm,")
    notes = [note for world in worlds for note in assumptions(model, world)]
    if population.given and (real := population.share * model.patients) < _THIN:
        notes.append(
            f"About {real:.2g} of the study's patients meet the conditions, so these virtual ones "
            "rest on the model's shape more than on patients like them."
        )
    for note in dict.fromkeys(notes):
        notify(note)
    return population


def _plausible(
    model: Model, population: Population, count: int, seed: int | None
) -> Iterator[tuple[Population, int]]:
    from fedvambn_server.uncertainty.cohorts import Plausible
    from fedvambn_server.uncertainty.replica import replica_of

    plausible = Plausible(replica_of(model))
    for rng in np.random.default_rng(seed).spawn(count):
        yield Population(plausible.draw(rng), population.given), int(rng.integers(2**63))


def _allocated(worlds: Sequence[Cohort], turns: np.typing.NDArray[np.intp]) -> Cohort:
    """Each patient as they are in the arm whose turn it is."""
    if len(worlds) == 1:
        return worlds[0]
    own = turns, np.arange(len(turns))
    values, attended = np.array([w.values for w in worlds]), np.array([w.attended for w in worlds])
    return Cohort(worlds[0].study, values[own], attended[own])
