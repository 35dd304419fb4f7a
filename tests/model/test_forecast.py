import json

import pytest
from typer.testing import CliRunner

import fedvambn
from fedvambn.cli import app
from fedvambn_server.forecast import forecast
from fedvambn_shared.fidelity import errors
from fedvambn_shared.simulation import simulate


@pytest.fixture(scope="module")
def trial():
    return simulate(2000, 5, 24, 0, seed=11)


def test_the_forecast_is_near_a_seeded_fit(trial, imitate):
    expected = forecast(trial.study, 2000, 3, 1).overall
    real = errors(trial.cohort, imitate(trial.cohort, 1))
    for name in ("marginal", "correlation", "pairs"):
        assert 1 / 1.5 < getattr(expected, name) / real[name] < 1.5


def test_more_patients_epsilon_or_sites_never_look_worse(trial):
    now = forecast(trial.study, 500, 2, 1).overall
    for better in ((1000, 2, 1), (500, 5, 1), (500, 2, 2)):
        then = forecast(trial.study, *better).overall
        assert then.marginal < now.marginal and then.lost < now.lost


def test_following_the_advice_lifts_a_study_clear_of_the_noise(trial):
    drowned = forecast(trial.study, 100, 3, 1)
    assert drowned.overall.drowned and "Noise will dominate" in drowned.warning()
    patients = int(drowned.advice[0].split()[1].replace(",", ""))
    assert forecast(trial.study, patients, 3, 1).warning() is None
    assert forecast(trial.study, int(patients * 0.7), 3, 1).warning()


def test_the_command_equals_its_twin(tmp_path):
    study = tmp_path / "study.toml"
    study.write_text(
        'name = "s"\npatient = "id"\n[modules.m]\nrole = "baseline"\n'
        'variables.age = { type = "real", range = [18, 90] }\n'
        'variables.sex = { type = "categorical", levels = ["f", "m"] }\n'
    )
    line = ["forecast", str(study), "--patients", "30", "--sites", "2", "--epsilon", "1"]
    twin = fedvambn.forecast(study, patients=30, sites=2, epsilon=1)
    assert json.loads(CliRunner().invoke(app, [*line, "--json"]).stdout) == twin
    assert "drowns it" in CliRunner().invoke(app, line).stdout
    with pytest.raises(fedvambn.FedvambnError, match="0 patients"):
        fedvambn.forecast(study, patients=0, sites=2, epsilon=1)
