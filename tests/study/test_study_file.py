import json
import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.study import Study, Variable, limits, load_study, parse_study
from fedvambn_shared.study.graph import allowed_edges, blocks, required_edges

VISITS = ["A", "B", "C"]


def module(role, name, **keys):
    return {"role": role, "variables": {name: {"type": "real", "range": [0, 9]}}, **keys}


def fields(**changes):
    arm = {"arm": {"type": "categorical", "levels": [0, 1]}}
    return {
        "name": "trial",
        "patient": "id",
        "visit": "visit",
        "visits": VISITS,
        "modules": {
            "base": module("baseline", "age"),
            "past": module("history", "years"),
            "drug": {"role": "treatment", "randomised": True, "variables": arm},
            "lab": module("biomarker", "cd4", visits=["C", "A", "B"]),
            "signs": module("outcome", "pain", visits=VISITS),
            "scan": module("imaging", "size", visits=["A", "C"]),
            "end": module("endpoint", "days"),
        },
        "effects": [{"outcome": "cd4@B", "group": "arm", "contrast": [1, 0]}],
    } | changes


def with_variable(**variable):
    study = fields()
    study["modules"]["base"]["variables"]["age"] = variable
    return study


def problems(study):
    with pytest.raises(FedvambnError) as caught:
        parse_study(study)
    return caught.value.problems


def test_columns_go_by_module_variable_and_time():
    study = parse_study(fields())
    assert [c.label for c in study.columns[2:6]] == ["arm", "cd4@A", "cd4@B", "cd4@C"]
    assert study.position("cd4@B") == 4
    assert study.effects[0].contrast == study.columns[2].variable.levels[::-1] == ("1", "0")
    with pytest.raises(FedvambnError, match="Did you mean 'pain@A'"):
        study.position("pian@A")


def test_json_gives_the_same_study_and_the_order_matters():
    study = parse_study(fields())
    again = Study.model_validate_json(study.model_dump_json())
    assert (again, hash(again), again.columns) == (study, hash(study), study.columns)
    assert Study.model_validate_json(json.dumps(study.model_dump(), sort_keys=True)) != study


@pytest.mark.parametrize(
    ("bounds", "decimals"), [((0, 1), 3), ((0, 120), 1), ((0, 5000), 0), ((0.05, 5000), 2)]
)
def test_default_decimals(bounds, decimals):
    assert Variable(type="real", range=bounds).decimals == decimals


def edges(**keys):
    return fields(edges=keys)


@pytest.mark.parametrize(
    ("study", "words"),
    [
        (with_variable(type="real"), "variables.age: it has no range"),
        (with_variable(type="real", range=[5, 5]), "not below"),
        (with_variable(type="real", range=[0, float("inf")]), "finite"),
        (with_variable(type="real", range=[0, 1e300]), "digits"),
        (with_variable(type="real", range=[0.1, 0.4], decimals=0), "fewer than two"),
        (with_variable(type="count", range=[-1, 5]), "cannot be -1"),
        (with_variable(type="ordinal", levels=["a"]), "two levels"),
        (with_variable(type="ordinal", levels=[1, "1"]), "used 2 times"),
        (with_variable(type="ordinal", levels=["a", "b\x1b"]), "unprintable"),
        (with_variable(type="ordinal", levels=list(range(999))), "at most 250"),
        (with_variable(type="real", range=[0, 1], visits=["A"]), "module of their own"),
        (with_variable(type="real", range=[0, 1], decimal=1), "Did you mean 'decimals'"),
        (fields(patient="age"), "'age' is used 2 times"),
        (fields(visit=None), "visit: it is missing"),
        (fields(visits=["A", "B"]), "'C' is no visit"),
        (fields(effects=[{"outcome": "cd4", "group": "arm", "contrast": [1, 0]}]), "no column"),
        (fields(effects=[{"outcome": "days", "group": "arm", "contrast": [1, 2]}]), "no level"),
        (fields(effects=[{"outcome": "days", "group": "age", "contrast": [1, 2]}]), "a number"),
        (edges(require=[["lab@C", "signs@A"]]), "back in time"),
        (edges(require=[["base", "drug"]]), "randomised"),
        (edges(require=[["lab", "signs"], ["signs@B", "lab@B"]]), "cycle"),
        (edges(require=[["lab@A", "end"]], forbid=[["lab", "end"]]), "also forbidden"),
        (edges(forbid=[["labs", "end"]]), "Did you mean 'lab'"),
    ],
)
def test_each_mistake_is_named_and_json_refuses_it_too(study, words):
    assert any(words in problem for problem in problems(study))
    with pytest.raises(ValidationError):
        Study.model_validate_json(json.dumps(study))


def test_all_mistakes_come_at_once_and_without_echoes():
    study = with_variable(type="real")
    study["nmae"] = study.pop("name")
    study["modules"]["lab"]["role"] = "lab"  # the effect on its variable is no further mistake
    del study["modules"]["drug"]["randomised"]
    places = [problem.split(": ")[1] for problem in problems(study)]
    assert places == ["nmae", "modules.lab.role", "modules.base.variables.age", "modules.drug"]


def test_a_name_that_is_no_text_is_refused():
    assert "Write text" in problems(fields(modules={None: module("baseline", "age")}))[0]


def paths(value, path=()):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*path, key)
            yield from paths(value[key], (*path, key))


WHOLE = json.dumps(edges(require=[["lab", "signs"]], forbid=[["base", "end"]]))
JUNK = st.sampled_from([None, True, -1, 1e308, "", "A", "lab", [], [[]], ["A", "A"], {}, {"x": 1}])


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.dictionaries(st.sampled_from(list(paths(json.loads(WHOLE)))), JUNK, max_size=4))
def test_a_damaged_study_is_refused_plainly_or_is_sound(damage):
    study = json.loads(WHOLE)
    for *parents, key in sorted(damage, key=len, reverse=True):
        table = study
        for part in parents:
            table = table[part]
        table[key] = damage[(*parents, key)]
    try:
        parsed = parse_study(study)
    except FedvambnError as error:
        assert error.problems
    else:
        assert Study.model_validate_json(parsed.model_dump_json()) == parsed


@pytest.mark.parametrize(
    "content",
    [b"name = ", b"\xff\xfe", b"#" * (limits.FILE_BYTES + 1), None],
    ids=["syntax", "binary", "huge", "absent"],
)
def test_an_unreadable_file_is_named(tmp_path, content):
    path = tmp_path / "bad.toml"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(FedvambnError, match=r"bad\.toml"):
        load_study(path)


def parents(study, child):
    return {source for source, target in allowed_edges(study) if target == child}


def test_roles_and_time_give_the_allowed_edges():
    study = parse_study(fields())
    assert parents(study, "base") == parents(study, "drug") == set()
    assert parents(study, "past") == {"base", "lab@A"}
    assert parents(study, "lab@B") == {"base", "past", "drug", "lab@A"}
    assert parents(study, "signs@A") == {"base", "past", "lab@A"}
    assert parents(study, "scan@A") == {"base", "past", "lab@A", "signs@A"}
    assert parents(study, "end") == {block.name for block in blocks(study)} - {"end"}


def test_an_assigned_treatment_may_follow_anything_earlier():
    study = fields()
    study["modules"]["drug"]["randomised"] = False
    assert parents(parse_study(study), "drug") == {"base", "past", "lab@A", "signs@A", "scan@A"}


def test_without_visits_a_treatment_reaches_the_outcomes():
    study = fields(visit=None, visits=[], effects=[])
    for entry in study["modules"].values():
        entry.pop("visits", None)
    children = {end for start, end in allowed_edges(parse_study(study)) if start == "drug"}
    assert children == {"lab", "signs", "scan", "end"}


def test_required_edges_start_at_the_latest_visit_and_overrule_roles():
    study = parse_study(edges(require=[["scan", "lab"]], forbid=[["base", "lab"]]))
    assert required_edges(study) == {("scan@A", "lab@A"), ("scan@A", "lab@B"), ("scan@C", "lab@C")}
    assert parents(study, "lab@A") == {"past", "scan@A"}


@pytest.mark.skipif("FEDVAMBN_STUDIES" not in os.environ, reason="FEDVAMBN_STUDIES is not set")
def test_real_studies_load_and_let_each_treatment_reach_its_outcomes():
    files = sorted(Path(os.environ["FEDVAMBN_STUDIES"]).glob("*/study.toml"))
    assert files
    for study in map(load_study, files):
        owner = {study.columns[at].label: b.name for b in blocks(study) for at in b.columns}
        for effect in study.effects:
            if study.modules[owner[effect.group].partition("@")[0]].randomised:
                assert owner[effect.group] in parents(study, owner[effect.outcome])
