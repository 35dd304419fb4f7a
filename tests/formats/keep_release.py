"""Stores what users of this release would have on disk, in a folder named after it.

    PYTHONPATH=. python tests/formats/keep_release.py

It needs Caddy. All patients are simulated, and the keys are made for these files alone.
"""

import json
import tarfile
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from stored import folder_facts, model_facts

import fedvambn
from deploy.testbed import Testbed
from fedvambn import coordinator, site

_TWO = {"type": "categorical", "levels": ["a", "b"]}
_PERSON = {"role": "baseline", "variables": {"group": _TWO}}


def rows_of(patients, each, rng):
    """Patients in two groups, and for each row its patient's lasting level."""
    group = rng.integers(0, 2, patients)
    table = pd.DataFrame({"id": range(patients), "group": np.array(["a", "b"])[group]})
    level = (group + rng.standard_normal(patients)).repeat(each)
    return table.loc[table.index.repeat(each)].reset_index(drop=True), level


def with_time(rng):
    table, level = rows_of(800, 5, rng)
    table["day"] = rng.integers(0, 1000, len(table))
    table["score"] = (50 + 8 * level + table["day"] / 100 + rng.normal(0, 2, len(table))).round()
    variables = {
        "day": {"type": "count", "range": [0, 1000]},
        "score": {"type": "real", "range": [0, 120], "decimals": 0},
    }
    modules = {"visit": {"role": "biomarker", "repeated": True, "variables": variables}}
    return {"time": "day", "modules": {"person": _PERSON} | modules}, table


def with_cells(rng):
    table, _ = rows_of(600, 8, rng)
    genes = [f"g{number}" for number in range(12)]
    table[genes] = rng.poisson(rng.gamma(2, 8, (2, 12))[rng.integers(0, 2, len(table))])
    variables = {"reads": {"type": "count", "range": [0, 2000]}}
    modules = {"cell": {"role": "biomarker", "repeated": True, "variables": variables}}
    cells = {"unit": "patient", "genes": genes, "library": "reads", "latents": 2}
    return {"cells": cells, "modules": {"person": _PERSON} | modules}, table


def federation(scratch):
    """One plan ran and was published, one was withdrawn from, and one is open."""
    trial = fedvambn.simulate(400, modules=4, variables=8, visits=2, sites=2)
    with Testbed(scratch, dict(list(trial.table().groupby("site")))) as bed:
        for label in bed.sites:
            bed.start("site", "run", "--dir", label)
        bed.approve(bed.propose(trial.study, 4))
        model = coordinator.run(bed.hub)
        coordinator.publish(bed.hub, name="trial")
    bed.approve(bed.propose(trial.study, 1), "site1")
    site.withdraw(bed.sites["site1"])
    bed.approve(bed.propose(trial.study, 2), "site1")
    settings = bed.sites["site1"] / "site.toml"
    settings.write_text(settings.read_text().replace(str(scratch), ".."))
    return model


def main():
    kept = Path(__file__).parent / version("fedvambn")
    kept.mkdir()
    with TemporaryDirectory() as name:
        scratch = Path(name)
        models = {"visits": federation(scratch)}
        facts = {"folders": folder_facts(scratch / "site1", scratch / "hub")}
        with tarfile.open(kept / "folders.tar.gz", "w:gz") as archive:
            for folder in "site1", "hub":
                archive.add(scratch / folder, folder)
    for name, make in ("time", with_time), ("cells", with_cells):
        study, table = make(np.random.default_rng(0))
        models[name] = fedvambn.fit({"name": name, "patient": "id"} | study, table, epsilon=8)
    for name, model in models.items():
        model.save(kept / f"{name}.vambn")
        model.sample_to_file(kept / f"{name}.csv", 4, seed=0)
        facts[name] = model_facts(kept / f"{name}.vambn")
    (kept / "facts.json").write_text(json.dumps(facts, indent=1) + "\n")


if __name__ == "__main__":
    main()
