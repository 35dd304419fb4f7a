import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr, ndtri
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from fedvambn import FedvambnError, estimators
from fedvambn.estimators import Classifier, Embedder, Imputer, Regressor
from fedvambn_shared.inference.guesses import Distribution
from fedvambn_shared.likelihoods import likelihood_of
from fedvambn_shared.study import Variable

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_a_level_has_its_exact_probability(model, wide):
    """The fit's own error is about 0.015. Had the event been looked at, it would be 0.27."""
    found = model.predict(wide, "event")
    assert list(found) == ["id", "event=10", "event=2"] and found["id"].tolist() == [*wide["id"]]
    assert (found["event=2"] - ndtr(0.8 * wide["level@W2"] / 0.6)).abs().mean() < 0.04
    assert np.allclose(found["event=10"] + found["event=2"], 1)


def test_a_later_number_has_its_exact_distribution(model, wide):
    """The fit's own error is about 0.04 in a quantile, and 0.01 in a probability."""
    found = model.predict(wide, ["level@W2", "level@W2>1"], through="W0")
    mean, spread = 0.64 * wide["level@W0"], np.sqrt(1 - 0.64**2)
    for name, share in {"mean": 0.5, "5%": 0.05, "75%": 0.75}.items():
        assert (found[f"level@W2 {name}"] - mean - spread * ndtri(share)).abs().mean() < 0.13
    assert (found["level@W2>1"] - ndtr((mean - 1) / spread)).abs().mean() < 0.03
    whole = model.distribution(wide, "level@W2", through="W0")
    assert np.allclose(whole @ whole.columns.to_numpy(), found["level@W2 mean"])


def test_nothing_after_the_named_visit_is_looked_at(model, wide):
    early = wide[["id", "size", "kind", "level@W0"]]
    assert model.predict(wide, "event", through="W0").equals(model.predict(early, "event"))


def test_quantiles_and_events_agree_with_listing_every_value():
    variable = Variable(type="count", range=(0, 5000))
    likelihood = likelihood_of(variable)
    shares = np.random.default_rng(0).dirichlet(np.full(likelihood.size, 0.05), 30)
    found = Distribution(variable, likelihood, shares)
    each = np.repeat(shares / likelihood.widths, likelihood.widths.astype(int), axis=1)
    assert np.allclose(found.mean(), each @ np.arange(5001))
    assert np.allclose(found.within([(3, 3), (777, 4001)]), each[:, 3] + each[:, 777:4002].sum(1))
    for share in (0.05, 0.5, 0.99):
        assert (found.quantile(share) == (each.cumsum(1) < share).sum(1)).all()


@pytest.mark.parametrize(
    ("target", "through", "said"),
    [("evnt", None, "event"), ("event", "W9", "W9"), ("kind>1", None, "--target"), ([], None, "")],
)
def test_a_bad_question_is_refused(model, wide, target, through, said):
    with pytest.raises(FedvambnError, match=said or "nothing"):
        model.predict(wide, target, through=through)


def test_the_classifier_scores_in_cross_validation(model, wide):
    """The levels are declared in another order than y sorts in. The best AUC is 0.88 +- 0.01."""
    y = wide.pop("event")
    classifier = Classifier(model=model, target="event")
    assert cross_val_score(classifier, wide, y, cv=2, scoring="roc_auc").mean() > 0.82
    assert classifier.fit(wide, y).classes_.tolist() == [2, 10]
    assert classifier.score(wide.drop(columns="id").to_numpy(), y) > 0.72


def test_a_private_fit_across_sites_serves_every_estimator(study, wide):
    """At this epsilon R squared is 0.64 +- 0.02, and noise moves it by under 0.01."""
    X, y = wide.assign(site=wide.index % 2), wide.pop("level@W2")
    X = X.drop(columns=["level@W2", "event"])
    regressor = Regressor(study, target="level@W2", epsilon=20, split_by="site")
    assert clone(regressor).get_params() == regressor.get_params()
    assert regressor.fit(X, y).score(X, y) > 0.5
    private = regressor.model_
    assert private.inspect()["epsilon"] == 20 and len(private.inspect()["sites"]) == 2
    low, high = regressor.predict_quantiles(X, [0.1, 0.9]).T
    assert 0.7 < np.mean((low <= y) & (y <= high)) < 0.9

    X = X.drop(columns="site").assign(size=np.nan)
    assert Imputer(model=private).fit_transform(X)["size"].corr(wide["size"]) > 0.8
    assert make_pipeline(Embedder(model=private), LinearRegression()).fit(X, y).score(X, y) > 0.5


def test_the_transformers_agree_with_the_model(model, wide):
    table = wide[:50].set_axis(range(100, 150))
    table.loc[::2, ["size", "kind", "event"]] = np.nan
    filled = Imputer(model=model).fit_transform(table)
    assert filled.index.equals(table.index) and filled["event"].isin([2, 10]).all()
    assert filled.mask(table.isna()).equals(table)
    assert np.allclose(filled["size"], model.impute(table)["size"])
    codes = Embedder(model=model).set_output(transform="pandas").fit_transform(table)
    pd.testing.assert_frame_equal(codes, model.embed(table).iloc[:, 1:].set_axis(table.index))


def test_mistakes_are_refused_before_any_privacy_is_spent(study, model, wide, long, monkeypatch):
    monkeypatch.setattr(estimators, "fit", lambda *_, **__: pytest.fail("it fitted"))
    y = wide.pop("event")
    private = Classifier(study, target="event", epsilon=1)
    for estimator, X, labels, said in [
        (private, wide.assign(id="one"), y, "several rows"),
        (private, long, long["event"], "one row per patient"),
        (private, wide, y[:5], "one value"),
        (private, np.zeros((3, 2)), y[:3], "5 columns"),
        (clone(private).set_params(target="size"), wide, y, "Regressor"),
        (clone(private).set_params(through="W9"), wide, y, "W9"),
        (Regressor(study, target="event", epsilon=1), wide, y, "Classifier"),
        (Imputer(model=model, epsilon=1), wide, None, "its own privacy"),
        (Imputer(), wide, None, "either"),
    ]:
        with pytest.raises(FedvambnError, match=said):
            estimator.fit(X, labels)
    with pytest.raises(NotFittedError):
        private.predict(wide)


def test_there_is_no_default_epsilon(study, wide):
    with pytest.raises(FedvambnError, match="no default"):
        Imputer(study).fit(wide)
