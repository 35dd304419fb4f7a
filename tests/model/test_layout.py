import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from fedvambn_shared.layout import layout_of
from fedvambn_shared.likelihoods import MISSING, Categorical, likelihood_of
from fedvambn_shared.simulation import simulate
from fedvambn_shared.study import Variable


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    kind=st.sampled_from(["real", "positive", "count"]),
    low=st.integers(-2000, 2000),
    width=st.integers(1, 10**7),
    decimals=st.integers(0, 4),
)
def test_a_number_drawn_from_a_cell_is_in_that_cell_and_can_be_written(kind, low, width, decimals):
    low, decimals = low if kind == "real" else abs(low), 0 if kind == "count" else decimals
    likelihood = likelihood_of(Variable(type=kind, range=(low, low + width), decimals=decimals))
    cells = np.tile(np.arange(likelihood.size, dtype=np.int16), 5)
    values = likelihood.sample(cells, np.random.default_rng(0))
    assert np.array_equal(likelihood.cells(values), cells)
    assert (values.min(), values.max()) == (low, low + width)
    assert np.array_equal(values, values.round(decimals))


def test_a_categorical_level_is_told_by_its_answers_and_the_rarest_is_asked_first():
    answers = np.array(Categorical(4).questions(np.array([0.3, 0.1, 0.4, 0.2])))
    assert answers.tolist() == [[0, 1, 0, 0], [0, MISSING, 0, 1], [1, MISSING, 0, MISSING]]


def test_cells_keep_who_attended_and_what_is_missing():
    real = simulate(400, 6, 20, 4, seed=3).cohort
    layout = layout_of(real.study)
    cells = layout.encode(real)
    back = layout.decode(cells, np.random.default_rng(0))
    assert not real.attended.all()
    assert np.array_equal(back.attended, real.attended)
    assert np.array_equal(np.isnan(back.values), np.isnan(real.values))
    assert np.array_equal(layout.encode(back), cells)
