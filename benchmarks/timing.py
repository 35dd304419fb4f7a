"""Time and memory of whole processes, and the simulated inputs that the speed benchmarks share."""

import json
import subprocess
import sys
import time
from dataclasses import dataclass

import tomli_w

import fedvambn

# A child's peak memory starts at that of its parent, so a small process stands between.
_WATCHER = """
import json, os, subprocess, sys, time
start = time.monotonic()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, used = os.wait4(child.pid, 0)
print(json.dumps([time.monotonic() - start, used.ru_utime + used.ru_stime, used.ru_maxrss / 2**20]))
sys.exit(status != 0)
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu: float
    gigabytes: float

    def __str__(self):
        return f"{self.seconds:.1f} s, {self.cpu:.1f} CPU s, {self.gigabytes:.2f} GB"


def command(*words):
    line = [sys.executable, "-c", _WATCHER, sys.executable, "-m", "fedvambn", *map(str, words)]
    if (done := subprocess.run(line, capture_output=True, text=True)).returncode:
        sys.exit(done.stderr)
    return Cost(*json.loads(done.stdout))


def seconds(work, *arguments):
    start = time.monotonic()
    work(*arguments)
    return time.monotonic() - start


def write_trial(folder, *sizes):
    """For patients, modules, variables, visits and sites."""
    trial = fedvambn.simulate(*sizes, seed=47)
    study, data = folder / "study.toml", folder / "data.csv"
    study.write_text(tomli_w.dumps(trial.study.model_dump(mode="json", exclude_defaults=True)))
    trial.table().to_csv(data, index=False)
    return study, data


def fit_words(study, data, model, epsilon=1):
    return "fit", study, data, "--split-by", "site", "--epsilon", epsilon, "--out", model
