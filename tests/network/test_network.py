"""Sampling against exact moments, and the checks on a network read from a file."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load, save

from fedvambn_shared.network import DiscreteNode, GaussianNode, Network


def four_nodes():
    normal = np.random.default_rng(0).normal
    a = DiscreteNode("a", (), np.array([[0.3, 0.7]]))
    b = DiscreteNode("b", ("a",), np.array([[0.2, 0.5, 0.3], [0.6, 0.4, 0.0]]))
    x = GaussianNode("x", ("a",), (), normal(size=(2, 2)), np.zeros((2, 0)), normal(size=(2, 2)))
    y = GaussianNode(
        "y", ("a", "b"), ("x",), normal(size=(6, 3)), normal(size=(3, 2)), normal(size=(3, 3))
    )
    return a, b, x, y


def test_draws_match_the_exact_moments():
    """About 160 comparisons at 6 standard errors: correct code fails once in a million seeds."""
    a, b, x, y = nodes = four_nodes()
    n = 200_000
    drawn = Network(nodes).sample(n, np.random.default_rng(1))
    assert drawn["b"].dtype.kind == "i"
    assert drawn["y"].dtype == np.float32
    for k, (i, j) in enumerate(np.ndindex(2, 3)):
        values = np.c_[drawn["x"], drawn["y"]][(drawn["a"] == i) & (drawn["b"] == j)]
        share = a.table[0, i] * b.table[i, j]
        assert abs(len(values) - n * share) <= 6 * np.sqrt(n * share * (1 - share))
        if not share:
            continue
        mean = np.r_[x.intercept[i], y.intercept[k] + y.slopes @ x.intercept[i]]
        root = np.block([[x.root, np.zeros((2, 3))], [y.slopes @ x.root, y.root]])
        white = np.linalg.solve(root, (values - mean).T)
        assert np.abs(white.mean(axis=1)).max() < 6 / np.sqrt(len(values))
        errors = (white @ white.T / len(values) - np.eye(5)) / np.sqrt(1 + np.eye(5))
        assert np.abs(errors).max() < 6 / np.sqrt(len(values))


def test_an_intervention_changes_only_descendants():
    a, b, x, y = four_nodes()
    before = Network((a, b, x, y)).sample(500, np.random.default_rng(2))
    forced = DiscreteNode("b", (), np.array([[0.0, 1, 0]]))
    after = Network((a, forced, x, y)).sample(500, np.random.default_rng(2))
    assert (after["b"] == 1).all()
    assert np.array_equal(after["x"], before["x"])
    unchanged = np.isclose(after["y"], before["y"], atol=1e-5).all(axis=1)
    assert np.array_equal(unchanged, before["b"] == 1)


@pytest.mark.parametrize("n", [0, 1, 50])
def test_a_stored_network_draws_the_same_patients(n):
    network = Network(four_nodes())
    copy = Network.restore(json.loads(json.dumps(network.describe())), load(save(network.arrays())))
    assert copy.edges == (("a", "b"), ("a", "x"), ("a", "y"), ("b", "y"), ("x", "y"))
    first, second = (each.sample(n, np.random.default_rng(3)) for each in (network, copy))
    assert second["y"].shape == (n, 3)
    assert all(np.array_equal(first[name], second[name]) for name in "abxy")


@pytest.mark.parametrize(
    ("position", "change", "message"),
    [
        (0, {"table": np.array([[0.5, 0.6]])}, "add up to 1"),
        (0, {"table": np.array([[-0.5, 1.5]])}, "add up to 1"),
        (0, {"table": np.array([0.5, 0.5])}, "shape"),
        (0, {"parents": ("b",)}, "earlier discrete"),
        (1, {"name": "a"}, "repeated"),
        (1, {"parents": ()}, "shape"),
        (2, {"intercept": np.full((2, 2), np.nan)}, "finite"),
        (2, {"root": np.full((2, 2), 1e300)}, "finite"),
        (3, {"discrete_parents": ("a", "a")}, "twice"),
        (3, {"gaussian_parents": ("y",)}, "earlier Gaussian"),
        (3, {"slopes": np.zeros((2, 3))}, "shape"),
        (3, {"root": np.zeros((3, 2))}, "shape"),
    ],
)
def test_an_invalid_node_is_refused(position, change, message):
    nodes = list(four_nodes())
    nodes[position] = replace(nodes[position], **change)
    with pytest.raises(ValueError, match=message):
        Network(nodes)


junk = st.recursive(
    st.none() | st.integers() | st.sampled_from(["a", "b", "x", "y", "discrete", "gaussian"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=4,
)


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(st.data())
def test_a_damaged_file_is_refused_or_still_samples(data):
    network = Network(four_nodes())
    description, arrays = network.describe(), network.arrays()
    position = data.draw(st.integers(0, 3))
    damage = data.draw(st.sampled_from(["field", "entry", "all", "array"]))
    if damage == "field":
        field = data.draw(st.sampled_from(sorted(description[position])))
        description[position][field] = data.draw(junk)
    elif damage == "entry":
        description[position] = data.draw(junk)
    elif damage == "all":
        description = data.draw(junk)
    else:
        shape = data.draw(st.lists(st.sampled_from([0, 1, 2, 3, 6]), max_size=4))
        arrays[data.draw(st.sampled_from(sorted(arrays)))] = np.full(shape, 0.5)
    try:
        restored = Network.restore(description, arrays)
    except ValueError:
        return
    drawn = restored.sample(5, np.random.default_rng(0))
    assert all(len(values) == 5 and np.isfinite(values).all() for values in drawn.values())
