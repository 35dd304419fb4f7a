import json
import re

import networkx as nx
import numpy as np
import pytest

from fedvambn import FedvambnError
from fedvambn_server.search import Bic, Gaussian, Statistics, search_together, tabu_search


def test_true_edges_are_strong_and_false_ones_weak(clinic):
    table = clinic.edge_strengths(100)
    assert table.equals(clinic.edge_strengths(100))
    strength = table.set_index(["source", "target"])["strength"]
    true = [("person", "lab@V0"), ("lab@V0", "care"), ("care", "lab@V1"), ("trial", "end")]
    assert (strength[true] > 0.9).all()
    unrelated = table[(table[["source", "target"]] == "odd[name]").any(axis=1)]
    assert unrelated["strength"].sum() / 6 < 0.6  # of its six possible edges; typically 0.3
    assert set(strength.index[table["in_model"]]) == set(clinic.fitted.edges)


def test_every_format_holds_the_models_graph(clinic, tmp_path):
    edges, paths = set(clinic.fitted.edges), {}
    for form in ("graphml", "cytoscape", "dot", "bnlearn", "pgmpy"):
        clinic.export(form, paths.setdefault(form, tmp_path / form), searches=5)
    texts = {form: path.read_text() for form, path in paths.items()}
    for graph in (
        nx.read_graphml(paths["graphml"]),
        nx.cytoscape_graph(json.loads(texts["cytoscape"]) | {"directed": True}),
        nx.node_link_graph(json.loads(texts["pgmpy"]), edges="edges"),
    ):
        assert set(graph.edges) == edges
        assert graph.edges["lab@V0", "lab@V1"]["strength"] == 1
    assert set(re.findall(r'"(.*?)" -> "(.*?)"', texts["dot"])) == edges
    assert texts["dot"].startswith('digraph "clinic \\"A\\"" {')
    families = re.findall(r"\[([^|\]]+)\|?([^\]]*)\]", texts["bnlearn"])
    assert "odd_name_" in dict(families)
    assert sum(len(parents.split(":")) for _, parents in families if parents) == len(edges)
    with pytest.raises(FedvambnError, match="Did you mean 'graphml'"):
        clinic.export("graphm", tmp_path / "none")


def test_pgmpy_reasons_on_the_graph(clinic):
    graph = clinic.to_pgmpy()
    assert set(graph.edges) == set(clinic.fitted.edges)
    assert not graph.is_dconnected("trial", "person")


@pytest.mark.parametrize("seed", range(4))
def test_searches_in_step_end_where_no_move_improves_the_bic(seed):
    rng, n, patients = np.random.default_rng(seed), 7, 300
    sizes, names = rng.integers(1, 5, n), [f"n{node}" for node in range(n)]
    width = sizes.sum()
    mixes = np.eye(width) + rng.normal(0, 0.5, (6, width, width)) * (
        rng.random((6, width, width)) < 0.12
    )
    covariances = mixes @ mixes.mT + 0.1 * np.eye(width)
    allowed, required = rng.random((n, n)) < 0.8, np.zeros((n, n), bool)
    required[2, 0] = True
    penalties = np.tile(np.outer(sizes, sizes) * np.log(patients) / 2, (6, 1, 1))
    found = search_together(
        covariances, sizes, np.full(n, patients), penalties, allowed, required, 5
    )
    nodes, gaps = list(map(Gaussian, names, sizes.tolist())), []
    for covariance, edges in zip(covariances, found, strict=True):
        assert nx.is_directed_acyclic_graph(nx.DiGraph(edges))
        assert edges[2, 0] and not (edges & ~allowed & ~required).any()
        counts, sums = np.array([1.0 * patients]), np.zeros((1, width))
        score = Bic(Statistics(nodes, np.zeros((1, 0), int), counts, sums, covariance=covariance))

        def total(graph, score=score):
            return score.total({names[c]: np.compress(graph[:, c], names) for c in range(n)})

        for a, b in np.argwhere(allowed & ~required & ~np.eye(n, dtype=bool)):
            other = edges.copy()
            other[a, b], other[b, a] = not edges[a, b], False
            if other[2, 0] and nx.is_directed_acyclic_graph(nx.DiGraph(other)):
                assert total(other) <= total(edges) + 1e-6
        pairs = [(names[a], names[b]) for a, b in np.argwhere(allowed)]
        climbed = tabu_search(score, pairs, [("n2", "n0")], patience=0, detours=0)
        gaps.append(total(edges) - score.total(climbed))
    assert np.median(gaps) > -1e-6
