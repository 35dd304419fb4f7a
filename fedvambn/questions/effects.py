"""Effects with honest intervals, and the rule that combines analyses of several cohorts."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit

from fedvambn_server.uncertainty.effects import estimate
from fedvambn_server.uncertainty.replica import replica_of
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.inference.statements import level_of
from fedvambn_shared.model import Model
from fedvambn_shared.model.rows import refuse_repeated
from fedvambn_shared.progress import Notify
from fedvambn_shared.spelling import quoted
from fedvambn_shared.study import Study
from fedvambn_shared.study.schema import Effect

COLUMNS = [
    *("outcome", "group", "contrast", "measure", "estimate", "low", "high", "p"),
    *("sampling_error", "noise_error", "adjusted_for"),
]


def effects(
    model: Model,
    outcome: str | None,
    group: str | None,
    contrast: Sequence[object] | None,
    adjusted: bool,
    notify: Notify,
) -> pd.DataFrame:
    study = model.study
    refuse_repeated(study, filter(None, (outcome, group)), "effects")
    asked = _asked(study, outcome, group, contrast)
    rows = [estimate(replica_of(model), effect, adjusted).row() for effect in asked]
    for label in dict.fromkeys(effect.group for effect in asked):
        if study.modules[study.columns[study.position(label)].module].randomised:
            continue
        notify(
            f"{label} was not randomised. The adjusted effect is causal only if the study measured "
            "all that sways both it and the outcome."
            if adjusted
            else f"{label} was not randomised, so its groups may differ for other reasons. "
            "--adjusted allows for the measured ones."
        )
    return pd.DataFrame(rows, columns=COLUMNS)


def _asked(
    study: Study, outcome: str | None, group: str | None, contrast: Sequence[object] | None
) -> list[Effect]:
    """What is not named is taken from the declared effects."""
    if group is None and (outcome or contrast):
        groups = {effect.group for effect in study.effects} or {
            column.label
            for column in study.columns
            if study.modules[column.module].role == "treatment"
        }
        if len(groups) != 1:
            raise FedvambnError("Name the variable whose levels are to be compared, with --group.")
        group = groups.pop()
    declared = [effect for effect in study.effects if group in (None, effect.group)]
    pairs = list(dict.fromkeys((effect.group, effect.contrast) for effect in declared))
    if group is not None:
        column = study.columns[study.position(group)]
        levels = column.variable.levels
        if not levels:
            raise FedvambnError(
                f"--group: {quoted(group)} is a number. Name a variable with levels."
            )
        if contrast is None:
            pairs = pairs or [(group, (level, levels[0])) for level in levels[1:]]
        elif isinstance(contrast, str) or len(contrast) != 2:
            raise FedvambnError(
                "--contrast: name two levels. The effect is the first less the second."
            )
        else:
            first, second = (levels[level_of("--contrast", column, str(c))] for c in contrast)
            pairs = [(group, (first, second))]
    if outcome is not None:
        return [Effect.model_construct(outcome=outcome, group=g, contrast=c) for g, c in pairs]
    outcomes = [*dict.fromkeys(e.outcome for e in declared or study.effects), *study.endpoints]
    if group is not None and not outcomes:
        raise FedvambnError("The study declares no effects. Name a column with --outcome.")
    if declared and contrast is None:
        outcomes = list(study.endpoints)
    else:
        declared = []
    return declared + [Effect(outcome=o, group=g, contrast=c) for o in outcomes for g, c in pairs]


def combine(estimates: ArrayLike, errors: ArrayLike) -> dict[str, float]:
    """One estimate with its 95% interval, from the same analysis of each of several cohorts.

    `errors` are the standard errors that the analysis gave in each cohort. The spread between the
    cohorts, less the part that comes from their finite size, is the uncertainty (Raghunathan,
    Reiter and Rubin's rule for fully synthetic data). Where that difference is too unsure, nothing
    is taken off.
    """
    values, within = np.asarray(estimates, float), np.asarray(errors, float) ** 2
    if values.ndim != 1 or len(values) < 2 or within.shape != values.shape:
        raise FedvambnError("Give an estimate and a standard error for each of 2 or more cohorts.")
    if not np.isfinite([values, within]).all():
        raise FedvambnError("An estimate or a standard error is not finite. Check that analysis.")
    count, mean = len(values), float(values.mean())
    between = (1 + 1 / count) * float(values.var(ddof=1)) + 1e-300
    rules = [(between, count - 1.0)]
    if (kept := 1 - within.mean() / between) > 0.5:
        rules.append((between * kept, max((count - 1) * kept**2, 1)))
    half, variance, freedom = min((stdtrit(df, 0.975) * np.sqrt(v), v, df) for v, df in rules)
    return {
        "estimate": mean,
        "low": float(mean - half),
        "high": float(mean + half),
        "p": float(2 * stdtr(freedom, -abs(mean) / np.sqrt(variance))),
        "error": float(np.sqrt(variance)),
    }
