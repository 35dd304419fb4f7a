"""Bounds are at least five standard errors: correct code fails less than once in 10,000 runs."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_ind

from fedvambn import FedvambnError
from fedvambn_shared.inference import scenarios
from fedvambn_shared.inference.latent import latent_of
from fedvambn_shared.study import parse_study
from fedvambn_shared.table import to_table

BEFORE = ["age", "blood", "income", "x@V0", "arm"]


def draw(model, n=30_000, **options):
    return model.sample(n, 1, wide=True, notify=len, **options)


def test_do_recovers_a_confounded_effect_that_given_gets_wrong(clinic):
    yes, no = (draw(clinic, do=f"drug={level}") for level in ("yes", "no"))
    assert (yes["x@V1"] - no["x@V1"]).mean() == pytest.approx(0.5, abs=0.12)
    assert yes[BEFORE].equals(no[BEFORE])
    assert (yes["drug"] == "yes").all()
    yes, no = (draw(clinic, given=f"drug={level}") for level in ("yes", "no"))
    assert yes["x@V1"].mean() - no["x@V1"].mean() < -0.2


@pytest.mark.parametrize(("label", "level"), [("arm", "high+x"), ("drug", "yes"), ("blood", "B")])
def test_setting_what_a_patient_has_anyway_changes_nothing(clinic, label, level):
    plain, done = draw(clinic), draw(clinic, do={label: level})
    same = plain[label] == level
    assert plain[same].equals(done[same])
    assert (done[label] == level).all()


def test_a_plain_sample_is_the_generators_own(clinic):
    n = clinic.fitted.generator.chunk + 50
    first, rest = clinic.fitted.generator.draw(n, 3)
    own = pd.concat([to_table(first), to_table(rest, len(first) + 1)], ignore_index=True)
    assert clinic.sample(n, 3).equals(own)


def test_a_shift_leaves_its_module_and_moves_its_descendants(clinic):
    notes = []
    plain, older = (
        draw(clinic),
        clinic.sample(30_000, 1, do="age+=10", wide=True, notify=notes.append),
    )
    assert (older["age"] == plain["age"] + 10).all()
    assert older[["blood", "arm"]].equals(plain[["blood", "arm"]])
    assert (older["x@V0"] - plain["x@V0"]).mean() == pytest.approx(0.5, abs=0.1)
    assert any("age was not randomised" in note for note in notes)


def test_a_level_that_nobody_has_confounds_nothing(clinic):
    """In 50 fits, its score's largest correlation was 0.002 on average and 0.01 at most."""
    latent = latent_of(clinic.fitted.generator)
    field = latent.layout.column_fields[clinic.study.position("blood")]
    rarest = latent.questions.of_field[field][0]
    assert np.abs(np.delete(latent.covariance[rarest], rarest)).max() < 0.06


def test_a_set_value_blocks_the_path_through_it(clinic):
    young, old = (draw(clinic, do=[f"age={age}", "x@V0=1", "drug=no"]) for age in (50, 70))
    assert (old["x@V0"] == 1).all()
    assert (old["x@V1"] - young["x@V1"]).mean() == pytest.approx(0.6, abs=0.2)


def test_the_rare_path_agrees_with_sifting(clinic, crowd, monkeypatch):
    monkeypatch.setattr(scenarios, "COMMON", 2)
    found = draw(clinic, 8000, given=["age>=70", "blood!=A", "x@V1<1", "arm=low|control"])
    alike = crowd[
        (crowd["age"] >= 70) & (crowd["blood"] != "A") & (crowd["x@V1"] < 1).fillna(False)
    ]
    alike = alike[alike["arm"] != "high+x"]
    assert found["age"].min() == 70 and found["x@V1"].max() == 0.9
    for label in ("age", "x@V0", "x@V1"):
        assert found[label].mean() == pytest.approx(
            alike[label].mean(), abs=0.15 * alike[label].std()
        )
        assert found[label].std() == pytest.approx(alike[label].std(), rel=0.15)
    assert (found["blood"] == "B").mean() == pytest.approx((alike["blood"] == "B").mean(), abs=0.07)


def test_a_rare_group_is_the_same_under_each_intervention(clinic):
    given = ["age>=88", "income=41234"]
    yes, no = (draw(clinic, 3000, given=given, do=f"drug={level}") for level in ("yes", "no"))
    assert len(yes) == 3000 and (yes["income"] == 41234).all() and yes["age"].min() >= 88
    assert yes[BEFORE].equals(no[BEFORE])
    assert 0.3 < (yes["x@V1"] - no["x@V1"]).mean() < 0.9


def test_no_visit_follows_a_death(clinic, crowd):
    early = (crowd["died"] == "yes") & (crowd["days"] < 100)
    assert early.sum() > 5000 and crowd.loc[early, "x@V1"].isna().all()
    assert crowd["x@V1"].isna().mean() < 0.13
    rows = clinic.sample(200, 1, do=["died=yes", "days=50"], notify=len)
    assert (rows["visit"] == "V0").all()


def test_power_is_the_share_of_simulated_trials_that_succeed(clinic):
    arms, given, n, trials = ["arm=high+x", "arm=control"], "age>=55", 60, 1500
    found = clinic.power("x@V1", arms, n, given=given, notify=len)
    rows = draw(clinic, n * trials, given=given, arms=arms)
    assert rows["trial_arm"][:4].tolist() == arms * 2
    values = rows["x@V1"].to_numpy(float).reshape(trials, -1, 2)
    tests = ttest_ind(values[..., 0], values[..., 1], axis=1, nan_policy="omit", equal_var=False)
    assert found["power"] == pytest.approx((tests.pvalue < 0.05).mean(), abs=0.07)
    enough = clinic.power("x@V1", arms, found["patients_for_80"], given=given, notify=len)
    assert 0.8 <= enough["power"] < 0.82


def test_power_for_a_hazard_ratio_agrees_with_schoenfeld(clinic, crowd):
    found = clinic.power("survival", ["arm=high+x", "arm=control"], 500, effect=0.7)
    events = 4 * (1.96 + 0.8416) ** 2 / np.log(0.7) ** 2
    share = (crowd.loc[crowd["arm"] != "low", "died"] == "yes").mean()
    assert found["patients_for_80"] == pytest.approx(events / share, rel=0.12)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"do": "agee=3"}, "no variable 'agee'. Did you mean 'age'"),
        ({"do": "age=200"}, "age cannot be 200. The range of age is 0 to 130"),
        ({"do": "age=nan"}, "'nan' is not a usable number"),
        ({"do": "age+=1e9"}, "no value can move by"),
        ({"do": "age>3"}, "one of = \\+= -="),
        ({"do": "arm=hig"}, "'hig' is no level of arm"),
        ({"do": "arm+=1"}, "have no order"),
        ({"do": ["x=1", "x@V1=2"]}, "sets it too"),
        ({"given": "x>1"}, "Name one: x@V0"),
        ({"given": "x@V9>1"}, "no variable 'x@V9'"),
        ({"given": "age"}, "write a variable"),
        ({"given": "age>130"}, "'age>130': no value meets it"),
        ({"given": ["age>70", "age<60"]}, "contradicts 'age>70'"),
        ({"given": ["died=yes", "days<50", "x@V1>0"]}, "'days<50'.*no such patients"),
        ({"arms": ["arm=low", "arm=low"]}, "given twice"),
        ({"cohorts": 1}, "1 cohorts"),
    ],
)
def test_a_mistake_is_named(clinic, options, named):
    with pytest.raises(FedvambnError, match=named):
        draw(clinic, 10, **options)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"time": "x"}, "'x' is no once-only number"),
        ({"event": "blood"}, "over two levels"),
        ({"events": ["dead"]}, "'dead' is no level"),
        ({"visit_times": [0]}, "planned time of each"),
        ({"fatal": None}, "fatal = true or false"),
        ({"fatl": True}, "Did you mean 'fatal'"),
    ],
)
def test_a_faulty_endpoint_is_named(clinic_study, change, named):
    endpoint = clinic_study["endpoints"]["survival"] | change
    with pytest.raises(FedvambnError, match=named):
        parse_study(clinic_study | {"endpoints": {"survival": endpoint}})
