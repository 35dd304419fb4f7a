"""What a run between processes costs, and whether its models are as good as those of `fit`.

    PYTHONPATH=. python benchmarks/deployment.py STUDY DATA [--epsilon 1] [--fits 5] [--sites K]

Each site is a process that dials a real SuperLink through Caddy, over TLS on loopback. A round's
overhead is its time at the coordinator, less the time that the slowest site took to compute,
add noise and write its ledger. The first round only counts patients, so its whole time is the
overhead with the ledger's writes included. Bytes are counted on each site's TCP line, with TLS
and polling.
"""

import argparse
import re
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

import fedvambn
from deploy.testbed import Process, Testbed
from fedvambn import coordinator
from fedvambn_client.privacy.masks import Masks
from fedvambn_client.reading import read_cohort
from fedvambn_shared.fidelity import errors
from fedvambn_shared.privacy.plan import MAX_SITES, Offer, Plan, Terms, public_identity


def networked(
    bed: Testbed, sites: list[Process], study: fedvambn.Study, epsilon: float
) -> tuple[fedvambn.Model, pd.DataFrame, dict[str, float]]:
    """The model, each round's seconds, and the run's totals."""
    bed.approve(bed.propose(study, epsilon))
    for relay in bed.relays.values():
        relay.carried.update(up=0, down=0)
    began = time.monotonic()
    log = bed.start("coordinator", "run", "--dir", bed.hub).succeed()
    totals = {"seconds": time.monotonic() - began}
    for direction in "up", "down":
        totals[f"MB {direction}"] = max(r.carried[direction] for r in bed.relays.values()) / 1e6
    plan = coordinator.status(bed.hub)["plans"][-1]
    answered = rf"Plan {plan['id'][:8]}: round (\d+) answered in (\S+) s"
    computed = pd.concat([seconds(answered, site.log) for site in sites], axis=1).max(axis=1)
    whole = seconds(r"Round (\d+) .* took (\S+) s", log)
    rounds = pd.DataFrame({"whole": whole, "computing": computed, "overhead": whole - computed})
    totals |= {"rounds": plan["rounds"], "first round": whole[1]}
    return fedvambn.load(plan["model"]), rounds, totals


def seconds(pattern: str, log: str) -> pd.Series:
    """By round. A repeat is answered from the ledger, so the first time counts."""
    return pd.Series({int(r): float(s) for r, s in reversed(re.findall(pattern, log))})


def among_many(study: fedvambn.Study, sizes: list[int]) -> None:
    """The part of one site's work that grows with the others, in the largest plan there can be."""
    keys = [Ed25519PrivateKey.generate() for _ in range(MAX_SITES)]
    secrets = [X25519PrivateKey.generate() for _ in keys]
    terms = Terms.draw_up(study, None, {f"site{n}": public_identity(k) for n, k in enumerate(keys)})
    offers = [
        Offer.sign(key, terms, secret.public_key().public_bytes_raw().hex(), False)
        for key, secret in zip(keys, secrets, strict=True)
    ]
    body, began = Plan(terms=terms, offers=offers).to_bytes(), time.process_time()
    masks = Masks(Plan.model_validate_json(body), 0, secrets[0])
    agreed = time.process_time()
    for number, size in enumerate(sizes, 1):
        masks.draw(number, bytes(32), size)
    print(
        f"\nOne of {MAX_SITES:,} sites: terms of {len(terms.to_bytes()) / 1e6:.2f} MB, a plan of "
        f"{len(body) / 1e6:.2f} MB, {agreed - began:.2f} s to check it and agree on keys, and "
        f"{time.process_time() - agreed:.2f} s for the run's masks"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study")
    parser.add_argument("data")
    parser.add_argument("--split-by", default="site")
    parser.add_argument("--epsilon", type=float, default=1)
    parser.add_argument("--fits", type=int, default=5)
    parser.add_argument("--sites", type=int, help="deal the patients anew to so many")
    parser.add_argument("--keep", type=Path, help="a folder for the virtual patients")
    given = parser.parse_args()
    study = fedvambn.load_study(given.study)
    real = read_cohort(study, given.data)
    table = pd.read_csv(given.data, dtype=str, keep_default_na=False)
    if given.sites:
        table[given.split_by] = pd.factorize(table[study.patient])[0] % given.sites
    tables = {f"site{n}": rows for n, (_, rows) in enumerate(table.groupby(given.split_by), 1)}

    scores, rounds, totals = [], [], []
    with TemporaryDirectory() as scratch, Testbed(Path(scratch), tables, cap=1000) as bed:
        sites = [bed.start("site", "run", "--dir", label) for label in tables]
        for number in range(given.fits):
            remote, timed, total = networked(bed, sites, study, given.epsilon)
            rounds.append(timed)
            totals.append(total)
            local = fedvambn.fit(study, tables, epsilon=given.epsilon, notify=lambda _: None)
            for way, model in ("processes", remote), ("fit", local):
                virtual = (given.keep or Path(scratch)) / f"{way}-{number}.csv"
                model.sample_to_file(virtual, 20_000, seed=number)
                scores.append({"way": way, **errors(real, read_cohort(study, virtual))})

    print(f"{study.name}: {len(tables)} sites, epsilon {given.epsilon:g}, {given.fits} fits each")
    print("\nErrors, with their standard errors")
    print(pd.DataFrame(scores).groupby("way").agg(["mean", "sem"]).T.unstack().round(4))
    print("\nSeconds a round")
    print(pd.concat(rounds).describe(percentiles=[0.5, 0.95]).round(3))
    print("\nA run, with the bytes of its busiest site")
    print(pd.DataFrame(totals).agg(["mean", "max"]).round(2))
    among_many(study, [release.size for release in remote.fitted.privacy.releases])


if __name__ == "__main__":
    main()
