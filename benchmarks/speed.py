"""CPU time of each command, as a whole process, and of its Python twin.

python benchmarks/speed.py commands   every command, on a small and a large simulated study
python benchmarks/speed.py scale      fits of many variables, patients and sites; a long sample
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tomli_w

import fedvambn


def command(*words):
    """CPU seconds, and a bound on memory in MB: a child starts out as large as this process."""
    line = [sys.executable, "-m", "fedvambn", *map(str, words)]
    with tempfile.TemporaryFile() as said:
        process = subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=said)
        _, status, used = os.wait4(process.pid, 0)
        said.seek(0)
        if status:
            sys.exit(said.read().decode())
    return used.ru_utime + used.ru_stime, used.ru_maxrss / 1024


def seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def write_trial(folder, *sizes):
    trial = fedvambn.simulate(*sizes, seed=31)
    study, data = folder / "study.toml", folder / "data.csv"
    study.write_text(tomli_w.dumps(trial.study.model_dump(mode="json", exclude_defaults=True)))
    trial.table().to_csv(data, index=False)
    return trial, study, data


def fit_words(study, data, model, epsilon=1):
    return "fit", study, data, "--split-by", "site", "--epsilon", epsilon, "--out", model


def time_commands(folder, *sizes):
    trial, study, data = write_trial(folder, *sizes)
    path, out, n = folder / "model.vambn", folder / "out.csv", 10 * sizes[0]
    print(f"{sizes[0]:,} patients, {sizes[2]} variables, {sizes[3]} visits")
    command(*fit_words(study, data, path))
    model, table = fedvambn.load(path), trial.table()
    model.sample(10)  # imports are the commands' cost, not the twins'
    facts = {"patients": sizes[0], "sites": 3, "epsilon": 1}
    flags = [word for name, value in facts.items() for word in (f"--{name}", value)]
    cases = [
        (["--help"], lambda: None),
        (["forecast", study, *flags], lambda: fedvambn.forecast(study, **facts)),
        (["check", study, data], lambda: fedvambn.check(study, data)),
        (
            fit_words(study, data, path),
            lambda: fedvambn.fit(study, table, epsilon=1, split_by="site"),
        ),
        (["inspect", path], lambda: fedvambn.load(path).inspect()),
        (["sample", path, "-n", n, "--out", out], lambda: model.sample(n)),
        (["effects", path], model.effects),
        (["impute", path, data, "--out", out], lambda: model.impute(table)),
        (["embed", path, data, "--out", out], lambda: model.embed(table)),
    ]
    for words, twin in cases:
        cpu, _ = command(*words)
        print(
            f"  {words[0]:10} {cpu:6.2f} s   Python {seconds(twin):6.2f} s",
            flush=True,
        )


def commands(folder):
    time_commands(folder, 500, 5, 15, 3, 3)
    time_commands(folder, 10_000, 8, 40, 4, 3)


def scale(folder):
    path = folder / "model.vambn"
    shapes = [(362, 30, 266, 11, 3), (20_000, 5, 18, 3, 100), (20_000, 5, 18, 3, 10)]
    print("(patients, modules, variables, visits, sites)")
    for sizes in [*shapes, (200_000, 5, 18, 3, 10)]:
        _, study, data = write_trial(folder, *sizes)
        cpu, memory = command(*fit_words(study, data, path, 8 if sizes[0] < 1000 else 1))
        print(
            f"fit {sizes}: {cpu:.0f} s, {memory:.0f} MB",
            flush=True,
        )
    for n in (10**5, 10**7):
        cpu, memory = command("sample", path, "-n", n, "--out", folder / "virtual.csv")
        print(f"sample {n:,}: {cpu:.1f} s, {memory:.0f} MB", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        {"commands": commands, "scale": scale}[sys.argv[1]](Path(scratch))
