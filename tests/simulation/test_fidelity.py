import json
import os
import subprocess
import sys
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from fedvambn_shared.fidelity import errors
from fedvambn_shared.simulation import simulate
from fedvambn_shared.table import to_table, write_csv


def two_cohorts(seed, visits):
    """One real column is empty, one virtual column is empty and another is constant."""
    cohort = simulate(700, 4, 9, visits, seed=seed).cohort
    real, virtual = cohort[np.arange(200)], cohort[np.arange(200, 700)]
    outcomes = {cohort.study.position(effect.outcome) for effect in cohort.study.effects}
    spare = [at for at in range(len(cohort.study.columns) - 1) if at not in outcomes]
    real.values[:, spare[0]] = virtual.values[:, spare[1]] = np.nan
    constant = virtual.values[:, spare[2]]
    constant[~np.isnan(constant)] = np.nanmax(constant)
    return real, virtual


def slowly(real, virtual):
    """Each measure from its definition, one column or pair at a time."""
    study = real.study
    a, b = pd.DataFrame(real.values), pd.DataFrame(virtual.values)
    variables = {at: c.variable for at, c in enumerate(study.columns) if a[at].count()}

    def variation(x, y):
        shares = (x.value_counts() / len(x)).sub(y.value_counts() / len(y), fill_value=0)
        return shares.abs().sum() / 2

    def distance(at):
        x, y = a[at].dropna(), b[at].dropna()
        if y.empty:
            return 1
        unordered = variables[at].type == "categorical"
        return variation(x, y) if unordered else stats.ks_2samp(x, y, method="asymp").statistic

    def correlations(frame, fewest):
        features = {}
        for at, variable in variables.items():
            if variable.type == "categorical" and len(variable.levels) > 2:
                for level in range(len(variable.levels)):
                    features[at, level] = 1 - (frame[at] - level).abs().clip(upper=1)
            else:
                features[at, -1] = frame[at].rank()
        return pd.DataFrame(features).corr(min_periods=fewest).to_numpy()

    def binned(frame, at):
        values = frame[at]
        if not variables[at].levels:
            ordered = np.sort(a[at].dropna())
            cuts = [ordered[int(fifth / 5 * (len(ordered) - 1))] for fifth in range(1, 5)]
            values = values * 0 + sum(values > cut for cut in cuts)
        return values.fillna(-1)

    x, y = (pd.DataFrame({at: binned(frame, at) for at in variables}) for frame in (a, b))
    truth = correlations(a, 30)
    gap = truth - np.nan_to_num(correlations(b, 2))
    diagonal = np.nansum(np.diag(truth))
    np.fill_diagonal(gap, 0)
    misses = []
    for effect in study.effects:
        outcome, group = study.position(effect.outcome), study.position(effect.group)
        first, second = map(study.columns[group].variable.levels.index, effect.contrast)
        ours, theirs = (frame.groupby(group)[outcome] for frame in (a, b))
        shift = (theirs.mean() - ours.mean()).reindex([first, second])
        misses.append(
            (shift[first] - shift[second]) ** 2 / (ours.sem()[[first, second]] ** 2).sum()
        )
    return {
        "marginal": np.mean([distance(at) for at in variables]),
        "missing": np.abs(a.count() / len(a) - b.count() / len(b)).mean(),
        "correlation": np.sqrt(np.nansum(gap**2) / (np.nansum(truth**2) - diagonal)),
        "frobenius": np.sqrt(np.nansum(gap**2) / np.nansum(truth**2)),
        "pairs": np.mean([variation(x[[*p]], y[[*p]]) for p in combinations(variables, 2)]),
        "effect": np.sqrt(np.mean(misses)),
    }


@settings(max_examples=8, derandomize=True, deadline=None)
@given(seed=st.integers(0, 10**6), visits=st.sampled_from([0, 2]))
def test_errors_equal_their_definitions(seed, visits):
    cohort = simulate(700, 4, 9, visits, seed=seed).cohort
    real, virtual = cohort[:200], cohort[200:]
    assert errors(real, virtual) == pytest.approx(slowly(real, virtual))


def test_a_copy_scores_zero_and_independent_columns_about_one():
    real = simulate(5000, seed=1).cohort
    assert list(errors(real, real).values()) == pytest.approx([0] * 6, abs=1e-12)
    shuffled = replace(real, values=np.random.default_rng(0).permuted(real.values, axis=0))
    found = errors(real, shuffled)
    assert (found["marginal"], found["correlation"]) == pytest.approx((0, 1), abs=0.05)


@pytest.mark.skipif("FEDVAMBN_JUDGE" not in os.environ, reason="FEDVAMBN_JUDGE is not set")
@pytest.mark.parametrize("visits", [0, 3])
def test_errors_equal_those_of_an_independent_judge(tmp_path, visits):
    """The judge takes STUDY REAL VIRTUAL, and prints the errors as JSON with four decimals."""
    real, virtual = two_cohorts(5, visits)
    paths = [tmp_path / name for name in ("study.toml", "real.csv", "virtual.csv")]
    paths[0].write_text(tomli_w.dumps(real.study.model_dump(exclude_defaults=True)))
    for cohort, path in zip((real, virtual), paths[1:], strict=True):
        write_csv(real.study, [to_table(cohort)], path)
    judged = json.loads(
        subprocess.check_output([sys.executable, os.environ["FEDVAMBN_JUDGE"], *paths])
    )
    assert errors(real, virtual) == pytest.approx(judged, abs=1e-4)
