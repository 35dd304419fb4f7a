"""The model as scikit-learn estimators.

`X` has one row per patient, with a column `name@visit` for each repeated measurement. It may have
blanks, and may lack any of the study's columns. An array has the study's columns in their order,
less the target.

Give an estimator a fitted `model`, or else a `study` with `epsilon` or `no_privacy`, which `fit`
then fits. Every such fit spends `epsilon` anew, also in cross-validation and in a grid search.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.utils.validation import check_is_fitted

from fedvambn.fitting import fit
from fedvambn.inputs import StudyLike, as_study
from fedvambn.model import Model, load
from fedvambn.questions.predictions import QUANTILES, distribution, hidden_columns
from fedvambn_client.reading import read
from fedvambn_client.reading.cells import meaning, text_of
from fedvambn_shared.cohort import Cohort
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.inference.guesses import Distribution, best_guesses
from fedvambn_shared.inference.posterior import condition
from fedvambn_shared.likelihoods import Reals
from fedvambn_shared.model.codes import code_names, encode
from fedvambn_shared.model.rows import refuse_rows
from fedvambn_shared.spelling import quoted, suggestion
from fedvambn_shared.study import Study

Table = pd.DataFrame | NDArray[Any]
Known = Model | Path | str


class _Estimator(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        study: StudyLike | None = None,
        *,
        model: Known | None = None,
        epsilon: float | None = None,
        delta: float = 1e-5,
        no_privacy: bool = False,
        split_by: str | None = None,
    ) -> None:
        self.study, self.model, self.split_by = study, model, split_by
        self.epsilon, self.delta, self.no_privacy = epsilon, delta, no_privacy

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        tags.non_deterministic = self.model is None
        return tags

    def fit(self, X: Table, y: Any = None) -> Self:
        if (self.study is None) == (self.model is None):
            raise FedvambnError("Give the estimator either a study to fit, or a fitted model.")
        if self.model is None:
            study = as_study(self.study or {})
        elif self.epsilon is not None or self.no_privacy:
            raise FedvambnError(
                "A fitted model has its own privacy. Give no epsilon or no_privacy."
            )
        else:
            model = self.model if isinstance(self.model, Model) else load(self.model)
            study = model.study
        refuse_rows(study, "An estimator")
        frame = self._frame(study, X)
        rows = self._training_rows(study, frame, y)
        if self.model is None:
            lacking = [column.label for column in study.columns if column.label not in rows]
            model = fit(
                study,
                rows.reindex(columns=[*rows, *lacking]),
                epsilon=self.epsilon,
                delta=self.delta,
                no_privacy=self.no_privacy,
                split_by=self.split_by,
            )
        self.model_ = model
        self.feature_names_in_, self.n_features_in_ = frame.columns.to_numpy(object), frame.shape[1]
        return self

    def _training_rows(self, study: Study, frame: pd.DataFrame, y: Any) -> pd.DataFrame:
        if study.patient in frame and frame[study.patient].duplicated().any():
            raise FedvambnError(
                "X has a patient on several rows, which would break the promise of privacy. "
                "Give one row per patient, with columns like name@visit."
            )
        return _numbered(study, frame)

    def _labels(self, study: Study) -> list[str]:
        return [column.label for column in study.columns]

    def _frame(self, study: Study, X: Table) -> pd.DataFrame:
        if not isinstance(X, pd.DataFrame):
            labels, X = self._labels(study), np.array(X, object)
            if X.ndim != 2 or X.shape[1] != len(labels):
                raise FedvambnError(
                    f"X has the shape {X.shape}, but as an array it needs {len(labels)} columns, "
                    "in the study's order. Give a DataFrame to name them."
                )
            X = pd.DataFrame(X, columns=labels).infer_objects()
        known = [column.label for column in study.columns]
        if strays := [str(c) for c in X if c not in {*known, study.patient, self.split_by}]:
            raise FedvambnError(
                f"X has a column {quoted(strays[0])}, and the study has none. It takes one row per "
                f"patient, with name@visit for repeated values. {suggestion(strays[0], known)}"
            )
        if not len(X):
            raise FedvambnError("X has no rows. Give at least one patient.")
        return X

    def _read(self, X: Table) -> tuple[pd.DataFrame, Cohort]:
        check_is_fitted(self)
        study = self.model_.study
        frame = self._frame(study, X)
        return frame, read(study, _numbered(study, frame), partial=True).cohort


class _Predictor(_Estimator):
    def __init__(
        self,
        study: StudyLike | None = None,
        *,
        target: str,
        through: str | None = None,
        model: Known | None = None,
        epsilon: float | None = None,
        delta: float = 1e-5,
        no_privacy: bool = False,
        split_by: str | None = None,
    ) -> None:
        self.study, self.model, self.split_by = study, model, split_by
        self.epsilon, self.delta, self.no_privacy = epsilon, delta, no_privacy
        self.target, self.through = target, through

    def _training_rows(self, study: Study, frame: pd.DataFrame, y: Any) -> pd.DataFrame:
        hidden_columns(study, [study.position(self.target)], self.through)  # before any is spent
        rows = super()._training_rows(study, frame, y)
        if y is not None and np.shape(y) == (len(rows),):
            return rows.assign(**{self.target: np.asarray(y)})
        if y is not None or (self.model is None and self.target not in rows):
            raise FedvambnError(f"Give y, with one value of {self.target} for each row of X.")
        return rows

    def _labels(self, study: Study) -> list[str]:
        return [label for label in super()._labels(study) if label != self.target]

    def _distribution(self, X: Table) -> Distribution:
        cohort = self._read(X)[1]
        return distribution(self.model_.fitted, cohort, self.target, self.through)


class Classifier(ClassifierMixin, _Predictor):  # type: ignore[misc]
    """The probability of each level of `target`, from the other columns up to visit `through`."""

    def _training_rows(self, study: Study, frame: pd.DataFrame, y: Any) -> pd.DataFrame:
        rows = super()._training_rows(study, frame, y)
        if not (levels := study.columns[study.position(self.target)].variable.levels):
            raise FedvambnError(f"{self.target} is a number. Use a Regressor.")
        # scikit-learn's scores take the classes to be sorted, and of the same type as y.
        spelt = _spelt_as(rows.get(self.target, pd.Series(dtype=object)), levels)
        self._levels = np.argsort(spelt)
        self.classes_ = spelt[self._levels]
        return rows

    def predict_proba(self, X: Table) -> Reals:
        return self._distribution(X).shares[:, self._levels]

    def predict(self, X: Table) -> NDArray[Any]:
        likeliest = self.predict_proba(X).argmax(1)
        return np.asarray(self.classes_[likeliest])


class Regressor(RegressorMixin, _Predictor):  # type: ignore[misc]
    """The distribution of the number `target`, from the other columns up to visit `through`."""

    def _training_rows(self, study: Study, frame: pd.DataFrame, y: Any) -> pd.DataFrame:
        if study.columns[study.position(self.target)].variable.levels:
            raise FedvambnError(f"{self.target} has levels. Use a Classifier.")
        return super()._training_rows(study, frame, y)

    def predict(self, X: Table) -> Reals:
        return self._distribution(X).mean()

    def predict_quantiles(self, X: Table, quantiles: Sequence[float] = QUANTILES) -> Reals:
        """Patients by quantiles."""
        if not len(quantiles) or not all(0 < share < 1 for share in quantiles):
            raise FedvambnError("Give one or more quantiles, each between 0 and 1.")
        found = self._distribution(X)
        return np.column_stack([found.quantile(share) for share in quantiles])


class Imputer(TransformerMixin, _Estimator):  # type: ignore[misc]
    """`X` with the best guess in each blank. Its other cells stay as they are."""

    def transform(self, X: Table) -> Table:
        frame, cohort = self._read(X)
        chunks = condition(self.model_.fitted.generator, cohort)
        guessed = np.vstack([best_guesses(*chunk).values for chunk in chunks])
        filled = frame.copy()
        for column, given, best in zip(
            cohort.study.columns, cohort.values.T, guessed.T, strict=True
        ):
            if column.label in frame and np.isnan(given).any():
                own, variable = frame[column.label], column.variable
                if variable.levels:
                    best = _spelt_as(own[~np.isnan(given)], variable.levels)[best.astype(int)]
                else:
                    best = best.round(variable.decimals)
                cells = np.where(np.isnan(given), best.astype(object), own.to_numpy(object))
                filled[column.label] = pd.Series(cells, frame.index).infer_objects()
        return filled if isinstance(X, pd.DataFrame) else filled.to_numpy()

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[Any]:
        check_is_fitted(self)
        return self.feature_names_in_


class Embedder(TransformerMixin, _Estimator):  # type: ignore[misc]
    """Each patient's codes."""

    def transform(self, X: Table) -> Reals:
        cohort = self._read(X)[1]
        return encode(self.model_.fitted.generator, cohort).means

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[Any]:
        check_is_fitted(self)
        return np.array(code_names(self.model_.fitted.generator), object)


def _numbered(study: Study, frame: pd.DataFrame) -> pd.DataFrame:
    return frame.reset_index(drop=True).assign(**{study.patient: np.arange(len(frame))})


def _spelt_as(column: pd.Series, levels: Sequence[str]) -> NDArray[Any]:
    """The levels as a user's column writes them: 1 rather than "1", or "Yes" for "yes"."""
    seen = {meaning(text_of(cell)): cell for cell in column.dropna().unique().tolist()}
    senses = [meaning(level) for level in levels]
    numeric = all(isinstance(sense, float) for sense in senses) and not any(
        isinstance(cell, str) for cell in seen.values()
    )
    unseen = pd.to_numeric(senses, downcast="integer").tolist() if numeric else levels
    return np.array([seen.get(*pair) for pair in zip(senses, unseen, strict=True)])
