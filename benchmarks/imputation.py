"""Imputation on the four tables of the HI-VAE paper (Nazabal et al. 2018), beside scikit-learn.

FEDVAMBN_DATA=folder python benchmarks/imputation.py [METHOD ...]

Each method sees a table with a fifth of its cells hidden, and nothing else. The error is the
paper's: for each column over its hidden cells, then the mean over columns. It is averaged over
the paper's three masks, or over those in MASKS, such as MASKS=1.
KNNImputer's time grows with the square of the rows, so it takes its neighbours from the whole table
but is scored on a random sample of the rows where there are more than KNN_ROWS.
"""

import os
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from shortcut import start_fit
from sklearn import config_context
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer

from fedvambn_client.reading import read_cohort
from fedvambn_shared.inference.guesses import best_guesses
from fedvambn_shared.inference.posterior import condition
from fedvambn_shared.study import parse_study
from fedvambn_shared.table import to_table

TABLES = ("Breast", "Wine", "Adult", "defaultCredit")
MASKS = os.environ.get("MASKS", "1,2,3").split(",")
SITES = 4
KNN_ROWS = 4000
TYPES = {"cat": "categorical", "pos": "positive"}


class Table:
    """Levels are numbered from 0 in sorted order. All variables are in one module."""

    def __init__(self, name):
        self.folder = Path(os.environ["FEDVAMBN_DATA"]) / "hivae_benchmark" / name
        self.types = pd.read_csv(self.folder / "data_types.csv")
        self.truth = self._read("data").astype(float).add_prefix("v")
        self.variables = {}
        for (label, values), kind in zip(self.truth.items(), self.types["type"], strict=True):
            variable = {"type": TYPES.get(kind, kind)}
            if kind in ("cat", "ordinal"):
                self.truth[label] = values.rank(method="dense") - 1
                variable["levels"] = list(range(values.nunique()))
            else:
                variable["range"] = [float(values.min()), float(values.max())]
                variable["decimals"] = next(
                    (d for d in range(5) if values.round(d).equals(values)), 5
                )
                variable["range"] = np.round(variable["range"], variable["decimals"]).tolist()
            self.variables[label] = variable
        modules = {"all": {"role": "baseline", "variables": self.variables}}
        self.study = parse_study({"name": name, "patient": "row", "modules": modules})

    def _read(self, stem):
        return pd.read_csv(next(self.folder.glob(f"{stem}.csv*")), header=None)

    def masked(self, mask):
        hidden = np.zeros(self.truth.shape, bool)
        hidden[tuple(self._read(f"Missing20_{mask}").to_numpy().T - 1)] = True
        return self.truth.mask(hidden)

    def error(self, masked, filled):
        found = []
        for (label, truth), (kind, levels, _) in zip(
            self.truth.items(), self.types.to_numpy(), strict=True
        ):
            hidden = masked[label].isna() & truth.notna() & truth.index.isin(filled.index)
            wrong = (filled[label].astype(float) - truth)[hidden]
            assert wrong.notna().all()
            if kind == "cat":
                found.append((wrong != 0).mean())
            elif kind == "ordinal":
                found.append(wrong.abs().mean() / levels)
            else:
                found.append(np.sqrt((wrong**2).mean()) / (truth.max() - truth.min()))
        return np.mean(found)


def mean_or_mode(table, masked):
    return masked.fillna(
        {
            label: values.mode()[0] if "levels" in table.variables[label] else values.mean()
            for label, values in masked.items()
        }
    )


def peer(imputer, most, table, masked):
    """Numbers are standardised and categories one-hot, which suits both imputers best."""
    parts = {}
    for label, values in masked.items():
        if table.variables[label]["type"] == "categorical":
            parts[label] = pd.get_dummies(values, dtype=float).mask(values.isna(), axis=0)
        else:
            parts[label] = ((values - values.mean()) / values.std()).to_frame(0.0)
    wide = pd.concat(parts, axis=1)
    with warnings.catch_warnings(action="ignore"), config_context(working_memory=32):
        imputer.fit(wide.to_numpy())
        wide = wide.sample(min(most, len(wide)), random_state=0)
        wide[:] = imputer.transform(wide.to_numpy())
    filled = {}
    for label, values in masked.items():
        kind = table.variables[label]["type"]
        if kind == "categorical":
            filled[label] = wide[label].idxmax(axis=1)
        else:
            guess = wide[label][0.0] * values.std() + values.mean()
            guess = guess.clip(values.min(), values.max())
            filled[label] = guess.round() if kind == "ordinal" else guess
    return pd.DataFrame(filled)


def ours(epsilon, table, masked):
    cohort = read_cohort(table.study, masked.assign(row=masked.index))
    generator = start_fit(cohort, SITES, epsilon, 0).run()
    tables = [to_table(best_guesses(*chunk)) for chunk in condition(generator, cohort)]
    return pd.concat(tables, ignore_index=True)


METHODS = {
    "mean/mode": mean_or_mode,
    "KNNImputer": partial(peer, KNNImputer(), KNN_ROWS),
    "IterativeImputer": partial(peer, IterativeImputer(random_state=0), np.inf),
    "no-privacy": partial(ours, None),
    "epsilon-8": partial(ours, 8),
    "epsilon-1": partial(ours, 1),
}


def main():
    tables = [Table(name) for name in TABLES]
    print(f"{'':18}", *(f"{name:>14}" for name in (*TABLES, "mean")))
    for method in sys.argv[1:] or METHODS:
        errors = [
            np.mean([t.error(m, METHODS[method](t, m)) for m in map(t.masked, MASKS)])
            for t in tables
        ]
        print(f"{method:18}", *(f"{e:14.4f}" for e in (*errors, np.mean(errors))), flush=True)


if __name__ == "__main__":
    main()
