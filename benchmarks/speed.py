"""Seconds of every command, as a whole process, and of its Python twin.

A twin starts from a freshly loaded model with its imports done, and writes no file.
"""

import argparse
import tempfile
import warnings
from pathlib import Path

import pandas as pd
from sklearn.impute import KNNImputer
from timing import command, fit_words, seconds, write_trial

import fedvambn
from fedvambn import coordinator, site
from fedvambn_client.reading import read_cohort

# Patients, modules, variables, visits and sites; then epsilon.
SIZES = {
    "small": ((500, 5, 15, 3, 3), 3),
    "large": ((10_000, 8, 40, 4, 3), 1),
    "wide": ((362, 30, 266, 11, 3), 8),
    "wide-and-linked": ((1500, 30, 266, 11, 3), 8),
}


def before_a_model(folder, study, data, patients, epsilon):
    facts = {"patients": patients, "sites": 3, "epsilon": epsilon}
    flags = [word for name, value in facts.items() for word in (f"--{name}", value)]
    return {
        "--help": (["--help"], None),
        "draft": (["draft", data, "--out", folder / "draft.toml"], lambda: fedvambn.draft(data)),
        "check": (["check", study, data], lambda: fedvambn.check(study, data)),
        "forecast": (["forecast", study, *flags], lambda: fedvambn.forecast(study, **facts)),
        "fit": (
            fit_words(study, data, folder / "model.vambn", epsilon),
            lambda: fedvambn.fit(study, data, epsilon=epsilon, split_by="site"),
        ),
    }


def with_a_model(folder, study, data, patients):
    """The twins take the model."""
    model, out, page = folder / "model.vambn", ["--out", folder / "out.csv"], folder / "out.html"
    effect, n = fedvambn.load_study(study).effects[0], 10 * patients
    outcome, arms = effect.outcome, [f"{effect.group}={level}" for level in effect.contrast]
    draw, own = ["sample", model, "-n", n, *out], [model, data, *out]
    return {
        "inspect": (["inspect", model], lambda m: m.inspect()),
        "sample": (draw, lambda m: m.sample(n)),
        "sample --do": ([*draw, "--do", arms[0]], lambda m: m.sample(n, do=arms[0])),
        "effects": (["effects", model], lambda m: m.effects()),
        "power": (
            ["power", model, "--outcome", outcome, "-n", 200, "--arm", arms[0], "--arm", arms[1]],
            lambda m: m.power(outcome, arms, 200),
        ),
        "export": (
            ["export", model, "--format", "graphml", "--out", folder / "out.graphml"],
            lambda m: m.edge_strengths(),
        ),
        "report": (["report", model, "--out", page], lambda m: m.report().html),
        "report --real": (
            ["report", model, "--real", data, "--out", page],
            lambda m: m.report(real=data).html,
        ),
        "impute": (["impute", *own], lambda m: m.impute(data)),
        "embed": (["embed", *own], lambda m: m.embed(data)),
        "embed --clusters": (["embed", *own, "--clusters"], lambda m: m.subtypes(data)),
        "predict": (["predict", *own, "--target", outcome], lambda m: m.predict(data, outcome)),
        "add-features": (
            ["add-features", *own, "--features", outcome],
            lambda m: m.add_features(data, outcome),
        ),
        "log-likelihood": (["log-likelihood", *own], lambda m: m.log_likelihood(data)),
    }


def between_hospitals(folder, study, data):
    """Each step once by command and once in Python, in folders of their own."""
    hub, north, hub2, north2 = (folder / name for name in ("hub", "north", "hub2", "north2"))
    address, plan, plan2 = "https://localhost:8443", folder / "a.plan", folder / "b.plan"
    joining = {"name": "North", "cohort": "All", "cap": 4, "data": data}
    flags = [word for name, value in joining.items() for word in (f"--{name}", value)]
    at_hub, at_site = ["--dir", hub], ["--dir", north]
    return {
        "coordinator init": (
            ["coordinator", "init", "--name", "Hub", "--address", address, *at_hub],
            lambda: coordinator.init(hub2, name="Hub", address=address),
        ),
        "site init": (
            ["site", "init", *flags, "--coordinator", hub / "coordinator.card", *at_site],
            lambda: site.init(north2, coordinator=hub2 / "coordinator.card", **joining),
        ),
        "site confirm": (
            ["site", "confirm", north2 / "site.card", *at_site],
            lambda: site.confirm(north2, north / "site.card"),
        ),
        "coordinator enrol": (
            ["coordinator", "enrol", north / "site.card", *at_hub],
            lambda: coordinator.enrol(hub2, north2 / "site.card"),
        ),
        "coordinator propose": (
            ["coordinator", "propose", study, "--epsilon", 1, "--out", plan, *at_hub],
            lambda: coordinator.propose(hub2, study, epsilon=1, out=plan2),
        ),
        "site approve": (
            ["site", "approve", plan, "--yes", *at_site],
            lambda: site.approve(site.review(north2, plan2)),
        ),
        "coordinator status": (
            ["coordinator", "status", *at_hub],
            lambda: coordinator.status(hub2),
        ),
        "site status": (["site", "status", *at_site], lambda: site.status(north2)),
        "site ledger": (["site", "ledger", *at_site], lambda: site.ledger(north2)),
        "site withdraw": (["site", "withdraw", "--yes", *at_site], lambda: site.withdraw(north2)),
        "site recover": (
            ["site", "recover", "--moved", *at_site],
            lambda: site.recover(north2, restored=False),
        ),
        "coordinator publish": (
            ["coordinator", "publish", folder / "model.vambn", *at_hub],
            lambda: coordinator.publish(hub2, folder / "model.vambn"),
        ),
    }


def show(cases, only, model=None):
    for name, (words, twin) in cases.items():
        if only and name not in {*only, "fit"}:
            continue
        cost = command(*words)
        taken = twin and seconds(twin, *([fedvambn.load(model)] if model else []))
        print(f"{name:20} {cost!s:34}", f"Python {taken:.2f} s" if twin else "", flush=True)


def time_commands(folder, sizes, epsilon, only):
    study, data = write_trial(folder, *sizes)
    print(f"\n{sizes[0]:,} patients, {sizes[2]} variables, {sizes[3]} visits")
    show(before_a_model(folder, study, data, sizes[0], epsilon), only)
    show(with_a_model(folder, study, data, sizes[0]), only, folder / "model.vambn")
    show(between_hospitals(folder, study, data), only)
    values = read_cohort(fedvambn.load_study(study), data).values
    print(f"Peers: read_csv {seconds(pd.read_csv, data):.2f} s,", end=" ")
    print(f"KNNImputer {seconds(KNNImputer().fit_transform, values):.2f} s", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=["small", "large", "wide"])
    parser.add_argument("--only", nargs="+", help="these commands, after fit")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    fedvambn.demo().model.report()  # does the twins' imports
    own = {
        "demo": (["demo"], fedvambn.demo),
        "audit": (["audit", "--epsilon", 1], lambda: fedvambn.audit(epsilon=1)),
    }
    show(own, options.only)
    for size in options.sizes:
        with tempfile.TemporaryDirectory() as scratch:
            time_commands(Path(scratch), *SIZES[size], options.only)
