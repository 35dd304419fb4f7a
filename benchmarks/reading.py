"""Time the reader against pandas.read_csv, and the writer and the fidelity measures.

python benchmarks/reading.py [ROWS]
"""

import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fedvambn import check
from fedvambn_shared.fidelity import errors
from fedvambn_shared.simulation import parkinsons_trial, simulate
from fedvambn_shared.table import to_table, write_csv


def seconds(work, *arguments, **options):
    """The least CPU time of three runs."""
    times = []
    for _ in range(3):
        start = time.process_time()
        work(*arguments, **options)
        times.append(time.process_time() - start)
    return min(times)


def main(rows):
    trials = {
        "4 visits": parkinsons_trial(int(rows / 3.5)),
        "no visits": simulate(rows, visits=0),
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "data.csv"
        for name, trial in trials.items():
            study, table = trial.study, to_table(trial.cohort)
            print(f"{name}: {len(table):,} rows of {table.shape[1]} columns")
            print(f"  to_table     {seconds(to_table, trial.cohort):.2f} s")
            print(f"  write_csv    {seconds(write_csv, study, [table], path):.2f} s")
            # With pyarrow installed, pandas stores text in it, and reads it faster.
            for storage in ("python", "pyarrow"):
                with pd.option_context("mode.string_storage", storage):
                    ours, plain = seconds(check, study, path), seconds(pd.read_csv, path)
                print(f"  check        {ours:.2f} s, {ours / plain:.1f} times read_csv ({storage})")
            real = trial.cohort[:20_000]
            other = replace(real, values=np.roll(real.values, 1, axis=0))
            print(f"  errors       {seconds(errors, real, other):.2f} s on {len(real):,} patients")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
