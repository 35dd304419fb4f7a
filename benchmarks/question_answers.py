"""The model's answers beside the truth: a confounded treatment, two real trials, added features.

The real data are in the folders that FEDVAMBN_STUDIES and FEDVAMBN_DATA name.
"""

import argparse
import os
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import spearmanr
from statsmodels.duration.hazard_regression import PHReg

import fedvambn
from fedvambn_shared.study.graph import blocks
from fedvambn_shared.table import to_wide

ENDPOINTS = {
    "actg175": {"time": "days", "event": "event", "fatal": False},
    "pbc": {
        "time": "followup_days",
        "event": "status",
        "events": ["dead"],
        "fatal": True,
        "visit_times": [0, 182, 365, 730, 1096, 1461],
    },
}


def numbers(column: pd.Series) -> pd.Series:
    return (column.cat.codes.where(column.notna()) if column.dtype == "category" else column) * 1.0


def confounded(fits: int) -> None:
    """Differences are shares of the true effect."""
    rows = []
    for seed in range(fits):
        trial = fedvambn.simulate(5000, 4, 9, 0, 3, seed, confounded=True, missing=False)
        study, effect, truth = trial.study, trial.study.effects[0], trial.truth.effects[0]
        model = fedvambn.fit(study, trial.table(), epsilon=8, split_by="site", notify=len)
        row = {}
        for how in ("given", "do"):
            first, second = (
                model.sample(40_000, 1, notify=len, **{how: {"arm": level}})
                for level in effect.contrast
            )
            gap = numbers(first[effect.outcome]).mean() - numbers(second[effect.outcome]).mean()
            row[how] = gap / truth
        before = [
            study.columns[c].name for b in blocks(study) if b.role == "baseline" for c in b.columns
        ]
        seen = numbers(trial.table()[effect.outcome]).groupby(trial.table()["arm"]).mean()
        adjusted = model.effects(effect.outcome, "arm", effect.contrast, adjusted=True, notify=len)
        low, high = adjusted.loc[0, ["low", "high"]]
        row["real groups"] = (seen[effect.contrast[0]] - seen[effect.contrast[1]]) / truth
        row["adjusted"], row["covers"] = adjusted.loc[0, "estimate"] / truth, low < truth < high
        rows.append(row | {"baseline unmoved": first[before].equals(second[before])})
    print(pd.DataFrame(rows).round(2).to_string(), flush=True)


def trials(fits: int) -> None:
    for name, endpoint in ENDPOINTS.items():
        folder = Path(os.environ["FEDVAMBN_STUDIES"], name)
        fields = tomllib.loads((folder / "study.toml").read_text())
        fields["endpoints"] = {"survival": endpoint}
        found = []
        for _ in range(fits):
            model = fedvambn.fit(
                fields, folder / "data.csv", epsilon=3, split_by="site", notify=len
            )
            found.append(model.effects().assign(contrast=lambda t: t["contrast"].map(tuple)))
        real = to_wide(model.study, pd.read_csv(folder / "data.csv"))
        for (outcome, pair), own in pd.concat(found).groupby(["outcome", "contrast"], sort=False):
            rows = real[real["arm"].isin(pair)]
            first = rows["arm"] == pair[0]
            if outcome == "survival":
                events = rows[endpoint["event"]].isin(endpoint.get("events", ["yes"]))
                cox = PHReg(rows[endpoint["time"]], 1.0 * first.to_frame(), events).fit()
                value, null = np.exp(cox.params[0]), 1
            else:
                values = rows[outcome] == "yes" if outcome == endpoint["event"] else rows[outcome]
                value, null = values[first].mean() - values[~first].mean(), 0
            covers, finds = (((own["low"] < x) & (x < own["high"])).sum() for x in (value, null))
            print(
                f"{name} {outcome} {' vs '.join(pair)}: real {value:.3g}; mean estimate "
                "{:.3g} ({:.3g} to {:.3g}); ".format(*own[["estimate", "low", "high"]].mean())
                + f"covers in {covers} and finds an effect in {fits - finds} of {fits}",
                flush=True,
            )


def features(fits: int) -> None:
    """R2 on ranks is the squared Spearman correlation of the prediction with the withheld `er`."""
    folder = Path(os.environ["FEDVAMBN_DATA"], "breast")
    source, target = (pd.read_csv(folder / f"{name}.csv") for name in ("rotterdam", "gbsg"))
    sizes, yes_no = ["<=20", "20-50", ">50"], {"type": "categorical", "levels": [0, 1]}
    days = {"type": "count", "range": [0, 7500]}
    modules = {
        "person": ("baseline", {"age": {"type": "count", "range": [18, 95]}, "meno": yes_no}),
        "tumour": (
            "biomarker",
            {
                "size": {"type": "ordinal", "levels": sizes},
                "grade": {"type": "ordinal", "levels": [2, 3]},
                "nodes": {"type": "count", "range": [0, 60]},
                "pgr": {"type": "count", "range": [0, 6000]},
                "er": {"type": "count", "range": [0, 4000]},
            },
        ),
        "therapy": ("treatment", {"hormon": yes_no, "chemo": yes_no}),
        "end": ("endpoint", {"rtime": days, "recur": yes_no, "dtime": days, "death": yes_no}),
    }
    study = {"name": "rotterdam", "patient": "pid", "modules": {}}
    for name, (role, variables) in modules.items():
        study["modules"][name] = {"role": role, "variables": variables}
    study["modules"]["therapy"]["randomised"] = False
    mapping = {"cuts": {"size": [20, 50]}, "levels": {"grade": {"2": [1, 2]}}}

    shared = ["age", "meno", "size", "grade", "nodes", "pgr", "hormon"]
    known = source.assign(size=source["size"].map(sizes.index))
    new = target.assign(
        size=np.searchsorted([20, 50], target["size"]), grade=target["grade"].clip(2)
    )
    ranks = pd.concat([known, new])[shared].rank().to_numpy()
    ranks = (ranks - ranks.mean(0)) / ranks.std(0)
    x, y = ranks[: len(known)] - ranks[: len(known)].mean(0), known["er"].rank().to_numpy()
    slopes = np.linalg.solve(x.T @ x + np.eye(len(shared)), x.T @ (y - y.mean()))
    ridge = spearmanr(ranks[len(known) :] @ slopes, target["er"]).statistic ** 2
    for _ in range(fits):
        sites = [source.iloc[at::4] for at in range(4)]
        model = fedvambn.fit(study, sites, epsilon=3, notify=len)
        drawn = model.add_features(
            target.drop(columns="er"), "er", 100, mapping=mapping, notify=len
        )
        guess = drawn["er"].rank().to_numpy(float).reshape(100, -1).mean(0)
        ours = spearmanr(guess, target["er"]).statistic ** 2
        print(
            f"R2 {ours:.3f}, ridge {ridge:.3f}: {ours / ridge:.0%}; "
            f"{len(drawn.attrs['outside'])} of {len(target)} outside",
            flush=True,
        )


if __name__ == "__main__":
    parts = {"confounded": confounded, "trials": trials, "features": features}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--fits", type=int, default=4)
    options = parser.parse_args()
    for part in options.parts:
        parts[part](options.fits)
