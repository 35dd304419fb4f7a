"""Calibrate the budget rule and the forecast on simulated studies of 200 to 50,000 patients.

python benchmarks/calibration.py shares      the rule beside its neighbours
python benchmarks/calibration.py constants   the forecast's constants
python benchmarks/calibration.py check       the forecast on studies that it has not seen
"""

import sys
from dataclasses import astuple, replace

import numpy as np
import pandas as pd
from scipy.optimize import least_squares
from shortcut import MEASURES, errors_of, geometric_mean, start_fit

from fedvambn_server.budget import shares_for
from fedvambn_server.forecast import Constants, Outlook
from fedvambn_shared.simulation import simulate

SITES = 4


def studies(count, seed):
    """Each with its epsilon and seed; sizes are spread evenly on a log scale."""
    rng = np.random.default_rng(seed)
    for number, patients in enumerate(np.geomspace(200, 50_000, count).astype(int), seed):
        visits = int(rng.choice([0, 0, 2, 3, 5]))
        variables = int(rng.integers(10, 25 if visits else 45))
        trial = simulate(int(patients), 3 + variables // 8, variables, visits, SITES, number)
        epsilon = float(np.clip(np.exp(rng.normal(0.8, 1)) * (2000 / patients) ** 0.4, 0.3, 30))
        yield trial.cohort, epsilon, number


def shares():
    changes = {
        "the rule": {},
        "marginals 0.2": {"marginals": 0.2},
        "marginals 0.46": {"marginals": 0.46},
        "gates 0.06": {"gates": 0.06},
        "gradients 0.15": {"hivae": 0.15},
    }
    rows = []
    for cohort, epsilon, seed in studies(16, 100):
        for name, change in changes.items():

            def rule(*facts, change=change):
                return replace(shares_for(*facts), **change)

            generator = start_fit(cohort, SITES, epsilon, seed, rule=rule).run()
            rows.append({"shares": name} | errors_of(generator, cohort, seed))
    table = pd.DataFrame(rows).set_index("shares")[MEASURES[:3]]
    means = table.groupby(level=0, sort=False).agg(geometric_mean)
    ratios = means / means.loc["the rule"]
    print(ratios.assign(all=geometric_mean(ratios.T)).round(3))


def outcomes(count, seed):
    found = []
    for cohort, epsilon, number in studies(count, seed):
        fit = start_fit(cohort, SITES, epsilon, number)
        real = errors_of(fit.run(), cohort, number)
        found.append((cohort.study, len(cohort), fit.sites.noise, real))
    return found


def ratios(found, constants):
    """Forecast over real."""
    rows = []
    for study, patients, noise, real in found:
        expected = next(Outlook(study, constants).errors(patients, noise))
        rows.append({name: getattr(expected, name) / real[name] for name in MEASURES[:3]})
    return pd.DataFrame(rows, index=[patients for _, patients, _, _ in found])


def constants():
    found, start = outcomes(48, 200), np.log(astuple(Constants()))

    def misses(logs):
        gaps = np.log(ratios(found, Constants(*np.exp(logs)))).to_numpy().ravel()
        return np.r_[gaps, 0.05 * (logs - start)]

    # A test that almost nobody has can swamp a study's error, and no study file tells of it.
    best = least_squares(misses, start, loss="soft_l1", f_scale=0.3).x
    fitted = Constants(*(float(f"{x:.3g}") for x in np.exp(best)))
    print(fitted, ratios(found, fitted).describe().round(2), sep="\n")


def check():
    table = ratios(outcomes(30, 900), Constants())
    print(table.round(2), table.describe().round(2), sep="\n")
    print("within a factor of 1.5:", (np.log(table).abs() <= np.log(1.5)).sum().to_dict())


if __name__ == "__main__":
    {"shares": shares, "constants": constants, "check": check}[sys.argv[1]]()
