"""The model of gene counts, against SciPy, and on cells with planted types.

Fits without noise vary only by the coordinator's virtual cells and starting point. Going by a
handful of runs, false alarms are estimated at under 1 in 100.
"""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit, softmax
from sklearn.metrics import adjusted_rand_score

import fedvambn
from fedvambn_client.privacy.ledger import Ledger
from fedvambn_client.reading import read_cohort
from fedvambn_shared.model.expression import SIZE_PRECISION, Expression
from fedvambn_shared.privacy.plan import Budget, Terms
from fedvambn_shared.study import parse_study

GENES = [f"g{number}" for number in range(80)]
VARIABLES = {
    "run": {"type": "categorical", "levels": ["a", "b"]},
    "reads": {"type": "count", "range": [0, 100_000]},
}


def fields(unit="patient", **more):
    cells = {"unit": unit, "genes": GENES, "library": "reads", "batch": "run", "latents": 4}
    return {
        "name": "s",
        "patient": "cell" if unit == "cell" else "donor",
        "cells": cells | more,
        "modules": {"m": {"role": "baseline", "repeated": True, "variables": VARIABLES}},
    }


def planted(count=600, types=3):
    """Batches and depths differ more than types do. The first gene drops out in 30% of cells."""
    rng = np.random.default_rng(0)
    kind, donor = rng.integers(types, size=count), np.arange(count) // 15
    logs = 0.7 * rng.normal(size=(types, 80))[kind] + rng.normal(size=(2, 80))[donor % 2]
    logs[:, 0] = 1.5
    means = softmax(logs, axis=1) * rng.lognormal(7.5, 0.6, (count, 1))
    counts = rng.negative_binomial(5, 5 / (5 + means))
    counts[:, 0] *= rng.random(count) > 0.3
    notes = {"cell": [f"c{n}" for n in range(count)], "donor": donor, "kind": kind}
    notes["run"] = np.array(["a", "b"])[donor % 2]
    return pd.concat([pd.DataFrame(notes), pd.DataFrame(counts, columns=GENES)], axis=1)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("cells") / "model"
    fedvambn.fit(fields(), planted(), no_privacy=True, out=path)
    return fedvambn.load(path)


@pytest.fixture
def expression():
    rng = np.random.default_rng(1)
    levels, loadings = rng.normal(-4.5, 1, (2, 80)), rng.normal(0, 0.4, (4, 80))
    return Expression(parse_study(fields()), levels, loadings, *rng.normal([[1], [-2]], 1, (2, 80)))


def log_likelihood(model, counts, means):
    size, zero = np.exp(model.tightness), expit(model.dropout)
    mass = stats.nbinom.pmf(counts, size, size / (size + means))
    return np.log((1 - zero) * mass + zero * (counts == 0))


def test_gradients_are_those_of_the_zero_inflated_negative_binomial(expression):
    rng, step = np.random.default_rng(2), 1e-6
    counts, means = rng.poisson(2, (5, 80)).astype(float), rng.gamma(2, 1, (5, 80))
    moved = [log_likelihood(expression, counts, means * np.exp(step))] + [
        log_likelihood(replace(expression, **{n: getattr(expression, n) + step}), counts, means)
        for n in ("tightness", "dropout")
    ]
    slopes = (moved - log_likelihood(expression, counts, means)) / step
    assert expression.gradients(counts, means) == pytest.approx(slopes, abs=1e-4)


def test_a_code_is_the_posterior_mode(expression):
    rows = expression.draw(np.array([[0.0, 900], [1, 4000]]), np.random.default_rng(3))
    for row, code in zip(rows, expression.encode(rows)[0], strict=True):

        def cost(own, row=row):
            logs = expression.levels[int(row[0])] + own[0] + own[1:] @ expression.loadings
            fit = log_likelihood(expression, row[2:], (row[1] + 1) * np.exp(logs)).sum()
            return (SIZE_PRECISION * own[0] ** 2 + own[1:] @ own[1:]) / 2 - fit

        assert code == pytest.approx(optimize.minimize(cost, np.zeros(5)).x[1:], abs=0.02)


def test_the_fit_finds_dispersion_and_dropout(model):
    fitted = model.fitted.expression
    assert np.exp(np.median(fitted.tightness)) == pytest.approx(5, rel=0.25)
    assert expit(fitted.dropout[0]) == pytest.approx(0.3, abs=0.07)
    assert expit(fitted.dropout[1:]).max() < 0.1


def test_clusters_are_types_and_not_batches_or_depths(model):
    table = planted().sample(frac=1, random_state=0)
    codes = model.subtypes(table).table
    assert codes["donor"].astype(int).tolist() == table["donor"].tolist()
    assert adjusted_rand_score(table["kind"], codes["subtype"]) > 0.95
    for nuisance in table["run"] == "a", np.log(table[GENES].sum(axis=1)):
        assert codes[["z1", "z2"]].corrwith(pd.Series(nuisance.to_numpy())).abs().max() < 0.15


def test_virtual_cells_have_the_batches_levels_and_can_be_read(model):
    real, virtual = planted(), model.sample(150, seed=0)
    assert 8 <= len(virtual) / 150 < 16
    assert (virtual["reads"] == virtual[GENES].sum(axis=1)).all()
    assert (virtual.groupby("donor")["run"].nunique() == 1).mean() > 0.9
    a, b = (np.log1p(t[GENES]).groupby(t["run"].astype(str)).mean() for t in (real, virtual))
    assert (a - b).abs().mean(axis=None) < 0.2
    assert len(read_cohort(model.study, virtual)) == 150


def test_a_private_fit_of_cells_finds_types_and_says_whom_it_protects():
    """The types lie far apart beside the noise. False alarms: estimated at under 1 in 100."""
    table = planted(1500)
    model = fedvambn.fit(fields("cell"), table, epsilon=8, notify=lambda note: None)
    codes = model.subtypes(table).table
    assert adjusted_rand_score(table["kind"], codes["subtype"]) > 0.9
    assert "NOT for a donor" in model.promise()
    assert len(model.sample(7)) == 7


@pytest.mark.parametrize(
    ("study", "words"),
    [
        (fields(None), "say whom privacy protects"),
        (fields(library="run"), "no variable of type count"),
        (fields(batch="rum"), "run"),
        (fields(genes=[*GENES, "g1"]), "names two columns"),
    ],
)
def test_mistakes_in_the_study(study, words):
    with pytest.raises(fedvambn.FedvambnError, match=words):
        parse_study(study)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda t: t.assign(donor=t["cell"]), "that column names cells"),
        (lambda t: t.assign(g5=t["g5"] / 7), "raw counts"),
        (lambda t: t.drop(columns="g5"), "no column 'g5'"),
        (lambda t: t.assign(run=None), "has no run"),
    ],
)
def test_mistakes_in_the_counts(change, words):
    with pytest.raises(fedvambn.FedvambnError, match=words):
        fedvambn.check(fields(), change(planted(45)))


def test_counts_and_annotations_may_be_two_files(tmp_path):
    table, study = planted(30), parse_study(fields("cell"))
    table[["cell", *GENES]].to_csv(tmp_path / "counts.csv", index=False)
    table[["cell", "run"]][::-1].to_csv(tmp_path / "cells.csv", index=False)
    joined = read_cohort(study, fedvambn.join(tmp_path / "counts.csv", tmp_path / "cells.csv"))
    np.testing.assert_equal(joined.stacked(), read_cohort(study, table).stacked())


@pytest.mark.parametrize("unit", ["patient", "cell"])
def test_anndata_is_read_like_a_table(tmp_path, unit):
    anndata, sparse = pytest.importorskip("anndata"), pytest.importorskip("scipy.sparse")
    table, study = planted(30), parse_study(fields(unit))
    named = table.set_index(table["cell"].to_numpy(object))
    data = anndata.AnnData(np.log1p(named[GENES[::-1]]), named[["donor", "run"]])
    data.layers["counts"] = sparse.csr_matrix(named[GENES[::-1]].to_numpy(np.float32))
    data.write_h5ad(tmp_path / "cells.h5ad")
    stored = read_cohort(study, tmp_path / "cells.h5ad")
    np.testing.assert_equal(stored.stacked(), read_cohort(study, table).stacked())


def test_no_site_counts_a_cells_budget_as_a_patients():
    ledger = Ledger.throwaway()
    ledger.cap = Budget.of(10, 1e-5)
    for_cells, for_patients = (
        Terms.draw_up(parse_study(fields(unit)), Budget.of(1, 1e-5), {"a": "0" * 64})
        for unit in ("cell", "patient")
    )
    with closing(ledger):
        ledger.check_room(for_patients)
        with pytest.raises(fedvambn.FedvambnError, match="does not protect donors"):
            ledger.check_room(for_cells)


@pytest.mark.parametrize("types", [1, 2, 5])
def test_the_number_of_types_is_found_and_genes_mark_them(types):
    table = planted(400, types)
    found = fedvambn.fit(fields("cell"), table, no_privacy=True).subtypes(table)
    assert len(found.sizes) == types
    assert set(found.marks["column"]) <= set(GENES) and len(found.marks) == 5 * types * (types > 1)
