"""Fidelity without privacy, beside CTGAN (Xu et al. 2019), on the two smallest studies.

FEDVAMBN_STUDIES=folder python benchmarks/gan.py PYTHON [STUDY ...]

PYTHON is an interpreter that has ctgan. CTGAN gets one row per patient. A blank level is a level
of its own; a blank number is a random other value of its column, beside a flag that says so.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from shortcut import MEASURES, VIRTUAL, errors_of, read_study

import fedvambn
from fedvambn_shared.cohort import Cohort
from fedvambn_shared.fidelity import errors

# Its defaults take only 300 steps on so few patients. STEPS=0 leaves out the longer training.
STEPS, SMALL_BATCH = int(os.environ.get("STEPS", 4000)), 100


def ctgan(python, cohort, batch, epochs):
    rng, table = np.random.default_rng(0), {}
    variables = [column.variable for column in cohort.study.columns]
    for at, (variable, values) in enumerate(zip(variables, cohort.values.T, strict=True)):
        blank = np.isnan(values)
        if variable.levels:
            table[f"level {at}"] = np.where(blank, -1, values)
            continue
        table[f"number {at}"] = np.where(blank, rng.choice(values[~blank], len(values)), values)
        if blank.any():
            table[f"level blank {at}"] = blank
    with tempfile.TemporaryDirectory() as folder:
        real, virtual = Path(folder) / "real.csv", Path(folder) / "virtual.csv"
        pd.DataFrame(table).to_csv(real, index=False)
        arguments = [Path(__file__).with_name("ctgan_peer.py"), real, virtual, VIRTUAL]
        subprocess.run([python, *map(str, [*arguments, batch, epochs])], check=True)
        drawn = pd.read_csv(virtual)
    values = np.empty((VIRTUAL, len(variables)))
    for at, variable in enumerate(variables):
        if variable.levels:
            values[:, at] = drawn[f"level {at}"].replace(-1, np.nan)
        else:
            numbers = drawn[f"number {at}"].clip(*variable.range).round(variable.decimals)
            values[:, at] = np.where(drawn.get(f"level blank {at}", False), np.nan, numbers)
    attended = np.ones((VIRTUAL, len(cohort.study.visits)), bool)
    return errors(cohort, Cohort(cohort.study, values, attended))


def line(name, method, found):
    print(f"{name:8}{method:20}", *(f"{found[m]:12.3f}" for m in MEASURES), flush=True)


def main():
    python, *names = sys.argv[1:]
    print(f"{'':28}", *(f"{measure:>12}" for measure in MEASURES))
    for name in names or ("heart4", "pbc"):
        folder = Path(os.environ["FEDVAMBN_STUDIES"]) / name
        cohort, _ = read_study(folder)
        model = fedvambn.fit(
            folder / "study.toml", folder / "data.csv", no_privacy=True, split_by="site"
        )
        line(name, "fedvambn", errors_of(model.fitted.generator, cohort, 0))
        line(name, "CTGAN, defaults", ctgan(python, cohort, 500, 300))
        if STEPS:
            epochs = STEPS // (len(cohort) // SMALL_BATCH)
            line(name, f"CTGAN, {STEPS} steps", ctgan(python, cohort, SMALL_BATCH, epochs))


if __name__ == "__main__":
    main()
