import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedvambn_client.reading import read, read_cohort, read_sites
from fedvambn_shared.cohort import Cohort
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.files import atomic_path
from fedvambn_shared.simulation import simulate
from fedvambn_shared.study import parse_study
from fedvambn_shared.table import to_table, write_csv

NAN = np.nan
ONCE = {
    "age": {"type": "real", "range": [18, 90], "decimals": 1},
    "drug": {"type": "categorical", "levels": ["None", "NA", "yes", 1]},
}
REPEATED = {
    "score": {"type": "count", "range": [0, 2000]},
    "dose": {"type": "real", "range": [0, 5], "decimals": 7, "visits": ["A"]},
}
STUDY = parse_study(
    {
        "name": "trial",
        "patient": "id",
        "visit": "visit",
        "visits": ["A", "B"],
        "modules": {
            "once": {"role": "baseline", "variables": ONCE},
            "again": {"role": "outcome", "visits": ["A", "B"], "variables": REPEATED},
        },
    }
)
HEADER = "id,visit,age,drug,score,dose\n"
CLEAN = HEADER + "007,A,61.5,None,27,0.25\n007,B,61.5,None,1200,\n7,A,40,NA,,0\nx,B,,,3,\n"
VALUES = [[61.5, 0, 27, 1200, 0.25], [40, 1, NAN, NAN, 0], [NAN, NAN, NAN, 3, NAN]]
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def file(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "data.csv").write_bytes(text.encode(encoding))
        return tmp_path / "data.csv"

    return write


def refusal(source, split_by=None, **options):
    with pytest.raises(FedvambnError) as caught:
        read(STUDY, source, split_by, **options)
    return caught.value.problems


def patients(ages):
    return HEADER + "".join(f"{i},A,{age},yes,{i},1\n" for i, age in enumerate(ages))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        SEMICOLONS,
        SEMICOLONS.replace("1200", "1.200"),
        CLEAN.replace("1200", '"1,200"'),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("None", "None\0"),
        CLEAN.replace(",None", ', "None"'),
        "Étude à deux\r\n" + CLEAN.replace("dose\n", '"dose\n"\n'),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\n\n,,,,,\n"),
        'Export "by id, visit and age\n\n' + CLEAN,
        CLEAN.replace("\n", ",extra\n"),
        CLEAN.replace("id,visit,age", "ID,Visit, Age").replace("None", " none"),
        CLEAN.replace("x,B,,,3,", "x,b,NULL,N/A,3.0,."),
        CLEAN.replace("NA,,0", "NA,NA,5.397605346934028e-79"),
        CLEAN.replace("007,B,61.5,None", "007,B,,"),
        CLEAN + "007,A,61.5,None,27,0.25\n",
    ],
)
def test_other_spellings_give_the_same_patients(file, text):
    reading = read(STUDY, file(text))
    np.testing.assert_array_equal(reading.cohort.values, VALUES)
    assert reading.cohort.attended.tolist() == [[True, True], [True, False], [False, True]]
    assert reading.ids.tolist() == ["007", "7", "x"]


def test_levels_in_another_case_or_as_floats(file):
    text = HEADER + "1,A,,Yes,,\n2,A,, yes ,,\n3,A,,1.0,,\n"
    assert read_cohort(STUDY, file(text)).values[:, 1].tolist() == [2, 2, 3]


def test_a_dataframe_reads_like_its_file_and_is_left_unchanged():
    frame = pd.read_csv(io.StringIO(CLEAN), keep_default_na=False, na_values=[""])
    frame.loc[2, "score"] = 9999
    before = frame.copy()
    for source in (frame, frame.set_index(["id", "visit"]), frame.convert_dtypes()):
        np.testing.assert_array_equal(read_cohort(STUDY, source, missing=[9999]).values, VALUES)
    pd.testing.assert_frame_equal(frame, before)


def test_a_header_alone_is_an_empty_cohort(file):
    cohort = read_cohort(STUDY, file(HEADER))
    assert (cohort.values.shape, cohort.attended.shape) == ((0, 5), (0, 2))
    assert read_sites(STUDY, file("site," + HEADER), "site") == {}


def test_every_problem_comes_at_once_with_row_column_and_remedy(file):
    rows = "8,A,50,yse,1,1\n9,C,50,yes,1,1\n7,A,40,NA,5,0\n7,B,41,NA,<5,\n,A,50,yes,1,1\n"
    found = refusal(file("A title\n" + CLEAN + rows))
    expected = [
        "row 7, column drug: 'yse' is no level of the study. Did you mean 'yes'?",
        "row 10, column score: '<5' is not a number",
        "row 8, column visit: 'C' is no visit",
        "row 11, column id: no id",
        "rows 5, 9, column score: patient '7' appears more than once at visit A",
        "rows 5, 10, column age: patient '7' has different values",
    ]
    assert len(found) == len(expected)
    assert all(words in problem for words, problem in zip(expected, found, strict=True))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no header"),
        (CLEAN.replace("score", "scores"), "no column 'score'. If 'scores'"),
        (CLEAN.replace("dose\n", "dose,age\n"), "2 columns named age"),
        (CLEAN + "8,A,50,yes,1,1,5\n", "row 6: more cells"),
        (CLEAN + "8,A,50,yes,1", "row 6: fewer cells"),
        (CLEAN + "\nExported today\n", "row 7: fewer cells"),
        (CLEAN + "8,A,50,yes,1,1,,,5\n", "too many cells"),
        (HEADER + "8,A,50,yes,1,1,,,5\n", "too many cells"),
        (CLEAN + '8,A,"50,yes,1,1\n', "unclosed quote"),
        (CLEAN + "Total,A,,,1230,\n", "looks like a summary"),
        (CLEAN + "7.0,B,40,NA,1,\n", "also occurs with '.0'"),
        (CLEAN + '8,A,"50,5",yes,1,1\n', "not a number"),
        (HEADER.replace(",", ";") + "1;A;50;yes;1.000;1\n", "decimal or a thousands mark"),
        (patients([50] * 9 + ["inf"]), "infinite"),
        (patients([50] * 9 + [999]), "--missing 'age=999'"),
        (patients([50] * 9 + [-1]), "--missing 'age=-1'"),
        (patients([50] * 90 + [0] * 6), "--missing 'age=0'"),
        (patients(range(400, 900, 7)), "unit"),
    ],
)
def test_a_faulty_file_stops_the_site(file, text, words):
    assert any(words in problem for problem in refusal(file(text)))


def test_a_declared_decimal_mark_settles_an_ambiguous_number(file):
    path = file(HEADER.replace(",", ";") + "1;A;50;yes;1.000;1\n")
    assert [read_cohort(STUDY, path, decimal=mark).values[0, 2] for mark in ".,"] == [1, 1000]


def test_another_encoding_must_be_named(file):
    path = file("Étude\n" + CLEAN, "cp1252")
    assert "--encoding" in refusal(path)[0]
    np.testing.assert_array_equal(read_cohort(STUDY, path, encoding="cp1252").values, VALUES)


@pytest.mark.parametrize("extreme", [117.31, 1e308])
def test_an_extreme_patient_is_clipped_and_reported(file, extreme):
    reading = read(STUDY, file(patients([50] * 9 + [extreme])))
    assert reading.cohort.values[-1, 0] == 90
    assert [note for note in reading.notes if "row 11, column age: clipped" in note]


def test_declared_codes_are_missing_and_declared_extremes_are_clipped(file):
    path = file(patients([50, 999, -1, "unknown"]))
    ages = read_cohort(STUDY, path, missing=["999", "age=-1", "Unknown"]).values[:, 0]
    np.testing.assert_array_equal(ages, [50, NAN, NAN, NAN])
    ages = read_cohort(STUDY, path, missing="unknown", clip="age").values[:, 0]
    np.testing.assert_array_equal(ages, [50, 90, 18, NAN])


def test_a_code_for_all_columns_never_erases_a_possible_value(file):
    path = file(HEADER + "1,A,999,yes,999,1\n")
    assert "column score: 999 is declared missing everywhere" in refusal(path, missing=["999"])[0]
    np.testing.assert_array_equal(
        read_cohort(STUDY, path, missing=["age=999"]).values, [[NAN, 2, 999, NAN, 1]]
    )


def test_a_value_at_an_unplanned_visit_is_reported(file):
    reading = read(STUDY, file(CLEAN.replace("1200,", "1200,2")))
    np.testing.assert_array_equal(reading.cohort.values, VALUES)
    assert "row 3, column dose: ignored" in reading.notes[0]


def test_sites_keep_their_labels_and_their_own_patients(file):
    text = "site," + HEADER + "1,a,A,30,,,\n01,b,A,40,,,\n1,c,A,50,,,\n1,c,B,50,,,\n"
    sites = read_sites(STUDY, file(text), "site")
    assert {k: c.values[:, 0].tolist() for k, c in sites.items()} == {"01": [40], "1": [30, 50]}
    assert "patient 'b' is under two sites" in refusal(file(text + "1,b,B,40,,,\n"), "site")[0]


def test_one_small_site_in_other_units_is_stopped():
    frame = pd.read_csv(io.StringIO(patients([50] * 96 + [601, 612, 623, 634])))
    frame["site"] = np.where(frame["age"] > 90, "months", "years")
    assert "unit" in refusal(frame, "site")[0]


@settings(max_examples=25, derandomize=True, deadline=None)
@given(seed=st.integers(0, 10**6), visits=st.sampled_from([0, 1, 3]))
def test_a_cohort_survives_being_written_in_chunks_and_read(tmp_path_factory, seed, visits):
    cohort = simulate(40, visits=visits, seed=seed).cohort
    path = tmp_path_factory.mktemp("round") / "cohort.csv"
    write_csv(cohort.study, [to_table(cohort[:15]), to_table(cohort[15:], 16)], path)
    for source in (path, to_table(cohort)):
        again = read_cohort(cohort.study, source)
        np.testing.assert_array_equal(again.values, cohort.values)
        np.testing.assert_array_equal(again.attended, cohort.attended)


def test_the_file_keeps_decimals_ranges_and_level_names(tmp_path):
    values = np.array([[95.0, 0, 27, NAN, 1e-7], [20.04, 1, 5, 3.6, 1], [NAN, NAN, 0, 0, -1e-9]])
    cohort = Cohort(STUDY, values, np.array([[True, True], [False, True], [True, False]]))
    write_csv(STUDY, [to_table(cohort, first_id=5)], tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == HEADER + (
        "5,A,90.0,None,27,0.0000001\n5,B,90.0,None,,\n6,B,20.0,NA,4,\n7,A,,,0,0.0000000\n"
    )


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_path(path) as part:
        part.write_text("half")
        raise KeyboardInterrupt
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("out.csv", "old")]
