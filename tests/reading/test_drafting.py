import tomllib

import pandas as pd
import pytest

import fedvambn
from fedvambn import FedvambnError
from fedvambn_shared.study.graph import allowed_edges, required_edges

REDCAP = """\
"Variable / Field Name","Form Name","Field Type","Field Label","Choices, Calculations, OR \
Slider Labels","Text Validation Type OR Show Slider Number","Text Validation Min",\
"Text Validation Max",Identifier?
record_id,entry,text,Record,,,,,
phone,entry,text,Phone,,integer,,,y
sex,entry,radio,<b>Sex</b>,"1, Female | 2, Male, or ""other"" ",,,,
grade,entry,dropdown,Grade,"1, 0 | 2, 1",,,,
drugs,entry,checkbox,Drugs,"1, A | -9, B",,,,
born,entry,text,Born,,date_ymd,,,
weight,exam,text,"Weight
in kg",,number_1dp,30,,
pain,exam,slider,Pain,none | worst,number,,,
fell,exam,yesno,Fell,,,,,
"""
EVENTS = "arm_num,unique_event_name,form\n1,v1_arm_1,entry\n1,v1_arm_1,exam\n1,v2_arm_1,exam\n"
GROUPING = """\
column_names,technical_group_name,hivae_types
sex,stalone_demo,categorical
age,stalone_demo,none
a,lab,pos
b,lab,truncate_norm
c,motor,count
d,motor,real
"""


@pytest.fixture
def file(tmp_path):
    def write(name, text):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def test_a_redcap_draft_once_filled_in_reads_the_projects_export(file, tmp_path):
    out = tmp_path / "study.toml"
    text = fedvambn.draft(file("project.csv", REDCAP), out, events=file("events.csv", EVENTS))
    with pytest.raises(FedvambnError, match=r"weight\.range\[2\]: the draft leaves this to you"):
        fedvambn.load_study(out)
    study = fedvambn.load_study(file("study.toml", text.replace('"FILL IN"', "200")))
    assert [column.label for column in study.columns][:6] == [
        *("sex", "grade", "drugs___1", "drugs____9", "weight@v1_arm_1", "weight@v2_arm_1")
    ]
    assert (study.variables["weight"].range, study.variables["weight"].decimals) == ((30, 200), 1)
    assert (study.variables["sex"].label, study.variables["pain"].range) == ("Sex", (0, 100))
    assert "Left out: phone" in text
    export = file(
        "export.csv",
        "record_id,redcap_event_name,sex,grade,drugs___1,drugs____9,weight,pain,fell\n"
        "1,v1_arm_1,2,1,1,0,70.5,10,0\n1,v2_arm_1,,,,,71,20,1\n",
    )
    assert fedvambn.check(study, export).table.iloc[1].tolist() == [
        *("1", "v2_arm_1", 'Male, or "other"', "1", "checked", "unchecked", 71, 20, "yes")
    ]


def test_a_vambn_draft_has_its_types_modules_and_lists(file):
    file("blacklist_toy.csv", "from,to\nmotor,sex\nlab,motor\n")
    file("whitelist_toy.csv", "from,to,\nlab,motor,\n")
    text = fedvambn.draft(file("grouping_toy.csv", GROUPING), visits=["1", "2"])
    with pytest.raises(FedvambnError) as caught:
        fedvambn.load_study(file("study.toml", text))
    assert len(caught.value.problems) == 6
    text = text.replace('type = "FILL IN"', 'type = "real", range = "FILL IN"')
    text = text.replace('levels = "FILL IN"', "levels = [0, 1]").replace('"FILL IN"', "[0, 9]")
    study = fedvambn.load_study(file("study.toml", text))
    assert (study.name, list(study.modules)) == ("toy", ["sex", "age", "lab", "motor"])
    assert [study.variables[n].type for n in "abcd"] == ["positive", "real", "count", "real"]
    assert required_edges(study) == {("lab@1", "motor@1"), ("lab@2", "motor@2")}
    assert ("age", "motor@1") in allowed_edges(study)
    assert not {("sex", "motor@1"), ("motor@1", "lab@2")} & allowed_edges(study)


def test_an_unknown_name_in_a_list_is_refused(file):
    with pytest.raises(FedvambnError, match=r"row 2: 'motr' is no group.*'motor'"):
        fedvambn.draft(file("g.csv", GROUPING), blacklist=file("b.csv", "from,to\nmotr,lab\n"))


@pytest.mark.parametrize("ending", ["csv", "xlsx", "parquet"])
def test_a_draft_from_data_does_not_depend_on_the_values(tmp_path, ending):
    drafts = []
    for values in ([[1, 117.31, 5, 6]], [["x", "rare disease", None, "y"]] * 3):
        frame = pd.DataFrame(values, columns=["ID", 'size "mm"', "cd4@W0", "cd4@W20"])
        getattr(frame, f"to_{ending.replace('xlsx', 'excel')}")(tmp_path / f"data.{ending}")
        drafts.append(fedvambn.draft(tmp_path / f"data.{ending}"))
    assert drafts[0] == drafts[1]
    fields = tomllib.loads(drafts[0])
    assert (fields["patient"], fields["visits"]) == ("ID", ["W0", "W20"])
    assert fields["modules"]["once"]["variables"] == {'size "mm"': {"type": "FILL IN"}}


def test_a_patients_row_is_not_taken_for_the_header(file):
    with pytest.raises(FedvambnError, match="row of column names"):
        fedvambn.draft(file("data.csv", "Smith,117.31,male\nJones,50,female\n"))


def test_a_draft_never_replaces_a_file(file):
    out = file("study.toml", "an afternoon's work")
    with pytest.raises(FedvambnError, match="will not replace"):
        fedvambn.draft(file("project.csv", REDCAP), out)
    assert out.read_text() == "an afternoon's work"
