import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.fidelity import effect_size
from fedvambn_shared.simulation import parkinsons_trial, simulate
from fedvambn_shared.study.graph import allowed_edges


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    modules=st.integers(3, 12),
    spare=st.integers(0, 30),
    visits=st.integers(0, 6),
    sites=st.integers(1, 5),
    seed=st.integers(0, 10**6),
    confounded=st.booleans(),
)
def test_a_trial_of_any_size_keeps_to_its_study(modules, spare, visits, sites, seed, confounded):
    trial = simulate(60, modules, modules + spare, visits, sites, seed, confounded=confounded)
    study, cohort = trial.study, trial.cohort
    sizes = len(study.modules), len(study.variables), len(study.visits), len(trial.by_site())
    assert sizes == (modules, modules + spare, visits, sites)
    assert trial.truth.edges <= allowed_edges(study)
    assert any(end == "treatment" for _, end in trial.truth.edges) == confounded
    for column, values in zip(study.columns, cohort.values.T, strict=True):
        seen = ~np.isnan(values)
        low, high = column.variable.range or column.variable.steps
        assert np.all((low <= values[seen]) & (values[seen] <= high))
        if column.visit is not None:
            assert cohort.attended[seen, study.visits.index(column.visit)].all()


def test_the_seed_fixes_the_patients_and_the_design():
    first, again, other = (simulate(50, seed=seed) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first.cohort.values, again.cohort.values)
    assert first.study == simulate(500, seed=1).study != other.study
    assert len({variable.type for variable in first.study.variables.values()}) == 5


def misses(trial):
    """Observed minus true effects, in standard errors."""
    size, error = np.array([effect_size(trial.cohort, e) for e in trial.study.effects]).T
    return (size - trial.truth.effects) / error


@pytest.mark.parametrize("visits", [0, 3])
def test_randomisation_finds_the_true_effect_and_confounding_hides_it(visits):
    """Seeded. Chance puts an effect five standard errors off under once in a million runs."""
    options = {"patients": 20_000, "visits": visits, "seed": 1, "missing": False}
    trial = simulate(**options)
    assert not np.isnan(trial.cohort.values).any()
    assert abs(trial.truth.effects[0]) > 5 * effect_size(trial.cohort, trial.study.effects[0])[1]
    assert np.abs(misses(trial)).max() < 5
    assert abs(misses(simulate(**options, confounded=True))[0]) > 5


def test_the_demo_trial_is_awkward():
    """Seeded, and each bound lies over five standard errors from its expected value."""
    trial = parkinsons_trial(10_000)
    attended = trial.cohort.attended

    def column(label):
        return trial.cohort.values[:, trial.study.position(label)]

    left = ~attended[:, 1:].any(axis=1)
    assert column("motor_score@M0")[left].mean() > column("motor_score@M0")[~left].mean() + 4
    assert (~attended[:, 1] & attended[:, 2]).mean() > 0.02
    assert np.all(column("levodopa_dose")[column("on_levodopa") == 0] == 0)
    assert np.mean(column("levodopa_dose")[column("on_levodopa") == 1] % 100 == 0) > 0.5
    no_scan = np.isnan(column("putamen@M0"))
    assert 0.17 < no_scan.mean() < 0.23
    assert list(trial.by_site()) == ["north", "south", "west"]


def test_impossible_sizes_are_refused_together():
    with pytest.raises(FedvambnError) as caught:
        simulate(patients=0, modules=5, variables=4)
    assert len(caught.value.problems) == 2
