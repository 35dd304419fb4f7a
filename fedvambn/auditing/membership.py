"""Can someone who holds a model and a patient's record tell whether it was fitted to them?

The attacker also holds other patients of the same population, as a reference for what is usual.
"""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Unpack

import numpy as np
import pandas as pd
from scipy import special, stats

from fedvambn.model import Model, load
from fedvambn_client.reading import ReadOptions, Source, read_cohort
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.likelihoods import Reals
from fedvambn_shared.model.rows import refuse_rows
from fedvambn_shared.study import Study

LEAST_PATIENTS = 40
_MOST_PATIENTS = 20_000  # in each group; more are left out at random
_MOST_VALUES = 20_000_000
_BLOCK = 512  # features, or patients, compared at a time
_RIDGE = 0.3


def audit_membership(
    model: Model | Path | str,
    members: Source,
    others: Source,
    *,
    confidence: float = 0.95,
    **options: Unpack[ReadOptions],
) -> pd.DataFrame:
    """For each attack, the AUC with which it tells `members` from `others`; 0.5 is chance.

    `members` were fitted to. `others` must have been held out of the same population at random, or
    the attacks will tell the populations apart. `ceiling` is the AUC that the model's Gaussian
    noise allows any attack. The result is computed from patient data without noise.
    """
    if not 0.5 <= confidence < 1:
        raise FedvambnError(f"A confidence of {confidence:g} does not fit. Give one such as 0.95.")
    model = model if isinstance(model, Model) else load(model)
    study, rng = model.study, np.random.default_rng(0)
    refuse_rows(study, "The membership test")
    width = sum(len(column.variable.levels) + 2 for column in study.columns)
    most = min(max(_MOST_VALUES // width, LEAST_PATIENTS), _MOST_PATIENTS)
    inside, outside = (
        rng.permutation(read_cohort(study, source, **options).values)[:most]
        for source in (members, others)
    )
    if min(len(inside), len(outside)) < LEAST_PATIENTS:
        raise FedvambnError(
            f"There are {len(inside)} members and {len(outside)} others, too few for a test. "
            f"Give at least {LEAST_PATIENTS} of each."
        )
    reference, outside = np.array_split(outside, 2)
    drawn = np.vstack([cohort.values for cohort in model.fitted.generator.draw(most, seed=0)])
    everyone = np.column_stack(list(features(study, drawn, reference, inside, outside)))
    virtual, usual, suspects = np.split(everyone, [len(drawn), len(drawn) + len(reference)])
    attacks = {
        "moments": _by_moments(suspects, virtual, usual),
        "nearest patient": _distance(suspects, usual) - _distance(suspects, virtual),
    }
    rho = model.fitted.privacy.rho
    return pd.DataFrame(
        {"attack": attack, "members": len(inside), "others": len(outside)}
        | auc(scores[: len(inside)], scores[len(inside) :], confidence)
        | {"ceiling": 1.0 if rho is None else float(special.ndtr(math.sqrt(rho)))}
        for attack, scores in attacks.items()
    )


def auc(members: Reals, others: Reals, confidence: float) -> dict[str, float]:
    """The chance that a member outscores another patient, with DeLong's interval."""
    beaten, beating = _share_below(members, others), _share_below(others, members)
    error = math.sqrt(beaten.var(ddof=1) / len(members) + beating.var(ddof=1) / len(others))
    area, reach = float(beaten.mean()), float(stats.norm.isf((1 - confidence) / 2)) * error
    return {"auc": area, "low": max(area - reach, 0.0), "high": min(area + reach, 1.0)}


def _share_below(values: Reals, among: Reals) -> Reals:
    """Ties count half."""
    ordered = np.sort(among)
    below = np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")
    return below / (2 * max(len(ordered), 1))


def features(study: Study, virtual: Reals, *real: Reals) -> Iterator[Reals]:
    """Ranks, levels and gaps of all the groups in turn, standardised by the virtual patients."""
    for position, column in enumerate(study.columns):
        values = np.concatenate([group[:, position] for group in (virtual, *real)])
        blank, own = np.isnan(values), virtual[:, position]
        if column.variable.type == "categorical":
            features = [values == level for level in range(1, len(column.variable.levels))]
        else:
            features = [np.where(blank, 0.5, _share_below(values, own[~np.isnan(own)]))]
        for feature in (*features, blank):
            seen = feature[: len(virtual)]
            yield (feature - seen.mean()) / max(seen.std(), 0.2)


def _by_moments(suspects: Reals, virtual: Reals, usual: Reals) -> Reals:
    """How far a patient lies in the direction in which the model departs from what is usual."""
    scores = np.zeros(len(suspects))
    for first in range(0, virtual.shape[1], _BLOCK):
        x, v, u = (group[:, first : first + _BLOCK] for group in (suspects, virtual, usual))
        second = v.T @ v / len(v)
        x = np.asarray(np.linalg.solve(second + _RIDGE * np.eye(len(second)), x.T).T, float)
        scores += x @ (v.mean(0) - u.mean(0)) + np.vecdot(x @ (second - u.T @ u / len(u)), x) / 2
    return scores


def _distance(suspects: Reals, patients: Reals) -> Reals:
    """From each suspect to the nearest of these patients."""
    lengths = np.vecdot(patients, patients)
    squares = [
        (lengths - 2 * block @ patients.T).min(axis=1) + np.vecdot(block, block)
        for block in np.split(suspects, range(_BLOCK, len(suspects), _BLOCK))
    ]
    return np.asarray(np.sqrt(np.concatenate(squares).clip(0)))
