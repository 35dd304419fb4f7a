import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedvambn import FedvambnError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

# A link of the chain, given its two neighbours.
SLOPE, SPREAD = 0.8 / 1.64, np.sqrt(0.36 / 1.64)


def test_the_best_guess_is_the_conditional_mean(model, wide):
    """The model's own error is about 0.03; carrying a value forward would be off by 0.37."""
    filled = model.impute(wide.assign(**{"level@W1": np.nan}))
    exact = SLOPE * (wide["level@W0"] + wide["level@W2"])
    assert np.sqrt(np.mean((filled["level@W1"] - exact) ** 2)) < 0.1


def test_draws_have_the_conditional_spread(model, wide):
    """The tolerance is over six standard errors of the draws and the fit together."""
    filled = model.impute(wide.assign(**{"level@W1": np.nan}), draws=4, seed=1)
    assert filled["draw"].tolist() == np.repeat([1, 2, 3, 4], len(wide)).tolist()
    off = filled["level@W1"] - SLOPE * (filled["level@W0"] + filled["level@W2"])
    assert off.std() == pytest.approx(SPREAD, abs=0.06)
    assert filled.groupby("id")["level@W1"].std().mean() > 0.8 * SPREAD


def test_a_seed_repeats_the_draws(model, wide):
    blank = wide[:20].assign(size=np.nan)
    first, again, other = (model.impute(blank, 1, seed) for seed in (1, 1, 2))
    assert first.equals(again) and not first.equals(other)


def test_levels_are_guessed_from_numbers(model, wide):
    """The best rule gets 0.80 right, give or take 0.013, and the mode 0.37."""
    assert (model.impute(wide.assign(kind=None))["kind"] == wide["kind"]).mean() > 0.72


def test_rows_come_back_as_given_with_no_blank(model, long):
    rows = long[long["id"] < "p0040"].assign(note="mine").drop(columns="event")
    rows["level"] += 0.00123  # finer than the study's decimals
    rows.iloc[0, rows.columns.get_loc("level")] = 8.5  # beyond its range

    @settings(max_examples=10, deadline=None, derandomize=True, database=None)
    @given(st.integers(0, 2**32), st.floats(0, 0.9), st.sampled_from([None, 1]))
    def check(seed, share, draws):
        hidden = np.random.default_rng(seed).random(rows.shape) < share
        hidden &= rows.columns.isin(["size", "kind", "level"])
        hidden[0] = False
        filled = model.impute(rows.mask(hidden), draws, clip=["level"])
        filled = filled.drop(columns="draw") if draws else filled
        assert list(filled) == list(rows) and filled.notna().all(axis=None)
        assert (filled.to_numpy()[~hidden] == rows.to_numpy()[~hidden]).all()
        assert (filled.groupby("id")[["size", "kind"]].nunique() == 1).all(axis=None)

    check()


def test_a_column_is_filled_under_the_name_that_the_table_gives_it(model):
    table = pd.DataFrame({"id": [1, 2], " Size": [2.0, None], "level_W0": [None, -2.0]})
    filled = model.impute(table)
    assert list(filled) == ["id", "Size", "level_W0"]
    assert filled.iloc[:, 1:].to_numpy() == pytest.approx(np.array([[2, 1.6], [-1.6, -2]]), abs=0.3)


def test_a_file_as_people_save_it_comes_back_like_a_clean_one(model, tmp_path):
    clean, saved = tmp_path / "clean.csv", tmp_path / "saved.csv"
    clean.write_text('id,size,level@W0,note\n1,1.50,,"2,5"\n2,,-0.25,\n,,,checked\n')
    saved.write_text(
        "Export\nid;size;level@W0;note\n1;1,50;;2,5\n;;;\n \n2;;-0,25;\n;;;checked\n\n"
    )
    filled = model.impute(saved)
    pd.testing.assert_frame_equal(filled, model.impute(clean))
    assert (filled["size"][0], filled["note"].tolist()) == ("1.50", ["2,5", "", "checked"])
    assert float(filled["level@W0"][0]) == pytest.approx(1.2, abs=0.2)


def test_a_code_for_missing_is_filled(model):
    table = pd.DataFrame({"id": [1], "size": [999], "level@W0": [1.0]})
    assert model.impute(table, missing=[999])["size"].item() == pytest.approx(0.8, abs=0.2)


@pytest.mark.parametrize("options", [{"draws": 0}, {"draws": 10**12}, {"seed": -1}])
def test_bad_options_are_refused(model, wide, options):
    with pytest.raises(FedvambnError):
        model.impute(wide, **options)
