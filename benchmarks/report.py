"""The size of a report, and the time to make it and to open it in Chromium.

python benchmarks/report.py FOLDER

FOLDER receives the models, which a second run reuses, the pages and a picture of each.
"""

import shutil
import sys
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

import fedvambn
from fedvambn_shared.simulation import parkinsons_trial

PAINTED = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"


def opening_time(path):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1160, "height": 1420}, offline=True)
        start = time.perf_counter()
        page.goto(path.resolve().as_uri())
        page.evaluate(PAINTED)
        seconds = time.perf_counter() - start
        page.screenshot(path=path.with_suffix(".png"))
    return seconds


def main(folder):
    folder.mkdir(exist_ok=True)
    for name, trial, epsilon, searches in (
        ("demo", parkinsons_trial(), 3, None),
        (
            "large",
            fedvambn.simulate(3000, modules=28, variables=266, visits=11),
            8,
            0,
        ),  # searches take minutes
    ):
        model, table = folder / f"{name}.vambn", trial.table()
        if not model.exists():
            fedvambn.fit(trial.study, table, epsilon=epsilon, split_by="site", out=model)
        for kind, real in (("model", None), ("site", table[table["patient"] <= 400])):
            path, start = folder / f"{name}-{kind}.html", time.process_time()
            fedvambn.report(model, path, real=real, searches=searches)
            print(
                f"{name}, {kind} report: made in {time.process_time() - start:.0f} s of CPU, "
                f"{path.stat().st_size / 1e6:.2f} MB, open in {opening_time(path):.2f} s",
                flush=True,
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
