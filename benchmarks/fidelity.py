"""Our errors and times beside those of the peers.

python benchmarks/fidelity.py STUDIES [--runs 5] [--epsilon E ...]

STUDIES has a folder for each study, with study.toml and data.csv (with a column `site`), and may
have peers.jsonl: one line a run, with study, method, epsilon, fit_cpu_s and the errors. Each
study and epsilon in that file is run, or else every study at each --epsilon (0 is no privacy).
Fits go through the command line, with real sites, noise and masks.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
from shortcut import MEASURES, VIRTUAL, geometric_mean, read_study

import fedvambn
from fedvambn_client.reading import read_cohort
from fedvambn_shared.fidelity import errors


def cpu_seconds():
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def one_fit(folder, real, epsilon, seed):
    privacy = ["--epsilon", str(epsilon)] if epsilon else ["--no-privacy"]
    with tempfile.TemporaryDirectory() as scratch:
        model, before = Path(scratch) / "model.vambn", cpu_seconds()
        files = [folder / "study.toml", folder / "data.csv", "--split-by", "site", "--out", model]
        command = [sys.executable, "-m", "fedvambn", "fit", *files, *privacy]
        if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
            sys.exit(done.stderr)
        seconds = cpu_seconds() - before
        virtual = fedvambn.load(model).sample(VIRTUAL, seed)
    return errors(real, read_cohort(real.study, virtual)) | {"cpu_s": seconds}


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("studies", type=Path)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--epsilon", type=float, nargs="+")
    options = parser.parse_args()
    keys, peer_file = ["study", "epsilon"], options.studies / "peers.jsonl"
    peers = pd.read_json(peer_file, lines=True) if peer_file.exists() else None
    if peers is not None and not options.epsilon:
        settings = sorted(set(peers[keys].itertuples(index=False, name=None)))
    else:
        names = sorted(path.parent.name for path in options.studies.glob("*/study.toml"))
        settings = [(name, epsilon) for name in names for epsilon in options.epsilon or [1]]

    rows = []
    for name, epsilon in settings:
        real, _ = read_study(options.studies / name)
        for seed in range(options.runs):
            found = one_fit(options.studies / name, real, epsilon, seed)
            rows.append({"study": name, "epsilon": epsilon} | found)
            print(f"{name}, epsilon {epsilon:g}, run {seed + 1}", file=sys.stderr)
    ours = pd.DataFrame(rows).groupby(keys).mean().reindex(columns=[*MEASURES, "missing", "cpu_s"])
    print("Ours", ours.round(4).to_string(), sep="\n")
    if peers is None:
        return
    best = peers.rename(columns={"fit_cpu_s": "cpu_s"}).groupby(keys)[[*MEASURES, "cpu_s"]].min()
    if (best := best[best.index.isin(ours.index)]).empty:
        return
    # An effect's error below one standard error is as good as the real study's own.
    mine, theirs = (t.assign(effect=t["effect"].clip(lower=1)) for t in (ours, best))
    ratios = (mine / theirs).loc[best.index, best.columns]
    print("\nThe best peer on each", best.round(4).to_string(), sep="\n")
    print("\nOurs over theirs", ratios.round(3).to_string(), sep="\n")
    print("\nGeometric mean", geometric_mean(ratios).round(3).to_string(), sep="\n")


if __name__ == "__main__":
    main()
