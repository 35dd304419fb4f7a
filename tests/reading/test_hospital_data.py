"""Formats, layouts, joins, mappings and windows, against values that are written out here."""

import datetime
import gzip
import io
import os
import sys
import unicodedata
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

import fedvambn
from fedvambn.inputs import protect_inputs, site_cohorts
from fedvambn_client.reading import join, read
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.simulation import simulate
from fedvambn_shared.study import load_study, parse_study
from fedvambn_shared.table import to_table
from fedvambn_shared.writing import write_tables

NAN = np.nan
FIELDS = {
    "name": "trial",
    "patient": "id",
    "visit": "visit",
    "visits": ["W0", "W20"],
    "windows": {"W0": {"day": 0, "range": [-7, 7]}, "W20": {"day": 140, "range": [100, 180]}},
    "modules": {
        "once": {
            "role": "baseline",
            "variables": {
                "age": {"type": "real", "range": [18, 90], "decimals": 1},
                "sex": {"type": "categorical", "levels": ["female", "male"]},
            },
        },
        "blood": {
            "role": "biomarker",
            "visits": ["W0", "W20"],
            "variables": {"cd4": {"type": "count", "range": [0, 1500]}},
        },
    },
}
STUDY = parse_study(FIELDS)
VALUES = [[61.5, 0, 400, 0], [40, 1, 250, NAN]]


def table(text):
    return pd.read_csv(io.StringIO(text.replace(" | ", "\n")))


LONG = table("id,visit,age,sex,cd4 | 1,W0,61.5,female,400 | 1,W20,,,0 | 2,W0,40,male,250")
PEOPLE = table("id,age,sex | 1,61.5,female | 2,40,male")
BLOOD = LONG[["id", "visit", "cd4"]]


def expect(source, values=VALUES, **mapping):
    reading = read(STUDY, source, mapping=mapping)
    np.testing.assert_allclose(reading.cohort.values, values)
    assert reading.ids.tolist() == ["1", "2"]
    return reading


def refusal(source, **mapping):
    with pytest.raises(FedvambnError) as caught:
        read(STUDY, source, mapping=mapping)
    return str(caught.value)


WRITERS = {
    "tsv": lambda frame, path: frame.to_csv(path, sep="\t", index=False),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False, startrow=2, startcol=1),
    "parquet": lambda frame, path: frame.set_index("id").to_parquet(path),
    "xpt": pyreadstat.write_xport,
    "sav": pyreadstat.write_sav,
    "DTA": lambda frame, path: frame.fillna({"sex": ""}).to_stata(path, write_index=False),
}


@pytest.mark.parametrize("ending", WRITERS)
def test_each_format_gives_the_same_patients(tmp_path, ending):
    WRITERS[ending](LONG, path := tmp_path / f"data.{ending}")
    assert expect(path).cohort.attended.tolist() == [[True, True], [True, False]]


@pytest.mark.parametrize("ending", ["xlsx", "xls", "parquet", "xpt", "sas7bdat", "sav", "dta"])
def test_a_file_that_is_not_what_it_says_gets_a_plain_error(tmp_path, ending):
    LONG.to_csv(path := tmp_path / f"data.{ending}")
    assert f"as a .{ending} file" in refusal(path)


def test_one_site_s_tables_given_as_sites_get_the_way_to_join_them():
    trial = simulate(20, visits=0)
    table = trial.table()
    halves = [table.iloc[:, :5], table.drop(columns=table.columns[1:5])]
    with pytest.raises(FedvambnError, match="join them first"):
        fedvambn.fit(trial.study, halves, epsilon=1)


def test_parquet_says_how_to_get_its_library(tmp_path, monkeypatch):
    LONG.to_parquet(tmp_path / "data.parquet")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert "'.[parquet]'" in refusal(tmp_path / "data.parquet")


def test_value_labels_and_user_missing_codes_of_spss(tmp_path):
    frame = LONG.assign(sex=[2, NAN, 1], age=[61.5, 999, 40])
    pyreadstat.write_sav(
        frame,
        path := tmp_path / "data.sav",
        variable_value_labels={"sex": {1: "Male", 2: "Female"}},
        missing_ranges={"age": [999]},
    )
    expect(path)
    expect(path, levels={"sex": {"female": 2, "male": 1}})


def test_a_workbook_with_notes_text_numbers_and_two_tables(tmp_path):
    path = tmp_path / "data.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"name": ["id", "age"], "is": ["a", "b"]}).to_excel(book, sheet_name="notes")
        LONG.assign(age=[61.125, None, "40,5"]).to_excel(book, sheet_name="data")
    expect(path, [[61.125, 0, 400, 0], [40.5, 1, 250, NAN]])
    with pd.ExcelWriter(path) as book:
        PEOPLE.to_excel(book, sheet_name="people")
        BLOOD.assign(cd4=[400, 0, "many"]).to_excel(book, sheet_name="blood")
    assert "sheets 'people', 'blood'" in refusal(path)
    both = [{"sheet": "people"}, {"sheet": "blood"}]
    assert "sheet blood, row 4, column cd4: 'many'" in refusal(path, tables=both)
    expect(path, [VALUES[0], [40, 1, NAN, NAN]], tables=both, missing="many")


@pytest.mark.parametrize(
    ("names", "mapping"),
    [
        (["cd4@W0", "cd4@W20"], {}),
        (["CD4_w0", "CD4_w20"], {}),
        (["W0.T4", "W20.T4"], {"wide": "{visit}.{variable}", "columns": {"cd4": "T4"}}),
        (
            ["cd40", "cd420"],
            {"wide": "{variable}{visit}", "levels": {"visit": {"W0": 0, "W20": 20}}},
        ),
        (["before", "after"], {"columns": {"cd4@W0": "before", "cd4@W20": "after"}}),
    ],
)
def test_wide_tables(names, mapping):
    wide = PEOPLE.assign(**dict(zip(names, [[400, 250], [0, NAN]], strict=True)))
    assert expect(wide, **mapping).cohort.attended.tolist() == [[True, True], [True, False]]
    assert "cd4@W20" in refusal(wide.drop(columns=names[1]), **mapping)


def test_repeated_values_without_their_visit_are_refused():
    assert "no column 'visit'" in refusal(LONG.drop(columns="visit"))


def test_once_only_values_may_stand_on_a_row_without_a_visit():
    expect(pd.concat([PEOPLE, BLOOD]))


def test_joined_files_and_a_folder(tmp_path):
    PEOPLE.to_csv(tmp_path / "people.csv")
    pyreadstat.write_xport(BLOOD, tmp_path / "blood.xpt")  # whose ids are floats
    expect(join(tmp_path / "people.csv", tmp_path / "blood.xpt"))
    mapping = {"tables": [{"file": "people.csv"}, {"file": "blood.xpt"}]}
    expect(tmp_path, **mapping)
    assert "is a folder" in refusal(tmp_path)
    with pytest.raises(FedvambnError, match="also an input"):
        protect_inputs(tmp_path / "people.csv", [tmp_path], {"mapping": mapping})


def test_one_table_for_each_visit_and_one_row_for_each_test():
    tables = [{"file": "first", "visit": "W0"}, {"file": "later", "visit": "W20"}]
    first, later = PEOPLE.assign(cd4=[400, 250]), table("id,cd4 | 1,0")
    expect(join(first=first, later=later), tables=tables)
    tall = table(
        "id,visit,sex,test,result | 1,W0,female,AGE,61.5 | 1,W0,,CD4,400 | 1,W20,,CD4,0"
        " | 2,W0,male,AGE,40 | 2,W0,,CD4,250"
    )
    tests = [{"columns": {n: "result"}, "keep": {"test": n}} for n in ("age", "cd4")]
    expect(tall, tables=tests)


def test_a_join_never_guesses():
    assert "'001' is '1' in another" in refusal(join(PEOPLE.assign(id=["001", "2"]), BLOOD))
    assert "shares no patient" in refusal(join(PEOPLE.assign(id=["a", "b"]), BLOOD))
    assert "row 1, column age: differs" in refusal(join(LONG, PEOPLE.assign(age=[61.5, 41])))


def test_a_filter_on_patients_must_say_whether_it_holds_everywhere():
    source = join(people=PEOPLE.assign(consent=["Y", "N"]), blood=BLOOD)
    entry = {"file": "people", "keep": {"consent": "y"}}
    assert "roster = true" in refusal(source, tables=[entry])
    for roster, ids in ((True, ["1"]), (False, ["1", "2"])):
        assert (
            read(STUDY, source, mapping={"tables": [entry | {"roster": roster}]}).ids.tolist()
            == ids
        )


OWN = table(
    "Nr,Termin,Monate,Geschlecht,CD4,Status | 9,1,junk,7,junk,test | 1,1,738,2,0.4,ok"
    " | 1,2,-1,2,0,ok | 2,1,480,1,0.25,ok | 2,2,480,9,99,ok"
)
MAPPING = {
    "columns": {"id": "Nr", "visit": "Termin", "age": "Monate", "sex": "Geschlecht"},
    "levels": {"sex": {"female": [2, "w"], "male": 1}, "visit": {"W0": 1, "W20": 2}},
    "missing": [-1],
    "missing_in": {"sex": 9, "cd4": [99]},
    "factors": {"age": 1 / 12, "cd4": 1000},
    "drop": {"Status": "TEST"},
}


def test_a_mapping_renames_respells_converts_and_filters():
    expect(OWN, **MAPPING)
    expect(OWN, **MAPPING | {"drop": {}, "keep": {"Nr": {"most": 2}}})
    expect(LONG.assign(age=[1961.5, NAN, 1940]), offsets={"age": -1900})


def test_messages_use_the_sites_own_rows_names_and_units():
    found = refusal(OWN, **MAPPING | {"missing_in": {}})
    assert "row 4, column Geschlecht: '9' is no level" in found
    assert "row 4, column CD4: 99 is outside the range 0 to 1.5" in found


def test_a_lacking_variable_must_be_declared_and_hides_no_other_problem():
    found = refusal(LONG.drop(columns="cd4").replace("male", "mail"))
    assert 'absent = ["cd4"]' in found
    assert "'mail' is no level" in found
    for absent in ("cd4", "blood"):
        expect(LONG.drop(columns="cd4"), [[61.5, 0, NAN, NAN], [40, 1, NAN, NAN]], absent=absent)


@pytest.mark.parametrize(
    ("mapping", "words"),
    [
        ({"colums": {}}, "Did you mean 'columns'"),
        ({"columns": {"aeg": "x"}}, "Did you mean 'age'"),
        ({"levels": {"sex": {"male": 1, "female": "1.0"}}}, "stands for two levels"),
        ({"factors": {"sex": 2}}, "no numeric variable 'sex'"),
        ({"factors": {"age": 0}}, "greater than 0"),
        ({"wide": "{variable}_"}, "both places"),
        ({"date": "when"}, "day 0"),
        ({"day": "days"}, "no column 'days'"),
        ({"keep": {"consent": "Y"}}, "no column 'consent' to filter by"),
        ({"keep": {"sex": "F"}}, "no row that passes"),
        ({"tables": [{"file": "other.csv"}]}, "was not given"),
    ],
)
def test_a_faulty_mapping_is_refused(mapping, words):
    assert words in refusal(LONG, **mapping)


def test_each_site_of_a_fit_may_have_its_own_mapping():
    sites = {"a": OWN, "b": LONG.assign(id=LONG["id"] + 10)}
    for cohort in site_cohorts(STUDY, sites, None, print, mapping=[MAPPING, {}]).values():
        np.testing.assert_allclose(cohort.values, VALUES)


def test_the_nearest_day_with_a_value_counts():
    days = table(
        "id,day,cd4 | 1,-3,400 | 1,50,1 | 1,101,2 | 1,150,3 | 1,130,0 | 1,140, | 2,7,250 | 2,181,4"
    )
    reading = expect(join(PEOPLE, days), day="day")
    assert reading.cohort.attended.tolist() == [[True, True], [True, False]]
    assert "more than once on day 7" in refusal(
        join(PEOPLE, pd.concat([days, table("id,day,cd4 | 2,7,9")])), day="day"
    )


def test_dates_count_from_each_patients_start_and_are_never_guessed():
    people = PEOPLE.assign(began=[datetime.date(2020, 2, 1), datetime.date(2021, 3, 4)])
    visits = BLOOD.drop(columns="visit").assign(on=["01/02/2020", "20/06/2020", "05/03/2021"])
    dated = {"date": "on", "start": "began"}
    assert "date_format" in refusal(join(people, visits), **dated)
    expect(join(people, visits), **dated, date_format="%d/%m/%Y")
    iso = visits.assign(on=["2020-02-01T09:30", "2020-06-20", "2021-03-05"])
    expect(join(PEOPLE, iso), date="on", start="on")
    assert "no day 0" in refusal(join(people.assign(began=["2020-02-01", ""]), iso), **dated)


def test_windows_that_overlap_are_refused():
    windows = FIELDS["windows"] | {"W20": {"day": 140, "range": [7, 180]}}
    with pytest.raises(FedvambnError, match="starts before the window of W0 has ended"):
        parse_study(FIELDS | {"windows": windows})


def test_check_counts_what_is_missing_and_clipped():
    checked = fedvambn.check(STUDY, LONG.assign(cd4=[400, NAN, 1510]))
    assert checked.variables().loc["cd4", ["observed", "missing", "clipped"]].tolist() == [2, 1, 1]


@settings(max_examples=20, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 10**6),
    visits=st.sampled_from([0, 3]),
    ending=st.sampled_from(["csv", "tsv", "csv.gz", "parquet", "xlsx"]),
    wide=st.booleans(),
)
def test_a_cohort_survives_each_format(tmp_path_factory, seed, visits, ending, wide):
    cohort = simulate(25, visits=visits, seed=seed).cohort
    path = tmp_path_factory.mktemp("round") / f"cohort.{ending}"
    write_tables(cohort.study, [to_table(cohort[:10]), to_table(cohort[10:], 11)], path, wide)
    np.testing.assert_array_equal(read(cohort.study, path).cohort.values, cohort.values)
    if ending == "parquet" and not wide:
        pd.testing.assert_frame_equal(pd.read_parquet(path), to_table(cohort))


def test_a_gzip_file_is_one_that_others_read_and_damage_is_named(tmp_path, monkeypatch):
    cohort, path = simulate(25).cohort, tmp_path / "cohort.TSV.GZ"
    for name in path, tmp_path / "plain.tsv":
        write_tables(cohort.study, [to_table(cohort)], name)
    assert gzip.decompress(path.read_bytes()) == (tmp_path / "plain.tsv").read_bytes()
    with monkeypatch.context() as patch, pytest.raises(FedvambnError, match="unpacks to over"):
        patch.setattr("fedvambn_client.reading.delimited.FILE_BYTES", 1000)
        read(cohort.study, path)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(FedvambnError, match="no whole gzip file"):
        read(cohort.study, path)


@pytest.mark.parametrize("ending", ["sav", "h5ad", "zip", "xlsx.gz"])
def test_text_is_never_written_under_another_format_s_ending(tmp_path, ending):
    cohort = simulate(5).cohort
    with pytest.raises(FedvambnError, match="End its name in"):
        write_tables(cohort.study, [to_table(cohort)], tmp_path / f"cohort.{ending}")
    assert not list(tmp_path.iterdir())


def test_a_workbook_keeps_text_as_text_and_numbers_as_numbers(tmp_path):
    levels = ["=1+1", "<script>", "007", "None", "NA"]
    variables = {
        "=x": {"type": "categorical", "levels": levels},
        "n": {"type": "count", "range": [0, 9]},
    }
    modules = {"m": {"role": "baseline", "variables": variables}}
    frame = pd.DataFrame({"id": list("abcdef"), "=x": [*levels, ""], "n": range(6)})
    checked = fedvambn.check({"name": "=t", "patient": "id", "modules": modules}, frame)
    checked.save(tmp_path / "out.xlsx")
    _, texts, numbers = openpyxl.load_workbook(tmp_path / "out.xlsx").active.columns
    assert [(c.value, c.data_type) for c in texts[:-1]] == [(t, "s") for t in ["=x", *levels]]
    assert texts[-1].value is None
    assert [cell.value for cell in numbers[1:]] == list(range(6))


@pytest.mark.parametrize("ending", ["csv", "tsv"])
@pytest.mark.parametrize("name", ["=x", "-f(x)"])
def test_a_text_file_holds_no_formula_and_reads_back(tmp_path, ending, name):
    run = ["=1+1", '=HYPERLINK("x")', "@SUM(A1)", "-2+3+cmd|'/C x'!A0", "+abs (1)"]
    plain = ["+", "++", "-", "-ve", "-1", "+ (mild)", "=>65", ">=65", "a=f(b)"]
    variables = {name: {"type": "categorical", "levels": run + plain}}
    modules = {"m": {"role": "baseline", "variables": variables}}
    study, path = {"name": "t", "patient": "id", "modules": modules}, tmp_path / f"out.{ending}"
    fedvambn.check(study, pd.DataFrame({"id": range(14), name: run + plain})).save(path)
    written = pd.read_csv(path, sep="," if ending == "csv" else "\t")
    assert written[f"'{name}"].tolist() == [f"'{text}" for text in run] + plain
    assert fedvambn.check(study, path).table[name].tolist() == run + plain


def example(name, data):
    if "FEDVAMBN_DATA" not in os.environ:
        pytest.skip("FEDVAMBN_DATA is not set")
    folder = Path(__file__).parents[2] / "docs" / "examples" / name
    source = Path(os.environ["FEDVAMBN_DATA"], data)
    return load_study(folder / "study.toml"), source, folder / "mapping.toml"


def test_the_example_with_visit_days_matches_pandas_and_fits():
    study, path, mapping = example("pbcseq", "pbcseq/pbcseq.csv")
    raw = pd.read_csv(path).query("548 <= day <= 912")
    nearest = raw.loc[(raw["day"] - 730).abs().groupby(raw["id"]).idxmin()]
    ours = fedvambn.check(study, path, mapping=mapping).table.query("visit == 'M24'")
    assert ours["patient"].astype(int).tolist() == nearest["id"].tolist()
    np.testing.assert_allclose(ours["bilirubin"].astype(float), nearest["bili"] * 17.1, atol=0.51)
    virtual = fedvambn.fit(study, path, epsilon=20, mapping=mapping, notify=print).sample(2000)
    assert (virtual["sex"] == "female").mean() > 0.7  # 88% are; the noise is about 2 points


def test_the_example_with_sas_files_matches_pandas_and_fits():
    study, folder, mapping = example("cdisc-pilot", "cdisc_pilot01")
    raw = pd.read_sas(folder / "adqscibc.xpt", encoding="ascii")
    raw = raw.query("ANL01FL == 'Y' and DTYPE != 'LOCF'")
    ours = fedvambn.check(study, folder, mapping=mapping).table.dropna(subset="cibic")
    assert set(zip(ours["patient"], ours["visit"], ours["cibic"].astype(int), strict=True)) == set(
        zip(raw["USUBJID"], raw["AVISIT"], raw["AVAL"], strict=True)
    )
    model = fedvambn.fit(
        study, folder, epsilon=20, mapping=mapping, split_by="SITEID", notify=print
    )
    assert len(model.inspect()["sites"]) == 17
    assert 70 < model.sample(2000)["age"].mean() < 80  # 75; the noise is under a year


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace(" ", "\xa0"),
        lambda text: unicodedata.normalize("NFD", text),
    ],
)
def test_a_study_file_as_editors_save_it(tmp_path, saved):
    fields = FIELDS | {"name": "Étude de Zürich"}
    (tmp_path / "study.toml").write_bytes(saved(tomli_w.dumps(fields)).encode())
    assert load_study(tmp_path / "study.toml") == parse_study(fields)
