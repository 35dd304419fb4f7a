"""What a release reads from stored files, as plain data that a later one can be held to."""

import hashlib

import numpy as np
import pandas as pd

import fedvambn
from fedvambn import coordinator, site
from fedvambn_client.operation.decisions import open_plan
from fedvambn_client.operation.folder import SiteFolder
from fedvambn_client.operation.snapshots import Snapshots

PATIENTS = 20_000


def model_facts(path):
    model = fedvambn.load(path)
    virtual = model.sample(PATIENTS, seed=1).drop(columns=model.study.patient)
    numbers = pd.get_dummies(virtual, dtype=float).astype(float)
    effects = model.effects()[["estimate", "low", "high"]] if model.study.effects else []
    return {
        "record": model.inspect(),
        "released": [float(sums.sum()) for sums in model.fitted.released],
        "effects": np.ravel(effects).tolist(),
        "codes": model.embed(path.with_suffix(".csv")).iloc[:, 1:].round(4).to_dict("list"),
        "means": numbers.mean().round(4).to_dict(),
        "spreads": numbers.std().round(4).to_dict(),
        "with the next": numbers.corrwith(numbers.shift(-1, axis=1)).dropna().round(4).to_dict(),
    }


def folder_facts(site_folder, hub):
    folder = SiteFolder.open(site_folder)
    frozen = Snapshots(site_folder).load(open_plan(folder, None))
    theirs = coordinator.status(hub)
    for plan in theirs["plans"]:
        plan["model"] = plan["model"] and fedvambn.load(plan["model"]).inspect()["patients"]
    return {
        "site": site.status(site_folder),
        "ledger": site.ledger(site_folder).to_dict("list"),
        "snapshot": hashlib.sha256(np.nan_to_num(frozen.values, nan=-1).tobytes()).hexdigest(),
        "coordinator": theirs,
    }
