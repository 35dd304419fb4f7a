"""The score and the search, against least squares on rows, brute force, pgmpy and bnlearn."""

import itertools
import math
import os
from functools import cache
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import multivariate_normal

from fedvambn_server.search import Bic, Discrete, Gaussian, Statistics, tabu_search

seeded = settings(max_examples=40, deadline=None, derandomize=True, database=None)
seeds = st.integers(0, 2**32 - 1)


def make_rows(kinds, seed, n=300):
    """Dependent columns a, b, ...: discrete for each "d" in `kinds`, Gaussian for each "g"."""
    rng = np.random.default_rng(seed)
    columns, signals = {}, []
    for name, kind in zip("abcdefghijkl", kinds, strict=False):
        value = rng.normal(size=n)
        for signal in signals:
            value += (rng.random() < 0.6) * rng.uniform(-1, 1) * signal
        if kind == "d":
            value = np.digitize(value, [-0.5, 0.5][: rng.integers(1, 3)])
        columns[name] = value
        signals.append((value - value.mean()) / value.std())
    return pd.DataFrame(columns)


def row_score(rows, child, parents, shared=False):
    """BIC by least squares on the rows. `child` and `parents` are lists of columns."""
    factors = [name for name in parents if rows[name].dtype.kind != "f"]
    inputs = [name for name in parents if name not in factors]
    configurations = math.prod(rows[name].nunique() for name in factors)
    groups = [group for _, group in rows.groupby(factors)] if factors else [rows]
    size, fit = len(child), 0.0
    spread = size * (size + 1) / 2
    if rows[child[0]].dtype.kind != "f":
        free = configurations * (rows[child[0]].nunique() - 1)
        for group in groups:
            counts = group[child[0]].value_counts()
            fit += (counts * np.log(counts / len(group))).sum()
        return fit - free * math.log(len(rows)) / 2
    if shared:
        free = size * (configurations + len(inputs)) + spread
        dummies = np.array([rows.index.isin(group.index) for group in groups]).T
        problems = [(np.c_[dummies, rows[inputs]], rows[child].to_numpy())]
    else:
        free = configurations * (size * (1 + len(inputs)) + spread)
        problems = [(np.c_[np.ones(len(g)), g[inputs]], g[child].to_numpy()) for g in groups]
    for x, y in problems:
        freedom = len(y) if shared else len(y) - x.shape[1]
        if freedom < size:
            return -math.inf
        errors = y - x @ np.linalg.lstsq(x, y)[0]
        fit += multivariate_normal(cov=errors.T @ errors / freedom).logpdf(errors).sum()
    return fit - free * math.log(len(rows)) / 2


def is_acyclic(graph):
    try:
        TopologicalSorter(graph).prepare()
    except CycleError:
        return False
    return True


def edges_of(graph):
    return {(parent, child) for child, parents in graph.items() for parent in parents}


def graph_of(names, edges):
    return {name: tuple(sorted(p for p, child in edges if child == name)) for name in names}


@cache
def four_node_graphs():
    choices = [((), ((a, b),), ((b, a),)) for a, b in itertools.combinations("abcd", 2)]
    graphs = [graph_of("abcd", sum(edges, ())) for edges in itertools.product(*choices)]
    return [graph for graph in graphs if is_acyclic(graph)]


def possible_edges(rows):
    gaussian = set(rows.select_dtypes(float))
    pairs = itertools.permutations(rows, 2)
    return {
        (parent, child) for parent, child in pairs if child in gaussian or parent not in gaussian
    }


@pytest.mark.parametrize("kinds", ["gggg", "dggg", "gdgd", "ddgg", "dddg", "dddd"])
@pytest.mark.parametrize("seed", range(4))
def test_scores_and_search_agree_with_brute_force(kinds, seed):
    rows = make_rows(kinds, seed)
    score = Bic(Statistics.from_rows(rows))
    oracle = cache(lambda child, parents: row_score(rows, [child], list(parents)))
    assert len(four_node_graphs()) == 543
    possible = possible_edges(rows)
    graphs = [graph for graph in four_node_graphs() if edges_of(graph) <= possible]
    expected = [sum(oracle(*family) for family in graph.items()) for graph in graphs]
    assert [score.total(graph) for graph in graphs] == pytest.approx(expected, abs=1e-6)
    assert score.total(tabu_search(score)) == pytest.approx(max(expected), abs=1e-6)


def test_scores_agree_with_pgmpy():
    estimators = pytest.importorskip("pgmpy.estimators")
    rows = make_rows("dddggg", 0)
    ours = Bic(Statistics.from_rows(rows))
    tables = estimators.BIC(rows[["a", "b", "c"]].astype(str))
    lines = estimators.BICGauss(rows[["d", "e", "f"]])
    n = len(rows)
    for count in range(3):
        parents = ["a", "b"][:count]
        assert ours.family("c", parents) == pytest.approx(tables.local_score("c", parents))
        # pgmpy divides the residual sum of squares by n, and bnlearn by n - count - 1.
        unbiasing = n / 2 * math.log(1 - (count + 1) / n) + (count + 1) / 2
        parents = ["d", "e"][:count]
        theirs = lines.local_score("f", parents)
        assert ours.family("f", parents) == pytest.approx(theirs + unbiasing)


VECTORS = {"a": "a", "b": "b", "u": "cd", "v": "e", "w": "fgh", "x": "ij"}


def vector_statistics(rows, shared):
    flat = Statistics.from_rows(rows)
    nodes = [*flat.nodes[:2], *(Gaussian(name, len(VECTORS[name])) for name in "uvwx")]
    common = nodes, flat.configurations, flat.counts, flat.sums
    if not shared:
        return Statistics(*common, flat.products)
    within = flat.products.sum(axis=0) - flat.sums.T @ (flat.sums / flat.counts[:, None])
    return Statistics(*common, covariance=within / len(rows))


@seeded
@given(seeds, st.sampled_from("uvwx"), st.sets(st.sampled_from("abuvwx")), st.booleans())
def test_every_neighbour_of_a_vector_family_scores_as_its_rows_do(seed, child, parents, shared):
    rows = make_rows("ddgggggggg", seed, n=150)
    score = Bic(vector_statistics(rows, shared))
    parents = parents - {child}
    others = [name for name in VECTORS if name != child]

    def expected(names):
        columns = [column for name in names for column in VECTORS[name]]
        return pytest.approx(row_score(rows, list(VECTORS[child]), columns, shared), abs=1e-4)

    def places(names):
        return tuple(sorted(score.positions[name] for name in names))

    current, toggled = score.neighbours(score.positions[child], places(parents), places(others))
    assert current == expected(parents)
    if current > -math.inf:
        for name in others:
            assert toggled[score.positions[name]] == expected(parents ^ {name})


def test_patients_and_parameters_replace_the_counted_ones():
    correlation = np.array([[1, 0, 0.6], [0, 1, 0], [0.6, 0, 1]])
    nodes = [Gaussian("x", 2), Gaussian("y")]
    statistics = Statistics(
        nodes, np.zeros((1, 0), int), np.array([900.5]), np.zeros((1, 3)), covariance=correlation
    )
    score = Bic(statistics, patients={"y": 40}, parameters={("x", "y"): 0.5})
    gain = score.family("y", ["x"]) - score.family("y")
    assert gain == pytest.approx(-20 * math.log(1 - 0.36) - 0.5 * math.log(40) / 2)
    assert tabu_search(score, [("x", "y")])["y"] == ("x",)
    assert tabu_search(Bic(statistics, patients={"y": 4}), [("x", "y")])["y"] == ()
    assert tabu_search(Bic(statistics, parameters={("x", "y"): 60}), [("x", "y")])["y"] == ()


def test_the_published_network_is_found():
    if "FEDVAMBN_DATA" not in os.environ:
        pytest.skip("FEDVAMBN_DATA is not set")
    folder = Path(os.environ["FEDVAMBN_DATA"]) / "clgaussian_test"
    rows = pd.read_csv(folder / "clgaussian_test.csv")
    score = Bic(Statistics.from_rows(rows))
    found = tabu_search(score)
    # Every edge of this network is compelled, so its equivalence class holds only itself.
    truth = set(pd.read_csv(folder / "arcs.csv").itertuples(index=False, name=None))
    assert edges_of(found) == truth
    assert score.total(found) == pytest.approx(-20291.322, abs=1e-3)
    assert score.total({}) == pytest.approx(-60733.612, abs=1e-3)


def test_tabu_crosses_a_valley_where_hill_climbing_stops():
    """With c = a xor b, no single edge helps, and two into one node fit exactly."""
    cells = np.array([[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]])
    nodes = [Discrete(name, 2) for name in "abc"]
    score = Bic(Statistics(nodes, cells, np.full(4, 50.5), np.zeros((4, 0)), np.zeros((4, 0, 0))))
    assert not edges_of(tabu_search(score, patience=0, detours=0))
    assert sorted(map(len, tabu_search(score, detours=0).values())) == [0, 0, 2]


def test_detours_mend_graphs_that_tabu_steps_leave_stuck():
    scores = [Bic(Statistics.from_rows(make_rows("ddddgggggggg", seed))) for seed in range(6)]
    gains = [s.total(tabu_search(s)) - s.total(tabu_search(s, detours=0)) for s in scores]
    assert min(gains) >= 0
    assert max(gains) > 5


@seeded
@given(seeds, st.integers(1, 20))
def test_a_singular_covariance_is_searched(seed, rank):
    rng = np.random.default_rng(seed)
    nodes = [Gaussian(f"n{size}", size) for size in range(1, 7)]
    root = rng.normal(size=(21, rank))
    one_cell = np.zeros((1, 0), int), np.array([500.0]), np.zeros((1, 21))
    statistics = Statistics(nodes, *one_cell, covariance=root @ root.T)
    score = Bic(statistics)
    assert math.isfinite(found := score.total(tabu_search(score))) and found > score.total({})


@seeded
@given(seeds, st.text("dg", min_size=1, max_size=8))
def test_the_result_keeps_to_its_constraints_and_no_single_move_improves_it(seed, kinds):
    rng = np.random.default_rng(seed)
    rows = make_rows(kinds, seed)
    possible = sorted(possible_edges(rows))
    allowed = {edge for edge in itertools.permutations(rows, 2) if rng.random() < 0.7}
    required = set([edge for edge in possible if edge[0] > edge[1] and rng.random() < 0.1][:2])
    legal = allowed & set(possible) | required
    score = Bic(Statistics.from_rows(rows))
    found = tabu_search(score, allowed, required)
    edges, order = edges_of(found), list(found)
    assert required <= edges <= legal
    assert sorted(order) == list(rows)
    assert all(order.index(parent) < order.index(child) for parent, child in edges)
    assert found == tabu_search(Bic(Statistics.from_rows(rows)), allowed, required)
    assert score.total(found) >= score.total(
        tabu_search(score, allowed, required, patience=0, detours=0)
    )
    moves = [{edge} for edge in legal] + [{edge, edge[::-1]} for edge in edges]
    for changed in (edges ^ move for move in moves):
        if required <= changed <= legal and is_acyclic(graph := graph_of(rows, changed)):
            assert score.total(graph) <= score.total(found) + 1e-6


@pytest.mark.parametrize(
    ("required", "message"),
    [
        ([("b", "c"), ("c", "b")], "cycle"),
        ([("b", "b")], "cycle"),
        ([("b", "a")], "cannot be a parent"),
        ([("b", "z")], "unknown node"),
        ([("a", "b")], "too few patients"),
    ],
)
def test_impossible_requirements_are_refused(required, message):
    rows = make_rows("dgg", 0).assign(a=[1] + [0] * 299)
    with pytest.raises(ValueError, match=message):
        tabu_search(Bic(Statistics.from_rows(rows)), required=required)


def test_constant_repeated_and_far_off_columns_do_no_harm():
    rows = make_rows("dgg", 1)
    plain = Bic(Statistics.from_rows(rows)).family("c", "ab")
    assert Bic(Statistics.from_rows(rows.assign(b=rows.b + 1e9))).family("c", "ab") == (
        pytest.approx(plain)
    )
    edges = edges_of(tabu_search(Bic(Statistics.from_rows(rows.assign(copy=rows.b, one="only")))))
    assert edges & {("b", "copy"), ("copy", "b")}


@pytest.mark.parametrize(
    "change",
    [
        {"counts": np.array([-1.0, 5])},
        {"sums": np.full((2, 1), np.nan)},
        {"covariance": np.eye(2)},
        {"covariance": None},
        {"configurations": np.array([[0], [2]])},
        {"nodes": [Discrete("a", 2), Gaussian("a")]},
    ],
)
def test_inconsistent_statistics_are_refused(change):
    fields = {
        "nodes": [Discrete("a", 2), Gaussian("x")],
        "configurations": np.array([[0], [1]]),
        "counts": np.array([0.0, 5]),
        "sums": np.zeros((2, 1)),
        "covariance": np.eye(1),
    }
    assert math.isfinite(Bic(Statistics(**fields)).family("x", "a"))
    with pytest.raises(ValueError):
        Statistics(**fields | change)
