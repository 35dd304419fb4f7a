"""`make federation`: three simulated hospitals, a coordinator and a researcher on this machine.

Each runs the commands of their guide, in processes of their own, over TLS on loopback.
"""

import json
import os
import shlex
import signal
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import tomli_w

from deploy.testbed import Process, Processes
from fedvambn_server.operation.processes import free_port
from fedvambn_shared.simulation import simulate


def main(processes: Processes) -> None:
    def start(line: str) -> Process:
        print(f"\n$ fedvambn {line}", flush=True)
        return processes.start(*shlex.split(line))

    def do(*lines: str) -> str:
        """Side by side, as different people would. Shows what the first one saw."""
        said = [process.succeed() for process in list(map(start, lines))]
        print(said[0], end="", flush=True)
        return said[0]

    folder = processes.folder
    trial = simulate(patients=1500, modules=4, variables=9, visits=2, sites=3)
    study = trial.study.model_dump(mode="json", exclude_defaults=True)
    (folder / "study.toml").write_text(tomli_w.dumps(study))
    sites = ["north", "south", "west"]
    for name, (_, table) in zip(sites, trial.table().groupby("site"), strict=True):
        table.to_csv(folder / f"{name}.csv", index=False)
    cards = " ".join(f"{name}/site.card" for name in sites)

    do(
        f"coordinator init --name 'Simulated consortium' --address https://localhost:{free_port()} "
        f"--catalogue https://localhost:{free_port()}"
    )
    do(
        *(
            f"site init --dir {name} --name {name} --cohort simulated --cap 4 --data {name}.csv "
            "--coordinator coordinator/coordinator.card"
            for name in sites
        )
    )
    do(f"coordinator enrol {cards}", *(f"site confirm --dir {name} {cards}" for name in sites))
    for name in sites:
        start(f"site run --dir {name}")
    do("coordinator propose study.toml --epsilon 2 --out study.plan")
    do("coordinator run --rehearse")
    do(*(f"site approve --dir {name} study.plan --yes" for name in sites))
    do("coordinator run")
    spent = json.loads(do("site status --dir north --json"))["committed"]
    published = json.loads(do("coordinator publish --name simulated --json"))
    start("coordinator serve").await_log("The catalogue is at")

    os.environ["FEDVAMBN_CA"] = str(folder / "coordinator" / "ca.pem")
    os.environ["FEDVAMBN_CACHE"] = str(folder / "cache")
    do(f"sample {published['page']}model.vambn -n 1000 --seed 1 --out virtual.csv")
    drawn = pd.read_csv(folder / "virtual.csv")[trial.study.patient].nunique()
    if drawn != 1000 or not 1.9 < spent <= 2:
        sys.exit(f"Expected 1000 patients at epsilon 2, but got {drawn} at {spent}.")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with TemporaryDirectory() as scratch, Processes(Path(scratch)) as running:
        main(running)
    print("\nThe federation worked, and all of its processes have stopped.")
