"""Time the tabu search from rows beside bnlearn's, or on large vector nodes.

Run with OMP_NUM_THREADS=1. Times are CPU seconds, the median of the repeats.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from fedvambn_server.search import Bic, Discrete, Gaussian, Statistics, tabu_search

REPEATS = 5
BNLEARN = """
library(bnlearn)
arguments <- commandArgs(TRUE)
rows <- read.csv(arguments[1], stringsAsFactors = TRUE)
seconds <- c()
for (i in seq_len(as.integer(arguments[2])))
  seconds[i] <- sum(system.time(graph <- tabu(rows, score = "bic-cg"))[1:2])
cat(format(c(median(seconds), score(graph, rows, type = "bic-cg")), digits = 15), t(arcs(graph)))
"""


def mixed_rows(seed: int, discrete: int, nodes: int = 60, patients: int = 600) -> pd.DataFrame:
    """Rows from a random network in which a node has up to three parents."""
    rng = np.random.default_rng(seed)
    signals, columns = np.zeros((nodes, patients)), {}
    for node in range(nodes):
        parents = rng.permutation(node)[: rng.integers(4)]
        weights = rng.uniform(0.4, 1, len(parents)) * rng.choice([-1, 1], len(parents))
        column = value = weights @ signals[parents] + rng.normal(size=patients)
        if node < discrete:
            value = pd.qcut(value, int(rng.integers(2, 5)), labels=False)
            column = np.array(list("abcd"))[value]
        signals[node], columns[f"n{node}"] = (value - value.mean()) / value.std(), column
    return pd.DataFrame(columns).iloc[:, rng.permutation(nodes)]


def beside_bnlearn(rscript: str) -> None:
    print("discrete  seed  seconds  bnlearn  speed-up        BIC  less bnlearn's")
    results = []
    for discrete in (10, 20, 30):
        for seed in range(5):
            with tempfile.TemporaryDirectory() as folder:
                table, script = Path(folder, "rows.csv"), Path(folder, "tabu.R")
                mixed_rows(seed, discrete).to_csv(table, index=False)
                script.write_text(BNLEARN)
                command = [rscript, str(script), str(table), str(REPEATS)]
                answer = subprocess.check_output(command, text=True).split()
                rows = pd.read_csv(table)
            times = []
            for _ in range(REPEATS):
                start = time.process_time()
                score = Bic(Statistics.from_rows(rows))
                graph = tabu_search(score)
                times.append(time.process_time() - start)
            their_seconds, their_bic = map(float, answer[:2])
            arcs = list(zip(answer[2::2], answer[3::2], strict=True))
            their_graph = {name: [p for p, child in arcs if child == name] for name in graph}
            if abs(score.total(their_graph) - their_bic) > 1e-4:
                raise SystemExit("The two programs give bnlearn's graph different scores.")
            seconds, bic = np.median(times), score.total(graph)
            results.append((their_seconds / seconds, bic - their_bic))
            print(
                f"{discrete:8} {seed:5} {seconds:8.3f} {their_seconds:8.3f}"
                f" {their_seconds / seconds:9.1f} {bic:10.1f} {bic - their_bic:15.1f}"
            )
    print(pd.DataFrame(results, columns=["speed-up", "BIC less bnlearn's"]).describe().round(1))


def vectors(count: int, degree: int) -> None:
    """Nodes of 1 to 30 dimensions, 10 on average, with `degree` parents among all before them."""
    rng = np.random.default_rng(0)
    sizes = np.minimum(rng.geometric(0.095, count), 30)
    spans = np.split(np.arange(sizes.sum()), sizes.cumsum()[:-1])
    names = [f"n{node}" for node in range(count)]
    root, truth = np.eye(sizes.sum()), set()
    for node in range(1, count):
        for parent in rng.permutation(node)[:degree]:
            slopes = rng.normal(size=(sizes[node], sizes[parent])) / np.sqrt(sizes[parent] * degree)
            root[spans[node]] += 0.7 * slopes @ root[spans[parent]]
            truth.add((names[parent], names[node]))
    nodes: list[Discrete | Gaussian] = [Discrete("arm", 3), *map(Gaussian, names, sizes.tolist())]
    counts = np.full(3, 1000.0)
    sums = 100 * rng.normal(size=(3, len(root)))
    statistics = Statistics(nodes, np.arange(3)[:, None], counts, sums, covariance=root @ root.T)
    allowed = [(p, child) for i, child in enumerate(names) for p in ["arm", *names[:i]]]
    start = time.process_time()
    graph = tabu_search(Bic(statistics, parameters=dict.fromkeys(allowed, 3.0)), allowed)
    seconds = time.process_time() - start
    found = {(p, child) for child in graph for p in graph[child] if p != "arm"}
    print(
        f"{count} nodes, {len(root)} dimensions, {degree} parents each: {seconds:.1f} s,"
        f" {len(found)} edges, {len(found & truth)} of the {len(truth)} true ones"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rscript", default="Rscript", help="an Rscript that has bnlearn")
    parser.add_argument("--vectors", action="store_true", help="time large vector nodes instead")
    options = parser.parse_args()
    if options.vectors:
        for shape in ((40, 5), (100, 20), (400, 5), (400, 20)):
            vectors(*shape)
    else:
        beside_bnlearn(options.rscript)
