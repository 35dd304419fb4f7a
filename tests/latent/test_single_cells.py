"""The model of gene counts, against SciPy, and on cells with planted types.

Fits without noise vary only by the coordinator's virtual cells and starting point. Going by a
handful of runs, false alarms are estimated at under 1 in 100.
"""

import shutil
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats
from scipy.spatial.distance import cdist
from scipy.special import expit, softmax
from sklearn.metrics import adjusted_rand_score
from typer.testing import CliRunner

import fedvambn
from fedvambn.cli import app
from fedvambn.subtyping.cell_types import cell_types
from fedvambn_client.privacy.ledger import Ledger
from fedvambn_client.reading import read, read_cohort
from fedvambn_shared.cohort import cohort_of_rows
from fedvambn_shared.generation.expression import SIZE_PRECISION, Expression
from fedvambn_shared.privacy.plan import Budget, Terms
from fedvambn_shared.statistics import CodeMoments
from fedvambn_shared.study import parse_study

H5AD = Path(__file__).parent / "h5ad"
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
    assert_virtual_cells_have_the_types(model, table, 4000, 0.09)
    assert sum(stage["rho"] for stage in model.inspect()["stages"]) <= model.inspect()["rho"] + 1e-9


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
@pytest.mark.parametrize("layout", ["dense", "csr", "csc"])
def test_anndata_is_read_like_a_table(layout, unit):
    """anndata 0.12.19 wrote this table to the files.

    dense has categories and nullable integers; csr has text, and its counts in a layer beside
    logs; csc has nullable text, and a named index.
    """
    counts = np.arange(6)[:, None] * np.arange(1, 13) % 7
    table = pd.DataFrame(counts, columns=GENES[11::-1]).assign(
        cell=[f"c{n}" for n in range(6)],
        donor=[7, 7, 7, 9, 9, 9],
        run=list("bbbaaa"),
        age=[50, None, 50, None, None, None],
    )
    study = fields(unit, genes=GENES[:10])
    study["modules"]["a"] = {"role": "baseline", "variables": {"age": VARIABLES["reads"]}}
    study = parse_study(study)
    stored, plain = read(study, H5AD / f"{layout}.h5ad"), read(study, table)
    np.testing.assert_equal(stored.cohort.stacked(), plain.cohort.stacked())
    assert stored.ids.tolist() == plain.ids.tolist()


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda file: file["layers/counts/indices"].write_direct(np.array([99]), 0, 3), "indices"),
        (lambda file: file.pop("obs/run"), "Cannot read"),
        (lambda file: file.attrs.clear(), "before anndata 0.8"),
        (lambda file: file.pop("layers/counts"), "raw counts"),
    ],
)
def test_a_damaged_anndata_file_is_explained(tmp_path, damage, words):
    path = shutil.copy(H5AD / "csr.h5ad", tmp_path)
    with h5py.File(path, "r+") as file:
        damage(file)
    with pytest.raises(fedvambn.FedvambnError, match=words):
        fedvambn.check(fields(genes=GENES[:10]), path)


def test_the_cells_names_need_no_title(tmp_path):
    table, study = planted(30), parse_study(fields("cell"))
    indexed = table.set_index("cell").rename_axis(None)
    indexed.to_csv(tmp_path / "counts.csv")
    for source in indexed, tmp_path / "counts.csv":
        assert read(study, source).ids.tolist() == table["cell"].tolist()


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


def test_embed_speaks_of_cells(model, tmp_path):
    model.save(tmp_path / "model")
    planted().to_csv(tmp_path / "a.csv", index=False)
    words = f"embed {tmp_path}/model {tmp_path}/a.csv --clusters --out {tmp_path}/b.csv"
    shown = CliRunner().invoke(app, words.split()).stdout
    assert "600 cells" in shown and "patients" not in shown


def assert_virtual_cells_have_the_types(model, real, count, slack):
    """Judged on log counts alone: a virtual cell has the type of the nearest true centre."""
    virtual = model.sample(count, seed=0)
    for run, cells in real.groupby("run"):
        tables = cells, virtual[virtual["run"] == run]
        logs = [np.log1p(t[GENES].div(t[GENES].sum(axis=1), axis=0) * 1e3) for t in tables]
        centres = logs[0].groupby(cells["kind"]).mean().to_numpy()
        true, drawn = (cdist(own.to_numpy(float), centres) for own in logs)
        shares = [np.bincount(own.argmin(1), minlength=3) / len(own) for own in (true, drawn)]
        assert shares[1] == pytest.approx(shares[0], abs=slack)
        # Of cells from one normal, a third lie between the types.
        assert np.mean(drawn.min(1) < 0.8 * np.sort(drawn)[:, 1]) > 0.9


def test_virtual_cells_have_the_types_and_each_batchs_shares():
    real = planted(1500)
    real = real[(real["kind"] > 0) | (real["run"] == "a") | (real.index % 3 == 0)]
    model = fedvambn.fit(fields("cell"), real, no_privacy=True)
    assert_virtual_cells_have_the_types(model, real, 6000, 0.04)


def test_donors_virtual_cells_have_the_types(model):
    assert_virtual_cells_have_the_types(model, planted(), 400, 0.05)


def test_code_moments_are_those_of_a_plain_loop(expression):
    rng, study = np.random.default_rng(4), expression.study
    rows = expression.draw(np.c_[rng.integers(2, size=9), np.full(9, 900.0)], rng)
    owners, codes = np.array([0, 0, 0, 0, 1, 2, 2, 2, 2]), expression.codes(rows)
    centres, scales = codes[[0, 4, 8]] + 0.01, np.array([2.0, 3.0])
    expected = np.zeros((3, 3, 2 + 4 + 10))
    for owner, row, code in zip(owners, rows, codes, strict=True):
        at = np.linalg.norm(centres - code, axis=1).argmin()
        offset = code - centres[at]
        products = np.outer(offset, offset)[np.triu_indices(4)]
        own = np.r_[np.eye(2)[int(row[0])], 2 * offset, 3 * products]
        expected[owner, at] += own / np.sum(owners == owner)
    statistic = CodeMoments(slots=5, centres=centres, scales=scales, **expression.arrays())
    found = statistic.vectors(cohort_of_rows(study, owners, rows))
    assert found == pytest.approx(expected.reshape(3, -1), abs=1e-3)


@pytest.mark.parametrize("change", [lambda s: s[:, 1:], lambda s: 2 * s])
def test_a_mixture_that_cannot_be_is_refused(model, change):
    expression = model.fitted.expression
    mixture = expression.mixture._replace(shares=change(expression.mixture.shares))
    with pytest.raises(ValueError, match="mixture"):
        replace(expression, mixture=mixture)


@pytest.mark.parametrize("unit", ["patient", "cell"])
def test_sites_without_cells_give_a_model(unit):
    model = fedvambn.fit(fields(unit), planted(1)[:0], epsilon=1, notify=lambda note: None)
    assert np.isfinite(model.sample(5)[GENES].to_numpy(float)).all()


def codes_of(sizes, centres, seed=0):
    kind = np.arange(len(sizes)).repeat(sizes)
    noise = np.random.default_rng(seed).normal(0, 0.05, (len(kind), 10))
    return kind, np.pad(centres, ((0, 0), (0, 10 - len(centres[0]))))[kind] + noise


def types_of(codes, count=None, batches=None):
    batches = np.zeros(len(codes), int) if batches is None else batches
    return cell_types(codes, batches, count, 12, 0).argmax(1)


def test_rare_types_and_close_relatives_are_found_beside_a_long_one():
    kind, codes = codes_of(
        [2000, 500, 500, 30], [[0, 0, 0], [1.5, 0, 0], [1.5, 0.6, 0], [0, 0, 1.5]]
    )
    codes[:2000, 3] += np.linspace(-1, 1, 2000)
    assert adjusted_rand_score(kind, types_of(codes)) > 0.99
    assert adjusted_rand_score(np.where(kind == 2, 1, kind), types_of(codes, 3)) > 0.99
    assert types_of(codes, 5).max() == 4


def test_doublets_and_a_batchs_shift_make_no_types():
    kind, codes = codes_of([900, 900, 100], [[0, 0], [2, 0], [1, 0.3]])
    batches = np.arange(len(kind)) % 2
    codes[:, 2] += 0.7 * batches * (kind == 0)
    types = types_of(codes, batches=batches)
    assert types.max() == 1 and adjusted_rand_score(kind[:1800], types[:1800]) == 1


@given(st.integers(20, 600), st.integers(1, 12), st.floats(0, 30), st.integers(0, 2**32))
@settings(derandomize=True, deadline=None, max_examples=25)
def test_one_cloud_is_one_type(cells, latents, length, seed):
    rng = np.random.default_rng(seed)
    codes = rng.normal(size=(cells, latents)) + length * rng.random((cells, 1))
    assert not types_of(codes).any()
    assert not types_of(0 * codes).any()
