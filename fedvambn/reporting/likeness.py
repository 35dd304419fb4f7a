"""Whether virtual patients can be told from real ones, and whether they come too close."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from fedvambn.auditing.membership import auc, features
from fedvambn_shared.cohort import Cohort
from fedvambn_shared.likelihoods import Reals
from fedvambn_shared.table import rounded

FEWEST = 20  # real patients for a classifier
_MOST = 5000  # patients in each group; more are left out at random
_FOLDS = 5
_TREE_WORK = 600  # columns that a split may look at
_BLOCK = 512


def _written(cohort: Cohort) -> Reals:
    """As a file would hold them, so that surplus decimals cannot give a real patient away."""
    columns = zip(cohort.values.T, cohort.study.columns, strict=True)
    return np.column_stack([rounded(values, column.variable) for values, column in columns])


def some(cohort: Cohort, most: int = _MOST) -> Cohort:
    return cohort[np.random.default_rng(0).permutation(len(cohort))[:most]]


def classifier_auc(real: Cohort, virtual: Cohort) -> dict[str, float]:
    """The cross-validated AUC of boosted trees, with its 95% interval. 0.5 is chance."""
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.model_selection import StratifiedKFold

    count = min(len(real), len(virtual), _MOST)
    if count < FEWEST:
        return dict.fromkeys(("auc", "low", "high"), np.nan)
    values = np.vstack([_written(some(cohort, count)) for cohort in (real, virtual)])
    # A gap becomes a value below all others, which also serves a column with nothing else.
    lowest = [(column.variable.range or (0,))[0] - 1 for column in real.study.columns]
    values = np.where(np.isnan(values), lowest, values)
    is_real, scores = np.arange(2 * count) < count, np.zeros(2 * count)
    trees = HistGradientBoostingClassifier(
        max_iter=60,
        learning_rate=0.15,
        max_depth=4,
        max_bins=63,
        min_samples_leaf=min(20, count // 4),
        max_features=min(_TREE_WORK / values.shape[1], 1.0),
        early_stopping=False,
        random_state=0,
    )
    folds = StratifiedKFold(_FOLDS, shuffle=True, random_state=0)
    with threadpool_limits(1):  # on a busy machine, threads make it ten times as slow
        for train, test in folds.split(values, is_real):
            scores[test] = trees.fit(values[train], is_real[train]).decision_function(values[test])
    return auc(scores[is_real], scores[~is_real], 0.95)


@dataclass(frozen=True, eq=False)
class Nearness:
    distances: dict[str, Reals]  # from each patient of a group to the nearest (other) real one
    copies: int  # virtual patients who equal a real one in every column
    compared: int  # of so many
    twins: float  # the share of real patients who equal another real one


def nearness(real: Cohort, virtual: Cohort, test: Cohort | None) -> Nearness:
    """Distances are root mean squares over standardised ranks, levels and gaps."""
    groups = {"virtual": virtual, "real": real} | ({} if test is None else {"test": test})
    own = [
        _written(some(c, min(_MOST, 5_000_000 // len(c.study.columns)))) for c in groups.values()
    ]
    everyone = np.column_stack([each.astype(np.float32) for each in features(real.study, *own)])
    points = dict(
        zip(groups, np.split(everyone, np.cumsum([len(v) for v in own])[:-1]), strict=True)
    )
    targets, distances = points["real"], {}
    for name in groups:
        least = []
        for start in range(0, len(points[name]), _BLOCK):
            block = points[name][start : start + _BLOCK]
            squares = np.vecdot(targets, targets) - 2 * block @ targets.T
            if name == "real":
                np.fill_diagonal(squares[:, start:], np.inf)
            least.append(squares.min(axis=1) + np.vecdot(block, block))
        distances[name] = np.sqrt(np.concatenate(least).clip(0).astype(float) / everyone.shape[1])
    ours, theirs = (
        pd.util.hash_pandas_object(
            pd.DataFrame(np.nan_to_num(_written(c), nan=np.inf)), index=False
        )
        for c in (real, virtual)
    )
    twins = float(ours.duplicated(keep=False).mean())
    return Nearness(distances, int(theirs.isin(ours).sum()), len(virtual), twins)
