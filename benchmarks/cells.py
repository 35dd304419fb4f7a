"""Whether clusters of single cells follow the cell lines and not the protocols.

    FEDVAMBN_DATA=FOLDER python benchmarks/cells.py [CODES.npy]

CODES.npy is what `scvi_peer.py` wrote. Every method's codes are clustered as `embed` clusters
cells: once finding the number of types, and once told that there are 3. Doublets are kept.
"""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score

import fedvambn
from fedvambn.subtyping import MOST_SUBTYPES
from fedvambn.subtyping.cells import count_types
from fedvambn.subtyping.mixture import memberships

folder = Path(os.environ["FEDVAMBN_DATA"]) / "scrna_mixology"
counts, cells = pd.read_csv(folder / "counts.csv.gz"), pd.read_csv(folder / "cells.csv")
genes, table = list(counts.columns[1:]), counts.merge(cells[["cell", "protocol"]])
variables = {
    "protocol": {"type": "categorical", "levels": ["celseq2", "dropseq"]},
    "library": {"type": "count", "range": [0, 1_000_000]},
}
study = {
    "name": "mixology",
    "patient": "cell",
    "cells": {"unit": "cell", "genes": genes, "library": "library", "batch": "protocol"},
    "modules": {"cell": {"role": "baseline", "variables": variables}},
}


def ours(**privacy):
    model = fedvambn.fit(study, table, split_by="protocol", **privacy)
    return [model.subtypes(table, count).table["subtype"] for count in (None, 3)]


def theirs(codes):
    found = count_types(codes, MOST_SUBTYPES, 0)
    return [memberships(codes[None], [count], 0).argmax(1) for count in (found, 3)]


def components(logs):
    return theirs(PCA(10, random_state=0).fit_transform(logs))


logs = np.log1p(counts[genes].div(counts[genes].sum(axis=1), axis=0) * 1e4)
clusters = {
    "fedvambn, no privacy": ours(no_privacy=True),
    "fedvambn, epsilon 8": ours(epsilon=8),
    "PCA": components(logs),
    "PCA, protocols centred": components(logs - logs.groupby(cells["protocol"]).transform("mean")),
}
if sys.argv[1:]:
    clusters["scvi-tools"] = theirs(np.load(sys.argv[1]).astype(float))
rows = {
    method: {
        "clusters": len(set(found)),
        "lines": adjusted_rand_score(cells["cell_line_demuxlet"], found),
        "protocols": adjusted_rand_score(cells["protocol"], found),
        "lines, told 3": adjusted_rand_score(cells["cell_line_demuxlet"], told),
        "protocols, told 3": adjusted_rand_score(cells["protocol"], told),
    }
    for method, (found, told) in clusters.items()
}
print(pd.DataFrame(rows).T.round(3).to_string())
