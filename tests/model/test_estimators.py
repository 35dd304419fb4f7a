"""The coordinator's parts, each beside a closed form or brute force. All draws are seeded."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import minimize
from scipy.stats import ks_2samp, multivariate_normal, norm

from fedvambn_server.estimation.allocation import precisions
from fedvambn_server.estimation.density import Readings, estimate_shares, first_guess, waves
from fedvambn_server.estimation.gates import gate_rates
from fedvambn_server.estimation.links import Graph, Links
from fedvambn_server.estimation.outline import Outline
from fedvambn_server.estimation.ranks import Ranks, contrasts, hermite
from fedvambn_server.estimation.releases import Release
from fedvambn_server.estimation.shrinkage import shrink_matrix
from fedvambn_server.estimation.terms import Terms
from fedvambn_shared.cohort import Cohort
from fedvambn_shared.generation.questions import Questions
from fedvambn_shared.layout import layout_of
from fedvambn_shared.likelihoods import likelihood_of
from fedvambn_shared.simulation import simulate
from fedvambn_shared.statistics import Sums
from fedvambn_shared.statistics.lookups import Lookups, Matrix
from fedvambn_shared.study import Variable, parse_study


@pytest.fixture(scope="module")
def trial():
    cohort = simulate(1500, 5, 12, 4, seed=5).cohort
    layout = layout_of(cohort.study)
    cells = layout.encode(cohort)
    counts = [
        np.bincount(row[row >= 0], minlength=field.likelihood.size)
        for row, field in zip(cells, layout.fields, strict=True)
    ]
    return Questions(layout, [count / count.sum() for count in counts]), cells


@settings(derandomize=True, deadline=None, max_examples=25)
@given(seed=st.integers(0, 10**6), budget=st.floats(0.1, 50))
def test_no_other_division_of_a_budget_leaves_less_error(seed, budget):
    importance, variance, cost = np.random.default_rng(seed).uniform(0.1, 3, (3, 5))
    found = precisions(importance, variance, cost, budget)

    def error(precision):
        return importance @ (1 / (1 / variance + precision))

    spend = {"type": "eq", "fun": lambda precision: precision @ cost - budget}
    best = minimize(error, budget / cost / 5, bounds=[(0, None)] * 5, constraints=spend)
    assert found @ cost == pytest.approx(budget)
    assert error(found) <= best.fun + 1e-6


@pytest.mark.parametrize("correlation", [-0.6, 0.2, 0.7])
def test_hermite_series_gives_the_bivariate_normal_covariance(correlation):
    a, b = (hermite(np.array([0.0, 1.0]), np.array([p, 1 - p])) for p in (0.3, 0.85))
    normal = multivariate_normal(cov=[[1, correlation], [correlation, 1]], seed=0)
    exact = normal.cdf(norm.ppf([0.3, 0.85])) - 0.3 * 0.85
    assert a * b @ correlation ** np.arange(1, len(a) + 1) == pytest.approx(exact, abs=1e-4)


@pytest.mark.parametrize("pooled", [True, False])
def test_each_entry_is_its_pattern_times_the_products_of_scores(trial, pooled):
    questions, cells = trial
    ranks = Ranks(questions, cells.shape[1])
    products, both = ranks.second_moments(cells)
    everything = ~np.eye(len(questions), dtype=bool)
    terms = Terms(ranks, both, everything, pooled)
    measured = terms.statistic(np.ones(len(terms))).of_cells(cells).mean(1, dtype=float)
    assert pooled == all(len(kind.first) for kind in terms.kinds.values())
    for term in range(0, len(terms), 1 if pooled else 17):
        pattern = terms.correlations(np.eye(1, len(terms), term)[0])
        least_squares = (pattern * products).sum() / (pattern**2 * both).sum()
        assert measured[term] == pytest.approx(least_squares, abs=2e-4)


def test_the_network_draws_the_covariance_of_its_links(trial):
    """The limit is over six standard errors; correct code fails once in a million seeds."""
    questions, _ = trial
    outline, rng = Outline(questions), np.random.default_rng(0)
    graph = Graph(outline, outline.saturated())
    slopes = rng.normal(0, 0.12, graph.mask.shape) * graph.mask
    links = Links.of(graph, slopes, np.ones(len(slopes)))
    nodes = links.network(list(questions.ranking)).sample(200_000, rng)
    scores = np.empty((len(questions), 200_000))
    for name, asked in questions.of_node.items():
        values, field = nodes[name], questions[asked[0]].field
        scores[asked] = (contrasts(questions, field)[values] if values.ndim == 1 else values).T
    assert any(values.ndim == 1 for values in nodes.values())
    assert np.abs(np.cov(scores) - links.covariance).max() < 0.02
    for refit in (Links.regressed, Links.factored):
        np.testing.assert_allclose(refit(graph, links.covariance).slopes, links.slopes, atol=1e-8)


def test_virtual_patients_undo_the_bias_of_a_hard_clip():
    rng = np.random.default_rng(0)
    table = np.array([0.0, 1.0, 5.0])
    real, virtual = (
        rng.choice(3, (2, 50_000), p=p).astype(np.int16)
        for p in ([0.6, 0.3, 0.1], [0.62, 0.29, 0.09])
    )
    mix = Matrix.of(sparse.eye_array(2, format="csr"))
    statistic = Sums(lookups=Lookups.of([(0, table), (1, table)]), mix=mix)
    vectors = statistic.of_cells(real)
    total = vectors @ (2 / np.maximum(np.linalg.norm(vectors, axis=0), 2))
    mean, variance = Release(statistic, 2.0, total, 0.0).means(virtual, 50_000)
    truth = vectors.mean(1)
    assert (total / 50_000 < truth - 0.3).all()
    assert (np.abs(mean - truth) < np.minimum(0.02, 2 * np.sqrt(variance))).all()


def test_shrinking_halves_the_squared_error_on_a_sparse_network():
    rng, size = np.random.default_rng(0), 40
    slopes = np.tril(rng.normal(0, 0.6, (size, size)) * (rng.random((size, size)) < 0.06), -1)
    root = np.linalg.inv(np.eye(size) - slopes)
    root /= np.linalg.norm(root, axis=1, keepdims=True)
    truth = root @ root.T - np.eye(size)
    noise = np.triu(rng.normal(0, 0.08, truth.shape), 1)
    mean, variance = shrink_matrix(
        truth + noise + noise.T, np.full(truth.shape, 0.08**2), 0 * truth
    )
    error = ((mean - truth) ** 2).sum()
    assert error < (noise**2).sum()  # which is half that of the symmetric readings
    assert 0.5 < error / variance.sum() < 2


def test_a_gate_that_looks_shut_is_shut_and_an_odd_visit_stays_odd():
    assert gate_rates(np.array([0.01, -0.02, 0.005]), np.full(3, 0.02**2))[0].tolist() == [0, 0, 0]
    rates, _ = gate_rates(np.array([0.1, 0.97, 0.12, 0.09]), np.full(4, 0.02**2))
    np.testing.assert_allclose(rates, [0.1, 0.97, 0.1, 0.1], atol=0.025)


def test_exact_readings_give_back_a_density_with_two_humps_and_a_pile():
    likelihood = likelihood_of(Variable(type="real", range=(0, 200), decimals=0))
    truth = norm.pdf(likelihood.centres, 60, 8) + norm.pdf(likelihood.centres, 120, 15)
    truth = np.r_[0.2, 0.8 * truth[1:] / truth[1:].sum()]
    tables = np.vstack([waves(first_guess(likelihood), 30), np.eye(1, 201)])
    readings = Readings(np.ones((31, 1)), tables, tables @ truth, np.full(31, 1e-8))
    piles = np.eye(1, 201)[0] * 0.2
    (found,) = estimate_shares(likelihood, readings, first_guess(likelihood), piles, 1e5)
    assert np.abs(np.cumsum(found - truth)).max() < 0.003


def test_piles_in_mid_range_and_values_in_a_corner_are_found(imitate):
    """Data and samples are seeded. Without noise, the distances are about 0.01."""
    rng, n = np.random.default_rng(0), 2000
    columns = [
        *(
            (np.where(rng.random(n) < share, 40, rng.normal(40, 12, n)), [-20, top])
            for share, top in ((0.5, 450), (0.7, 700), (0.85, 900), (0.6, 1000))
        ),
        *((25 * rng.lognormal(size=n) * (rng.random(n) > 0.25), [0, top]) for top in (3500, 9000)),
        *((30 * rng.gamma(shape, size=n), [-3400, 3400]) for shape in (0.6, 1.5)),
    ]
    variables = {
        f"x{at}": {"type": "real", "range": ends, "decimals": 0}
        for at, (_, ends) in enumerate(columns)
    }
    module = {"role": "baseline", "variables": variables}
    study = parse_study({"name": "wide", "patient": "id", "modules": {"all": module}})
    real = Cohort(study, np.column_stack([x.round() for x, _ in columns]), np.zeros((n, 0), bool))
    distances = ks_2samp(real.values, imitate(real, None).values, method="asymp")[0]
    assert distances.max() < 0.06
