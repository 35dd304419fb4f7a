"""The AUC for one variable of a study, by 5-fold cross-validation, beside logistic regression.

python benchmarks/prediction.py STUDY_FOLDER TARGET [EPSILON ...]

The study has no visits, and its column `site` gives the sites. Each epsilon is run RUNS times.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from fedvambn import load_study
from fedvambn.estimators import Classifier

RUNS = 2
FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)


def logistic(study, target):
    """Without privacy. A blank is a level of its own, or the mean beside a flag."""
    variables = {name: v for name, v in study.variables.items() if name != target}
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    features = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), [n for n, v in variables.items() if v.levels]),
        (numbers, [n for n, v in variables.items() if not v.levels]),
    )
    return make_pipeline(features, LogisticRegression(max_iter=1000))


def main():
    folder, target, *epsilons = sys.argv[1:]
    study, X = load_study(Path(folder) / "study.toml"), pd.read_csv(Path(folder) / "data.csv")
    y = X.pop(target)
    warnings.simplefilter("ignore", UserWarning)

    def report(name, estimator, runs=1):
        aucs = [
            cross_val_score(
                estimator, X, y, cv=FOLDS, scoring="roc_auc", error_score="raise"
            ).mean()
            for _ in range(runs)
        ]
        print(f"{name:22}{np.mean(aucs):.3f}", np.round(aucs, 3) if runs > 1 else "", flush=True)

    report("logistic regression", logistic(study, target))
    report("no privacy", Classifier(study, target=target, no_privacy=True, split_by="site"))
    for epsilon in map(float, epsilons):
        private = Classifier(study, target=target, epsilon=epsilon, split_by="site")
        report(f"epsilon {epsilon:g}", private, RUNS)


if __name__ == "__main__":
    main()
