"""Single cells: whether clusters are the true types, and whether virtual cells have those types.

    python benchmarks/cells.py planted
    FEDVAMBN_DATA=FOLDER python benchmarks/cells.py mixology [CODES.npy]
    python benchmarks/cells.py speed

CODES.npy is what `scvi_peer.py` wrote. Every method's codes are clustered as `embed` clusters
cells: once finding the number of types, and once told it.
"""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import tomli_w
from planted_cells import Design, planted, study_of
from scipy.spatial.distance import cdist
from shortcut import PooledSites
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score

import fedvambn
from fedvambn.subtyping import MOST_SUBTYPES
from fedvambn.subtyping.cell_types import cell_types
from fedvambn_client.reading import read_cohort
from fedvambn_server.learning import learn
from fedvambn_shared.study import parse_study

DESIGNS = range(1000, 1040)  # none of these had a part in choosing the rule
PRIVATE_FITS = 5


def read_mixology(data):
    """In the columns of `planted`."""
    folder = Path(data) / "scrna_mixology"
    cells = pd.read_csv(folder / "cells.csv")
    notes = {"cell": cells["cell"], "batch": cells["protocol"].factorize()[0]}
    notes |= {"kind": cells["cell_line_demuxlet"], "doublet": cells["demuxlet_cls"] == "DBL"}
    return pd.DataFrame(notes).merge(pd.read_csv(folder / "counts.csv.gz"))


def study_for(table, latents=10):
    return parse_study(study_of(table.columns[4:], sorted(set(table["batch"].tolist())), latents))


def quick_fit(table, epsilon, seed, latents=10):
    study = study_for(table, latents)
    sites = PooledSites(read_cohort(study, table), 2, epsilon, seed)
    return learn(study, sites, seed, lambda stage, done: None).expression


def rows_of(table, study):
    return read_cohort(study, table).stacked()[1]


def logs(counts):
    return np.log1p(counts / counts.sum(1, keepdims=True).clip(1) * 1e4)


def clusters(codes, table, count=None):
    batches = table["batch"].to_numpy()
    return cell_types(codes.astype(float), batches, count, MOST_SUBTYPES, 0).argmax(1)


def likeness(table, expression):
    """Of ten virtual cells for each real one, with its batch and library. No code is looked at.

    A cell has the type of the nearest true centre, in the real cells' first principal components.
    It is clearly of that type if it lies less than a quarter of the way to any other centre.
    """
    rows, first = rows_of(table, expression.study), len(expression.study.columns)
    real = logs(rows[:, first:])
    centre = pd.DataFrame(real).groupby(table["batch"].to_numpy()).transform("mean").to_numpy()
    real -= centre
    axes = PCA(10, random_state=0).fit(real)
    types = pd.DataFrame(axes.transform(real)).groupby(table["kind"].to_numpy()).mean().to_numpy()

    def placed(cells):
        squares = cdist(axes.transform(cells), types, "sqeuclidean")
        own, apart = squares.argmin(1), cdist(types, types, "sqeuclidean")
        clear = (squares - squares.min(1, keepdims=True) >= apart[own] / 2).all(1)
        return np.bincount(own, minlength=len(types)) / len(cells), clear.mean()

    shares, clear = placed(real)
    found = {"clear, real": clear}
    pairs = np.triu_indices(real.shape[1], 1)
    for prior, model in {
        "normal": replace(expression, mixture=None),
        "mixture": expression,
    }.items():
        rng = np.random.default_rng(0)
        virtual = np.vstack(
            [logs(model.draw(rows[:, :first], rng)[:, first:]) - centre for _ in range(10)]
        )
        own, found[f"clear, {prior}"] = placed(virtual)
        with np.errstate(invalid="ignore"):  # a gene may have no count at all
            truth, guess = (np.nan_to_num(np.corrcoef(own.T)[pairs]) for own in (real, virtual))
        found[f"shares, {prior}"] = np.abs(own - shares).sum() / 2
        found[f"correlation, {prior}"] = np.linalg.norm(guess - truth) / np.linalg.norm(truth)
    return found


def on_planted():
    found = []
    for seed in DESIGNS:
        design = Design.random(seed)
        table = planted(design, seed)
        for epsilon in (0, 8):
            expression = quick_fit(table, epsilon, seed)
            types = clusters(expression.codes(rows_of(table, expression.study)), table)
            single, more = ~table["doublet"], types.max() + 1 - design.types
            own = {"epsilon": epsilon, "cells": design.cells, "fits": 1}
            own |= {"right": more == 0, "too few": more < 0, "too many": more > 0}
            own["index"] = adjusted_rand_score(table["kind"][single], types[single])
            found.append(own | likeness(table, expression))
    table = pd.DataFrame(found)
    how = dict.fromkeys(table.columns[2:6], "sum") | dict.fromkeys(table.columns[6:], "mean")
    for keys in (["epsilon"], ["epsilon", "cells"]):
        print(table.groupby(keys).agg(how).T.round(3).to_string())


def on_mixology(peer=None):
    table, codes, virtual = read_mixology(os.environ["FEDVAMBN_DATA"]), {}, {}
    study = study_for(table)
    fits = {f"epsilon 8, fit {n + 1}": {"epsilon": 8} for n in range(PRIVATE_FITS)}
    for name, privacy in ({"no privacy": {"no_privacy": True}} | fits).items():
        expression = fedvambn.fit(study, table, split_by="batch", **privacy).fitted.expression
        codes[name] = expression.codes(rows_of(table, study))
        virtual[name] = likeness(table, expression)
    codes["PCA"] = PCA(10, random_state=0).fit_transform(logs(table.iloc[:, 4:].to_numpy()))
    if peer:
        codes["scvi-tools"] = np.load(peer)
    rows = {}
    for method, own in codes.items():
        found, told = clusters(own, table), clusters(own, table, 3)
        rows[method] = {"clusters": found.max() + 1} | {
            f"{truth}{suffix}": adjusted_rand_score(table[truth], types)
            for suffix, types in (("", found), (", told 3", told))
            for truth in ("kind", "batch")
        }
    for figures in rows, virtual:
        print(pd.DataFrame(figures).T.round(3).to_string())


def speed():
    table = planted(Design(types=7, cells=50_000, genes=2000, depth=2), 0)
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(f"{folder}/cells.csv", index=False)
        Path(folder, "study.toml").write_text(tomli_w.dumps(study_of(table.columns[4:], [0, 1])))
        for words in (
            "fit study.toml cells.csv --epsilon 8 --out model.vambn",
            "embed model.vambn cells.csv --clusters --out codes.csv",
        ):
            start = time.perf_counter()
            command = [sys.executable, "-m", "fedvambn", *words.split()]
            process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
            used = os.wait4(process.pid, 0)[2]
            print(
                f"{words}: {time.perf_counter() - start:.0f} s, "
                f"{used.ru_utime + used.ru_stime:.0f} s of CPU, {used.ru_maxrss / 1e6:.1f} GB"
            )
        types = pd.read_csv(f"{folder}/codes.csv")["subtype"]
    print(f"{types.max()} types, index {adjusted_rand_score(table['kind'], types):.3f}")


if __name__ == "__main__":
    {"planted": on_planted, "mixology": on_mixology, "speed": speed}[sys.argv[1]](*sys.argv[2:])
