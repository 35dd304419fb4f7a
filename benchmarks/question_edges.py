"""Whether edge strength tells true edges from false ones, and its speed beside bnlearn's.

Run with OMP_NUM_THREADS=1. Times are CPU seconds.
"""

import argparse
import itertools
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu
from search import mixed_rows

import fedvambn
from fedvambn_shared.study.graph import allowed_edges

PATIENTS = 2000
BNLEARN = """
library(bnlearn)
arguments <- commandArgs(TRUE)
rows <- read.csv(arguments[1], stringsAsFactors = TRUE)
searches <- as.integer(arguments[2])
cat(sum(system.time(boot.strength(rows, R = searches, algorithm = "tabu"))[1:2]))
"""


def auc(
    model: fedvambn.Model, true: frozenset[tuple[str, str]], searches: int
) -> tuple[float, float]:
    """Over the pairs of modules that may be joined: of the strengths, and of the model's edges."""
    pairs = sorted({tuple(sorted(edge)) for edge in allowed_edges(model.study)})
    real = np.array([pair in true or pair[::-1] in true for pair in pairs])
    table = model.edge_strengths(searches)
    table.index = [
        tuple(sorted(edge)) for edge in zip(table["source"], table["target"], strict=True)
    ]
    found = []
    for column in ("strength", "in_model"):
        scores = np.array([float(table[column].to_dict().get(pair, 0)) for pair in pairs])
        found.append(
            mannwhitneyu(scores[real], scores[~real]).statistic / real.sum() / (~real).sum()
        )
    return found[0], found[1]


def plain_graph(seed: int, modules: int = 12) -> tuple[dict, pd.DataFrame, frozenset]:
    """Each module is a number and a yes/no that follows it. The number has up to three parents."""
    rng, rows, fields, edges = np.random.default_rng(seed), pd.DataFrame(), {}, set()
    for node in range(modules):
        value = rng.normal(size=PATIENTS)
        for parent in rng.permutation(node)[: rng.integers(4)]:
            value += rng.uniform(0.25, 0.7) * rng.choice([-1, 1]) * rows[f"x{parent}"].to_numpy()
            edges.add((f"m{parent}", f"m{node}"))
        rows[f"x{node}"] = value / value.std()
        rows[f"y{node}"] = 1 * (rows[f"x{node}"] + rng.normal(size=PATIENTS) > 0.5)
        variables = {
            f"x{node}": {"type": "real", "range": [-6, 6]},
            f"y{node}": {"type": "categorical", "levels": [0, 1]},
        }
        fields[f"m{node}"] = {"role": "history", "variables": variables}
    shuffled = {name: fields[name] for name in map(str, rng.permutation(list(fields)))}
    rows = rows.assign(patient=rows.index, site=rows.index % 3)
    return {"name": "plain", "patient": "patient", "modules": shuffled}, rows, frozenset(edges)


def clinical_graph(seed: int) -> tuple[object, pd.DataFrame, frozenset]:
    """The simulator's: with gaps, rules between answers, and weak, bent and U-shaped edges."""
    trial = fedvambn.simulate(PATIENTS, 10, 30, 0, 3, seed)
    return trial.study, trial.table(), trial.truth.edges


def separation(kinds: list[str], graphs: int, searches: int) -> None:
    for kind, seed in itertools.product(kinds, range(graphs)):
        study, rows, true = {"plain": plain_graph, "clinical": clinical_graph}[kind](seed)
        model = fedvambn.fit(study, rows, epsilon=3, split_by="site", notify=len)
        ours, own = auc(model, true, searches)
        print(f"{kind} {seed}: AUC {ours:.3f}; of the model's edges {own:.3f}", flush=True)


def speed(rscript: str, searches: int, theirs: int) -> None:
    """Each of 60 mixed columns is a module of its own, and every edge is allowed."""
    for discrete in (10, 20, 30):
        rows = mixed_rows(0, discrete)
        modules = {}
        for name, column in rows.items():
            variable = (
                {"type": "real", "range": [-10, 10]}
                if column.dtype == float
                else {"type": "categorical", "levels": sorted(set(column))}
            )
            modules[f"m{name}"] = {"role": "history", "variables": {name: variable}}
        study = {"name": "mixed", "patient": "patient", "modules": modules}
        model = fedvambn.fit(study, rows.reset_index(names="patient"), no_privacy=True)
        start = time.process_time()
        model.edge_strengths(1)  # what is done once must not be scaled up
        ready = time.process_time()
        model.edge_strengths(searches)
        ours = ready - start + (time.process_time() - ready) * 1000 / searches
        with tempfile.TemporaryDirectory() as folder:
            table, script = Path(folder, "rows.csv"), Path(folder, "boot.R")
            rows.to_csv(table, index=False)
            script.write_text(BNLEARN)
            answer = subprocess.check_output([rscript, script, table, str(theirs)], text=True)
        other = float(answer) * 1000 / theirs
        print(
            f"{discrete} discrete nodes, per 1,000 searches: {ours:.1f} s, "
            f"boot.strength {other:.0f} s, {other / ours:.1f} times as fast",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", type=int, default=3, help="of each kind")
    parser.add_argument("--kinds", nargs="+", default=["plain", "clinical"])
    parser.add_argument("--searches", type=int, default=1000)
    parser.add_argument("--rscript", help="time the searches instead; an Rscript with bnlearn")
    parser.add_argument("--their-searches", type=int, default=1000, help="fewer are scaled up")
    options = parser.parse_args()
    if options.rscript:
        speed(options.rscript, options.searches, options.their_searches)
    else:
        separation(options.kinds, options.graphs, options.searches)
