"""The audit with the right noise and with too little, and the membership test on fitted models.

python benchmarks/privacy.py

With FEDVAMBN_STUDIES set, half of each study's patients are fitted and half are held out.
"""

import os
import time
from pathlib import Path
from unittest import mock

import numpy as np

import fedvambn
from fedvambn.federation import fit_locally
from fedvambn_client.privacy import door
from fedvambn_client.reading import read_sites
from fedvambn_shared.cohort import Cohort
from fedvambn_shared.table import to_table


def audit(part):
    draw, start = door.draw_noise, time.process_time()
    with mock.patch.object(door, "draw_noise", lambda size, sigma: draw(size, part * sigma)):
        bounds = fedvambn.audit(epsilon=1).set_index("attack")["lower_bound"]
    print(f"noise x {part}: {bounds.round(2).to_dict()}, {time.process_time() - start:.0f} s")


def table_of(cohorts):
    values = np.vstack([cohort.values for cohort in cohorts])
    attended = np.vstack([cohort.attended for cohort in cohorts])
    return to_table(Cohort(cohorts[0].study, values, attended))


def membership(study, sites, share):
    rng = np.random.default_rng(0)
    chosen = {label: rng.random(len(cohort)) < share for label, cohort in sites.items()}
    fitted = {label: sites[label][rows] for label, rows in chosen.items()}
    members = table_of(list(fitted.values()))
    others = table_of([sites[label][~rows] for label, rows in chosen.items()])
    for epsilon in 1, None:
        model = fedvambn.Model(fit_locally(study, fitted, epsilon, 1e-5, lambda *_: None))
        for row in fedvambn.audit_membership(model, members, others).itertuples():
            print(
                f"{study.name}, {row.members} members, epsilon {epsilon}, {row.attack}: "
                f"AUC {row.auc:.3f} ({row.low:.3f} to {row.high:.3f})"
            )


if __name__ == "__main__":
    for part in 1, 0.5, 0.1:
        audit(part)
    trial = fedvambn.simulate(patients=3000, modules=6, variables=36, visits=3)
    membership(trial.study, trial.by_site(), 0.1)
    if folder := os.environ.get("FEDVAMBN_STUDIES"):
        for path in sorted(Path(folder).glob("*/study.toml")):
            study = fedvambn.load_study(path)
            membership(study, read_sites(study, path.with_name("data.csv"), "site"), 0.5)
