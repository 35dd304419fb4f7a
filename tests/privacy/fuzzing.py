"""Feeds damaged and oversized inputs to all that parses what others send. Linux only.

    python tests/privacy/fuzzing.py CASES SEED

Each input must be used or plainly refused. The process caps its own memory, and each input's CPU
time, so that a crash, a hang or a flood all end it with a fault. It prints what it is trying to
standard error, and the counts to standard output. The seed fixes the inputs, but for keys and ids.
"""

import base64
import copy
import io
import json
import logging
import random
import resource
import signal
import sys
import tempfile
import zipfile
from collections import Counter
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import safetensors.numpy
import tomli_w
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from google.protobuf.message import DecodeError
from privacy_checks import BUDGET, zeros
from row_cases import row_case

import fedvambn
from fedvambn.auditing.attacks import record
from fedvambn.federation import federate
from fedvambn_client.privacy import door
from fedvambn_server.protocol.exchange import PlanRefused
from fedvambn_server.protocol.rounds import Rounds, agree
from fedvambn_shared.deployment.cards import CoordinatorCard, Proposal
from fedvambn_shared.deployment.inline import pack, unpack
from fedvambn_shared.deployment.seal import Seal
from fedvambn_shared.flower import body_of, instruction, is_signed, reply, sign
from fedvambn_shared.layout import layout_of
from fedvambn_shared.privacy.messages import Action, Refusal
from fedvambn_shared.privacy.plan import public_identity

KEPT = Path(__file__).parents[1] / "formats" / "0.1.0"
SECONDS = 10
BYTES = 3 * 2**29  # on top of what the libraries take

ODD = [
    *(0, 1, -1, 2, 17, 2**31, 2**63, 10**30, 0.5, -0.0, 1e-320, 1e308, float("nan"), float("inf")),
    *(True, "", " ", "a@b", "\0", "AAAA", "x" * 600, "[red]", [], [[]], [0], ["a", "a"], {}),
]
ODD_NUMBERS = [0, 1, -1, 3, 1e9, -1e12, 2**31 - 1, -(2**31), 3e38, 1e-45, np.nan, np.inf]


def bent_bytes(data, rng):
    at, reach = rng.randrange(len(data) + 1), rng.choice([1, 1, 4, 50])
    middle = rng.choice([b"", rng.randbytes(reach), data[at : at + reach] * 3, b"\xff" * reach])
    return data[:at] if rng.random() < 0.1 else data[:at] + middle + data[at + reach :]


def bent_array(array, rng):
    array = array.copy()
    with np.errstate(all="ignore"):
        odd = np.array(rng.choice(ODD_NUMBERS)).astype(array.dtype)
    way = rng.randrange(7)
    if way < 3 and array.size:
        array.flat[rng.randrange(array.size)] = odd
        return array
    return rng.choice([np.full_like(array, odd), array[1:], array[None], -array, array[:0]])


def bent_tree(tree, rng):
    """One value is dropped, repeated, or replaced by an odd one or by another of the tree's."""
    tree = copy.deepcopy(tree)
    places, tables = [], [tree]
    for table in tables:
        for key in table if isinstance(table, dict) else range(len(table)):
            places.append((table, key))
            if isinstance(table[key], dict | list):
                tables.append(table[key])
    (table, key), (other, name) = rng.choice(places), rng.choice(places)
    value, way = table[key], rng.randrange(8)
    if way == 0:
        del table[key]
    elif way == 1 and isinstance(table, list):
        table.append(value)
    elif way == 1:
        table[key + rng.choice(["", "s", "@"])] = table.pop(key)
    elif way == 2:
        table[key] = copy.deepcopy(other[name])
    elif way > 4 and (raw := _packed_numbers(value)):
        numbers = bent_array(np.frombuffer(raw, rng.choice(["<i4", "<f4"])), rng)
        table[key] = base64.b64encode(numbers.tobytes()).decode()
    else:
        table[key] = rng.choice(ODD)
    return tree


def _packed_numbers(value):
    try:
        raw = base64.b64decode(value, validate=True)
    except (TypeError, ValueError):
        return None
    return None if len(raw) % 4 else raw


def bent_json(body, rng):
    if rng.random() < 0.2:
        return bent_bytes(body, rng)
    return json.dumps(bent_tree(json.loads(body), rng)).encode()


def json_floods(start, end):
    """Each once filled the memory or took minutes. `start` and `end` enclose a value."""
    yield start + b"[" + b"[]," * 9_000_000 + b"0]" + end
    yield start + b"[" + b"0," * 1_900_000 + b"0]" + end
    yield start + b"{" + b",".join(b'"%x":0' % key for key in range(1_500_000)) + b"}" + end
    keys = b",".join(b'"%x":0' % key for key in range(90_000))
    yield start + b'{"modules":{"' + b"k" * 5_000_000 + b'":{' + keys + b"}}}" + end
    yield start + b"[" * 1_000_000 + end


def misspelt_study(rng):
    """Each wrong name is compared with 20,000 right ones."""

    def word():
        return "".join(rng.choices("abcdefghij", k=150))

    visits, count = list("0123456789"), {"type": "count", "range": [0, 3]}
    variables = {word(): count for _ in range(2000)}
    return {
        **{"name": "s", "patient": "id", "visit": "at", "visits": visits},
        "modules": {"m": {"role": "outcome", "visits": visits, "variables": variables}},
        "effects": [{"outcome": word(), "group": word(), "contrast": [0, 1]} for _ in range(500)],
    }


def zipped(description, arrays, extra=0):
    """`arrays` are the pieces of that member."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("model.json", description)
        with archive.open("arrays.safetensors", "w") as member:
            member.writelines(arrays)
        for number in range(extra):
            archive.writestr(f"{number:0200}", b"", zipfile.ZIP_STORED)
    return packed.getvalue()


@contextmanager
def seeded_fits():
    """A fit's requests follow from its plan's id and its noise, which the product never seeds."""
    generator, rng = np.random.default_rng, np.random.default_rng(0)
    with (
        mock.patch("secrets.token_hex", lambda size: rng.bytes(size).hex()),
        mock.patch.object(door, "draw_noise", lambda n, s: rng.normal(0, s, n).astype(np.int64)),
        mock.patch.object(np.random, "default_rng", lambda seed=0: generator(seed)),
    ):
        yield


class Targets:
    """Each method yields pairs: an attempt, and whether it must be refused."""

    def __init__(self, folder, cases, seed):
        self.file, self.cases, self.rng = folder / "input", range(cases), random.Random(seed)
        trial = fedvambn.simulate(patients=300, modules=3, variables=6, visits=2, sites=1)
        self.cohort, self.study = trial.cohort, trial.study

    def _site(self):
        return federate(self.study, {"a": self.cohort[:20]}, BUDGET)

    def requests(self):
        with seeded_fits():
            fits = [(record(self.cohort, BUDGET), self.cohort), row_case("time"), row_case("cells")]
        kinds = {r.statistic.kind: (r, cohort) for asked, cohort, *_ in fits for r in asked}
        for _ in self.cases:
            request, cohort = self.rng.choice(list(kinds.values()))
            with federate(cohort.study, {"a": cohort[:20]}, BUDGET) as site:
                request = request.model_copy(update={"plan": site.plan.terms.id, "round": 1})
                yield _send(site, Action.SUM, bent_json(request.to_bytes(), self.rng)), False
        with self._site() as site:
            for flood in json_floods(b'{"statistic":{"kind":"gradients","modules":', b"}}"):
                yield _send(site, Action.SUM, flood), True

    def plans(self):
        with self._site() as site:
            terms, plan = site.plan.terms.to_bytes(), site.plan.to_bytes()
            for _ in self.cases:
                action, body = self.rng.choice([(Action.OFFER, terms), (Action.START, plan)])
                yield _send(site, action, bent_json(body, self.rng)), False
            misspelt = json.dumps({"study": misspelt_study(self.rng)}).encode()
            for flood in (misspelt, *json_floods(b'{"study":', b"}")):
                yield _send(site, Action.OFFER, flood), True

    def replies(self):
        with self._site() as site:
            plan, statistic = site.plan, zeros(8, 0.01).statistic

        def saying(answer):
            return SimpleNamespace(ask_all=lambda *_, **__: {"a": answer})

        for _ in self.cases:
            offer = saying(bent_json(plan.offers[0].to_bytes(), self.rng))
            yield (lambda offer=offer: agree(offer, plan.terms)), False
            rounds = Rounds(saying(bent_bytes(bytes(64), self.rng)), plan)
            yield (lambda rounds=rounds: rounds.ask("test", statistic, 0.5, 1)), False
        for flood in json_floods(b"", b""):
            yield (lambda flood=flood: agree(saying(flood), plan.terms)), True

    def envelopes(self):
        """As a site takes them off the wire."""
        key, message = Ed25519PrivateKey.generate(), instruction(Action.SUM, b"body", node=2)
        sign(message, key)
        wire = pack(message)[0]

        def attempt(packed):
            message = unpack(packed)
            if message is None or not is_signed(message, public_identity(key)):
                raise fedvambn.FedvambnError("ignored")
            assert body_of(message) == b"body"
            pack(reply(message, b""))

        for _ in range(5 * len(self.cases)):
            with suppress(DecodeError):  # the connection's to report
                packed = type(wire).FromString(bent_bytes(wire.SerializeToString(), self.rng))
                yield partial(attempt, packed), False

    def documents(self):
        key = Ed25519PrivateKey.generate()
        identity = public_identity(key)
        with self._site() as site:
            proposal = Proposal.sign(key, site.plan.terms)
        self.file.write_bytes(b"a model")
        card = CoordinatorCard(name="c", identity=identity, address="https://c.example", ca=None)
        uses = [
            (proposal, lambda found: found.is_from(identity)),
            (Seal.sign(key, "name", self.file), Seal.is_genuine),
            (card, lambda found: found.fingerprint),
        ]

        def attempt(document, use, content):
            return lambda: use(type(document).parse(content, "input"))

        for _ in self.cases:
            document, use = self.rng.choice(uses)
            yield attempt(document, use, bent_json(document.to_bytes(), self.rng)), False

    def studies(self):
        def attempt(content):
            self.file.write_bytes(content)
            return lambda: layout_of(fedvambn.load_study(self.file))

        fields = self.study.model_dump(mode="json", exclude_none=True)
        for _ in self.cases:
            content = tomli_w.dumps(bent_tree(fields, self.rng)).encode()
            yield (
                attempt(bent_bytes(content, self.rng) if self.rng.random() < 0.2 else content),
                False,
            )
        for flood in (
            tomli_w.dumps(misspelt_study(self.rng)),
            "a." * 100_000 + "a = 1",
            "[" + "'a' . " * 500_000 + "a]",
            "".join(f"k{key} = 1\n" for key in range(90_000)),
            "name = 0x" + "f" * 100_000,
            "name = " + "[" * 100_000,
            "#" * 5_000_000,
        ):
            yield attempt(flood.encode()), True

    def models(self):
        for kind in "time", "cells", "visits":
            yield from self._models_like(KEPT / f"{kind}.vambn", floods=kind == "visits")

    def _models_like(self, path, floods):
        def use():
            model = fedvambn.load(self.file)
            json.dumps(model.inspect(), allow_nan=False), model.promise(), model.sample(20, seed=1)

        def attempt(content):
            self.file.write_bytes(content)
            return use

        whole, rng = path.read_bytes(), self.rng
        with zipfile.ZipFile(path) as archive:
            description, packed = archive.read("model.json"), archive.read("arrays.safetensors")
        arrays = dict(sorted(safetensors.numpy.load(packed).items()))
        for _ in self.cases[::2]:
            name = rng.choice(list(arrays))
            bent = arrays | {name: np.ascontiguousarray(bent_array(arrays[name], rng))}
            yield attempt(zipped(description, [safetensors.numpy.save(bent)])), False
            yield attempt(zipped(bent_json(description, rng), [packed])), False
            if rng.random() < 0.5:
                yield attempt(bent_bytes(whole[:-300], rng) + bent_bytes(whole[-300:], rng)), False
            else:
                yield attempt(zipped(description, [bent_bytes(packed, rng)])), False
        if not floods:
            return
        for flood in json_floods(b'{"format":1,"study":', b"}"):
            yield attempt(zipped(flood, [packed])), True
        yield attempt(zipped(description, [bytes(2**20)] * 500)), True
        yield attempt(zipped(description, [packed], extra=5000)), True
        for boast in {"epsilon": 0.5}, {"rho": None}, {"epsilon": 0.5, "rho": 0.005}:
            fields = json.loads(description)
            fields["privacy"] |= boast
            yield attempt(zipped(json.dumps(fields), [packed])), True


def _send(site, action, body):
    def attempt():
        try:
            site.exchange.ask_all(action, body)
        except PlanRefused as refused:
            assert Refusal.FAULT not in str(refused), "the site crashed, and said only so"
            raise

    return attempt


def main(cases, seed):
    logging.disable(logging.WARNING)  # of each refusal
    counts = {}
    with tempfile.TemporaryDirectory() as folder:
        targets = Targets(Path(folder), cases, seed)
        taken = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (taken + BYTES, taken + BYTES))
        for name in "requests", "plans", "replies", "envelopes", "documents", "studies", "models":
            counts[name] = Counter(used=0, refused=0)
            for number, (attempt, must_refuse) in enumerate(getattr(targets, name)()):
                print(name, number, file=sys.stderr)
                signal.setitimer(signal.ITIMER_PROF, SECONDS)  # its signal ends the process
                try:
                    attempt()
                except fedvambn.FedvambnError as error:
                    assert 0 < len(str(error)) < 100_000
                    counts[name]["refused"] += 1
                else:
                    assert not must_refuse
                    counts[name]["used"] += 1
                signal.setitimer(signal.ITIMER_PROF, 0)
    print(json.dumps(counts))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
