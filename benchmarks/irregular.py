"""Imputes held-out visits of two studies with irregular days, beside simpler ways.

    FEDVAMBN_DATA=FOLDER python benchmarks/irregular.py [pbcseq|parkinsons] [EPSILON...]

A fifth of the visits after each patient's first is held out, from the fit as well. A patient's
other visits, before and after, are known. An error is in standard deviations of its variable, and
is averaged over the variables; levels count as their positions.
"""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import fedvambn

SITES = 3
PLANNED = np.r_[0, 182, 365.25 * np.arange(1, 15)]  # pbcseq's protocol: 6 months, then yearly
YES_NO = {"type": "categorical", "levels": [0, 1]}


def number(kind, low, high, decimals):
    return {"type": kind, "range": [low, high], "decimals": decimals}


def module(role, variables, **more):
    return {"role": role, "variables": variables} | more


def pbcseq(folder):
    table = pd.read_csv(folder / "pbcseq" / "pbcseq.csv").rename(columns={"id": "patient"})
    table["edema"] *= 2
    liver = {
        "bili": number("positive", 0.1, 50, 1),
        "chol": number("positive", 50, 2000, 0),
        "alk.phos": number("positive", 20, 15000, 0),
        "ast": number("positive", 5, 1500, 1),
    }
    blood = {
        "albumin": number("real", 1, 9, 2),
        "platelet": number("count", 10, 1000, 0),
        "protime": number("positive", 8, 40, 1),
    }
    signs = dict.fromkeys(["ascites", "hepato", "spiders"], YES_NO) | {
        "edema": {"type": "ordinal", "levels": [0, 1, 2]},
        "stage": {"type": "ordinal", "levels": [1, 2, 3, 4]},
    }
    sex = {"type": "categorical", "levels": ["f", "m"]}
    modules = {
        "person": module("baseline", {"age": number("real", 18, 90, 1), "sex": sex}),
        "treatment": module("treatment", {"trt": YES_NO}, randomised=True),
        "clock": module("baseline", {"day": number("real", 0, 5500, 0)}, repeated=True),
        "liver": module("biomarker", liver, repeated=True),
        "blood": module("biomarker", blood, repeated=True),
        "signs": module("outcome", signs, repeated=True),
    }
    return table, modules


def parkinsons(folder):
    """A visit is the mean of a day's recordings, so that none has a twin that is not held out."""
    table = pd.read_csv(folder / "parkinsons_telemonitoring" / "parkinsons_updrs.csv")
    table["day"] = table.pop("test_time").round()
    table = table.rename(columns={"subject#": "patient"}).groupby(["patient", "day"]).mean()
    rating = {"motor_UPDRS": number("real", 0, 108, 2), "total_UPDRS": number("real", 0, 176, 2)}
    voice = {
        name: number("positive", 0, 3, 5) for name in table if name.startswith(("Jit", "Shim", "N"))
    }
    voice["Jitter(Abs)"] = number("positive", 0, 0.001, 8)
    voice["HNR"] = number("real", 0, 50, 2)
    voice |= dict.fromkeys(["RPDE", "DFA", "PPE"], number("beta", 0, 1, 3))
    modules = {
        "person": module("baseline", {"age": number("real", 18, 95, 0), "sex": YES_NO}),
        "clock": module("baseline", {"day": number("real", -10, 230, 0)}, repeated=True),
        "voice": module("biomarker", voice, repeated=True),
        "rating": module("outcome", rating, repeated=True),
    }
    return table.reset_index(), modules


def imputed(study, seen, asked, epsilon):
    sites = seen.assign(site=seen["patient"] % SITES)
    privacy = {"epsilon": epsilon} if epsilon else {"no_privacy": True}
    model = fedvambn.fit(study, sites, split_by="site", notify=lambda note: None, **privacy)
    return model.impute(asked, notify=lambda note: None)


def snapped(modules, known, held, names, epsilon):
    """The same model with planned visits. Of two rows at one, the nearer to its day is kept."""
    visits = [f"V{number}" for number in range(len(PLANNED))]
    planned = {
        name: {key: value for key, value in own.items() if key != "repeated"}
        | ({"visits": visits} if own.get("repeated") else {})
        for name, own in modules.items()
        if name != "clock"
    }
    study = {"name": "s", "patient": "patient", "visit": "visit", "visits": visits}
    off = np.abs(known["day"].to_numpy()[:, None] - PLANNED)
    known = known.assign(visit=np.array(visits)[off.argmin(1)], off=off.min(1) + 1e6 * held)
    rows = known.sort_values("off").drop_duplicates(["patient", "visit"])
    filled = imputed(study | {"modules": planned}, rows[rows["off"] < 1e6], rows, epsilon)
    filled = filled.set_axis(pd.MultiIndex.from_frame(rows[["patient", "visit"]]))
    return filled.loc[pd.MultiIndex.from_frame(known[["patient", "visit"]]), names]


def measure(name, folder, epsilons):
    table, modules = {"pbcseq": pbcseq, "parkinsons": parkinsons}[name](folder)
    names = [n for key, m in modules.items() if m.get("repeated") for n in m["variables"]]
    names.remove("day")
    held = table["patient"].duplicated().to_numpy() & (
        np.random.default_rng(0).random(len(table)) < 0.2
    )
    known = table.copy()
    known.loc[held, names] = np.nan
    by_patient, means = known.set_index("day").groupby("patient")[names], known[names].mean()
    guesses = {
        "last value": by_patient.ffill().fillna(means),
        "straight lines": by_patient.transform(
            lambda own: own.interpolate("index", limit_direction="both")
        ).fillna(means),
    }
    study = {"name": name, "patient": "patient", "time": "day", "modules": modules}
    for turn, epsilon in enumerate(epsilons, 1):
        label = f"epsilon {epsilon:g}" if epsilon else "no privacy"
        guesses[f"fit {turn}, {label}"] = imputed(study, known[~held], known, epsilon)[names]
        if name == "pbcseq" and not epsilon:
            guesses[f"snapped visits, {label}"] = snapped(modules, known, held, names, epsilon)
    truth, rows = table[names], {}
    for method, guess in guesses.items():
        errors = ((truth - guess.astype(float).to_numpy()) / truth.std())[held]
        rows[method] = {"RMSE": (errors**2).mean() ** 0.5, "MAE": errors.abs().mean()}
    print(f"\n{name}: {held.sum()} of {len(table)} visits held out")
    print(pd.DataFrame(rows).map(np.mean).T.round(3).to_string())
    print(pd.DataFrame({method: own["RMSE"] for method, own in rows.items()}).round(3).to_string())


if __name__ == "__main__":
    for study in sys.argv[1:2] or ["pbcseq", "parkinsons"]:
        measure(study, Path(os.environ["FEDVAMBN_DATA"]), [*map(float, sys.argv[2:])] or [0])
