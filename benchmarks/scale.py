"""How a fit and a sample grow, and a fit's CPU time beside that of MST and AIM.

STUDY is a folder with study.toml, and data.csv with a column `site`.
"""

import argparse
import json
import signal
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from timing import command, fit_words, seconds, write_trial

import fedvambn

BINS = 12  # of the peers' numbers
START_UP = 10  # seconds of a peer that its own figure leaves out, at most


def resampled(folder, source, patients, sites):
    """So many of a study's patients, drawn with replacement and dealt to the sites."""
    key = fedvambn.load_study(source / "study.toml").patient
    rows = pd.read_csv(source / "data.csv", dtype=str, keep_default_na=False).drop(columns="site")
    chosen = np.random.default_rng(0).choice(rows[key].unique(), patients)
    table = pd.DataFrame({key: chosen, "site": np.arange(patients) % sites}).reset_index()
    table = table.merge(rows, on=key).drop(columns=key).rename(columns={"index": key})
    table.to_csv(folder / "data.csv", index=False)
    return source / "study.toml", folder / "data.csv"


def fits(folder, options):
    model = folder / "model.vambn"
    for patients, sites in ((20_000, 10), (200_000, 10), (20_000, 100)):
        cost = command(*fit_words(*resampled(folder, options.study, patients, sites), model))
        print(f"{patients:,} patients at {sites} sites: {cost}", flush=True)
    for sizes in ((362, 30, 266, 11, 3), (2000, 8, 40, 2, 3), (2000, 8, 40, 20, 3)):
        cost = command(*fit_words(*write_trial(folder, *sizes), model, 8))
        print(f"{sizes[0]:,} patients, {sizes[2]} variables, {sizes[3]} visits: {cost}", flush=True)


def samples(folder, options):
    path = folder / "model.vambn"
    command(*fit_words(options.study / "study.toml", options.study / "data.csv", path))
    model = fedvambn.load(path)
    print(f"In Python: {10**6 / seconds(model.sample, 10**6):,.0f} patients a second")
    for n in (10**5, 10**6, 10**7):
        cost = command("sample", path, "-n", n, "--out", folder / "virtual.csv")
        print(f"{n:,} to CSV: {cost}", flush=True)


def peers(folder, options):
    """AIM is stopped once it has had as much CPU time as MST, since only the faster one counts."""
    for study in options.studies:
        words = fit_words(study / "study.toml", study / "data.csv", folder / "model.vambn")
        ours, theirs = np.mean([command(*words).cpu for _ in range(3)]), {}
        for method in ("mst", "aim"):
            line = [options.python, options.runner, study, method, "1", str(BINS), "0"]
            limit = ["prlimit", f"--cpu={theirs['mst'] + START_UP:.0f}"] if theirs else []
            done = subprocess.run([*limit, *line], stdout=subprocess.PIPE)
            if limit and done.returncode == -signal.SIGKILL:
                print(f"{study.name}: AIM was stopped")
            else:
                done.check_returncode()
                theirs[method] = json.loads(done.stdout.splitlines()[-1])["fit_cpu_s"]
        ratio = ours / min(theirs.values())
        print(f"{study.name}: ours {ours:.1f} CPU s, {theirs}, ratio {ratio:.3f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    kinds = parser.add_subparsers(required=True)
    for work in (fits, samples):
        kind = kinds.add_parser(work.__name__)
        kind.add_argument("study", type=Path, metavar="STUDY")
        kind.set_defaults(work=work)
    kind = kinds.add_parser("peers")
    kind.add_argument("python", help="an interpreter that has the peers")
    kind.add_argument("runner", help="takes STUDY METHOD EPSILON BINS SEED, and prints fit_cpu_s")
    kind.add_argument("studies", type=Path, nargs="+", metavar="STUDY")
    kind.set_defaults(work=peers)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        given.work(Path(scratch), given)
