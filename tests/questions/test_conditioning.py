"""The posterior, against SciPy and against sifting a large sample of the generator's own."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import multivariate_normal, truncnorm

from fedvambn_shared.cohort import Cohort
from fedvambn_shared.inference import intervals, transfer
from fedvambn_shared.inference.latent import latent_of
from fedvambn_shared.inference.posterior import Posterior, condition
from fedvambn_shared.network import GaussianNode, Network


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.floats(-50, 50), st.floats(0.01, 20), st.floats(0.01, 0.99))
def test_a_truncated_normal_agrees_with_scipy(low, width, share):
    ends = np.array([low]), np.array([low + width])
    _, mean, variance = intervals.moments(*ends)
    oracle = truncnorm(low, low + width)
    assert mean[0] == pytest.approx(oracle.mean(), abs=1e-6)
    assert variance[0] == pytest.approx(oracle.var(), rel=0.02, abs=1e-6)
    point = intervals.quantile(*ends, np.array([share]))
    assert point[0] == pytest.approx(oracle.ppf(share), abs=1e-6)
    assert intervals.share_below(*ends, point)[0] == pytest.approx(share, abs=1e-5)


def patients(study, count, **known):
    values = np.full((count, len(study.columns)), np.nan)
    for label, value in known.items():
        values[:, study.position(label.replace("_", "@"))] = value
    return Cohort(study, values, np.ones((count, len(study.visits)), bool))


def test_the_probability_of_a_box_agrees_with_scipy(clinic):
    latent, study = latent_of(clinic.fitted.generator), clinic.study
    fields = [latent.layout.column_fields[study.position(c)] for c in ("age", "x@V0", "x@V1")]
    asked = [latent.questions.of_field[field][0] for field in fields]
    low, high = np.full((2, 1, len(latent.questions)), intervals.FAR) * [[[-1]], [[1]]]
    low[0, asked], high[0, asked] = [1, -1, 0.5], [9, 0.2, 9]
    spread = latent.covariance[np.ix_(asked, asked)]
    expected = sum(
        chance
        * multivariate_normal(mean[asked], spread).cdf(high[0, asked], lower_limit=low[0, asked])
        for chance, mean in zip(latent.chances, latent.means, strict=True)
    )
    found = Posterior(latent, low, high, np.zeros(1, int)).log_probability[0]
    assert found == pytest.approx(np.log(expected), abs=0.02)


def test_the_posterior_is_that_of_sifted_patients(clinic, crowd):
    """Bounds are over five standard errors: correct code fails less than once in 100,000 runs."""
    study, cohort = clinic.study, patients(clinic.study, 4000, drug=1, x_V1=1.5)
    alike = crowd[(crowd["drug"] == "yes") & (crowd["x@V1"] == 1.5)]
    rng, parts = np.random.default_rng(0), list(condition(clinic.fitted.generator, cohort))
    filled = np.vstack([next(transfer.drawn(part, posterior, 1, rng)) for part, posterior in parts])
    assert (filled[:, study.position("x@V1")] == 1.5).all()
    for label in ("age", "x@V0"):
        drawn, spread = filled[:, study.position(label)], alike[label].std()
        assert drawn.mean() == pytest.approx(alike[label].mean(), abs=0.16 * spread)
        assert drawn.std() == pytest.approx(spread, rel=0.12)
    for label in ("arm", "blood"):
        shares = alike[label].value_counts(normalize=True, sort=False).to_numpy()
        assert parts[0][1].probabilities(study.position(label))[0] == pytest.approx(
            shares, abs=0.06
        )


def test_a_patient_of_whom_nothing_is_known_gets_the_marginals(clinic, crowd):
    ((_, posterior),) = condition(clinic.fitted.generator, patients(clinic.study, 1))
    shares = crowd["blood"].value_counts(normalize=True, sort=False).to_numpy()
    assert posterior.log_probability[0] == pytest.approx(0, abs=1e-9)
    assert posterior.probabilities(clinic.study.position("blood"))[0] == pytest.approx(
        shares, abs=0.03
    )


def with_edges_only_within_modules(generator):
    """The edges from the arm stay, so the parts depend on each other where it is unknown."""
    questions, nodes = generator.questions, []
    for node in generator.network.nodes:
        if isinstance(node, GaussianNode):
            module = questions.field_of(node.name).module
            kept = {p: questions.field_of(p).module == module for p in node.gaussian_parents}
            columns = np.array([kept[p] for p in kept for _ in questions.of_node[p]], bool)
            parents = tuple(parent for parent in kept if kept[parent])
            node = replace(node, gaussian_parents=parents, slopes=node.slopes[:, columns])
        nodes.append(node)
    return replace(generator, network=Network(tuple(nodes)))


@pytest.mark.parametrize("known", [{}, {"age": 70, "x_V1": 1.5, "blood": 1}, {"drug": 1, "arm": 0}])
def test_independent_parts_give_what_the_whole_gives(clinic, monkeypatch, known):
    """The draws' bounds are over six standard errors: correct code fails once in a million."""
    found = []
    for least in 10**6, 1:
        monkeypatch.setattr("fedvambn_shared.inference.latent._LEAST_PART", least)
        generator = with_edges_only_within_modules(clinic.fitted.generator)
        found += [each for _, each in condition(generator, patients(clinic.study, 1, **known))]
    whole, split = found
    assert len(whole.latent.parts) == 1 < len(split.latent.parts)
    questions = range(len(whole.latent.questions))
    for fact in (
        lambda posterior: posterior.log_probability,
        lambda posterior: posterior.variances(questions),
        *(Posterior.means, Posterior.codes, Posterior.surprise),
    ):
        np.testing.assert_allclose(fact(split), fact(whole), atol=0.02)
    rng = np.random.default_rng(0)
    drawn, wanted = (posterior.scores(rng, 20_000)[:, 0] for posterior in (split, whole))
    np.testing.assert_allclose(drawn.mean(1), wanted.mean(1), atol=0.07)
    np.testing.assert_allclose(np.cov(drawn), np.cov(wanted), atol=0.1)
