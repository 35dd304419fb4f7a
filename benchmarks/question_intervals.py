"""How often the intervals of `effects` cover the truth, and how wide they are.

Each fit draws its patients from one of four simulated populations, whose own difference or hazard
ratio is the truth. Run with OMP_NUM_THREADS=1.
"""

import argparse
from functools import cache

import numpy as np
import pandas as pd
from statsmodels.duration.hazard_regression import PHReg

import fedvambn
from fedvambn.federation import fit_locally
from fedvambn_shared.cohort import Cohort
from fedvambn_shared.study import parse_study

POPULATION = 200_000
DESIGNS = {1: (1000, 0), 2: (600, 3), 3: (2000, 3), 4: (800, 0)}  # seed: patients and visits
SITES = 3


@cache
def population(design: int) -> tuple[Cohort, dict[tuple[str, str], float]]:
    """The patients, and the truth by kind of question and outcome."""
    trial = fedvambn.simulate(POPULATION, 4, 9, DESIGNS[design][1], 1, design)
    study, values, rng = trial.study, trial.cohort.values, np.random.default_rng(design)
    effect = study.effects[-1]
    levels = study.variables["arm"].levels
    arm = values[:, study.position("arm")]
    first, second = (arm == levels.index(level) for level in effect.contrast)
    by_role = {role: [] for role in ("biomarker", "outcome")}
    for column in study.columns:
        if column.visit not in study.visits[:1]:
            by_role.get(study.modules[column.module].role, []).append(column.label)
    # The treatment acts on no biomarker.
    null, other_null = by_role["biomarker"][0], by_role["biomarker"][-1]
    other = next(label for label in by_role["outcome"] if label != effect.outcome)

    risk = pd.Series(values[:, 0]).rank(pct=True).fillna(0.5).to_numpy()
    death = rng.weibull(1.3, POPULATION) * 900 * np.exp(0.35 * (arm > 0) - (risk - 0.5))
    leaving = rng.uniform(300, 1000, POPULATION)
    days, died = np.minimum(death, leaving).round(), 1.0 * (death < leaving)
    fields = study.model_dump(exclude_defaults=True)
    variables = {
        "days": {"type": "real", "range": [0, 1000], "decimals": 0},
        "died": {"type": "categorical", "levels": ["no", "yes"]},
    }
    fields["modules"]["end"] = {"role": "endpoint", "variables": variables}
    fields["endpoints"] = {"survival": {"time": "days", "event": "died", "fatal": False}}
    fields["effects"] = [effect.model_dump() | {"outcome": o} for o in (effect.outcome, null)]

    def difference(label: str) -> float:
        own = values[:, study.position(label)]
        return float(np.nanmean(own[first]) - np.nanmean(own[second]))

    either = first | second
    cox = PHReg(days[either] + 1, 1.0 * first[either, None], died[either]).fit()
    truth = {
        ("declared", effect.outcome): difference(effect.outcome),
        ("declared, null", null): 0.0,
        ("hazard ratio", "survival"): float(cox.params[0]),
        ("ad hoc", other): difference(other),
    }
    if other_null != null:
        truth["ad hoc, null", other_null] = 0.0
    return Cohort(parse_study(fields), np.c_[values, days, died], trial.cohort.attended), truth


def one_fit(design: int, epsilon: float, seed: int, cohorts: int) -> list[dict[str, object]]:
    everyone, truth = population(design)
    chosen = np.random.default_rng(seed).choice(POPULATION, DESIGNS[design][0], replace=False)
    sites = {f"site{at}": everyone[chosen[at::SITES]] for at in range(SITES)}
    model = fedvambn.Model(fit_locally(everyone.study, sites, epsilon, 1e-5, lambda *_: None))
    contrast, rows = model.study.effects[0].contrast, []
    drawn = model.sample(10_000, seed, cohorts=cohorts, wide=True) if cohorts else None
    for (kind, outcome), value in truth.items():
        found = model.effects(outcome, "arm", contrast).iloc[0][["estimate", "low", "high"]]
        found = np.log(found.astype(float)) if outcome == "survival" else found
        rows.append({"kind": kind, "design": design, "truth": value, **found})
        if drawn is not None and outcome != "survival":
            own = drawn[outcome]
            own = own.cat.codes.where(own.notna()) if own.dtype == "category" else own
            groups = own.astype(float).groupby([drawn["arm"].astype(str), drawn["cohort"]])
            (a, b), (s, t) = (
                [x[level] for level in contrast] for x in (groups.mean(), groups.sem())
            )
            combined = fedvambn.combine(a - b, np.hypot(s, t))
            rows.append({"kind": f"cohorts: {kind}", "design": design, "truth": value, **combined})
    return rows


def summary(rows: pd.DataFrame) -> pd.DataFrame:
    """`width` is the mean width over what the estimates' spread in that population requires."""
    spread = rows.groupby(["kind", "design"])["estimate"].transform("std")
    measures = {
        "covers": rows["truth"].between(rows["low"], rows["high"]),
        "finds": (rows["low"] > 0) | (rows["high"] < 0),
        "width": (rows["high"] - rows["low"]) / (2 * 1.96 * spread),
        "bias in spreads": (rows["estimate"] - rows["truth"]) / spread * np.sign(rows["truth"]),
    }
    groups = pd.DataFrame(measures).astype(float).groupby(rows["kind"])
    return groups.mean().round(3).assign(fits=groups.size())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fits", type=int, default=200, help="at each epsilon")
    parser.add_argument("--epsilon", type=float, nargs="+", default=[1, 8])
    parser.add_argument("--cohorts", type=int, default=0, help="also combine so many cohorts")
    parser.add_argument("--rows", help="a CSV file to add each interval to")
    options = parser.parse_args()
    for epsilon in options.epsilon:
        found = []
        for seed in range(options.fits):
            design = list(DESIGNS)[seed % len(DESIGNS)]
            found += (rows := one_fit(design, epsilon, seed, options.cohorts))
            if options.rows:
                table = (
                    pd.DataFrame(rows)
                    .assign(epsilon=epsilon)
                    .drop(columns=["p", "error"], errors="ignore")
                )
                table.to_csv(options.rows, mode="a", header=False, index=False)
        print(
            f"epsilon {epsilon:g}", summary(pd.DataFrame(found)).to_string(), sep="\n", flush=True
        )
