"""docs/python.md names each public function, method and attribute, with its true parameters."""

import dataclasses
import inspect
import re

import pytest
from manual import PAGES, spans

import fedvambn
from fedvambn.checking import Checked
from fedvambn.demonstration import Demo
from fedvambn.reporting import Report
from fedvambn.subtyping import Subtypes
from fedvambn_client.operation.decisions import Review
from fedvambn_client.reading import ReadOptions
from fedvambn_server.catalogue.entry import Entry
from fedvambn_server.operation.folder import PlanFolder
from fedvambn_server.operation.running import Rehearsed
from fedvambn_shared.deployment.cards import SiteCard
from fedvambn_shared.drawing.canvas import Plot
from fedvambn_shared.simulation import Trial, Truth

REFERENCE = "docs/python.md"

# All of these is public, but for INTERNAL.
WHOLE = {
    "fedvambn": fedvambn,
    "site": fedvambn.site,
    "coordinator": fedvambn.coordinator,
    "estimators": fedvambn.estimators,
    "model": fedvambn.Model,
    "report": Report,
    "plot": Plot,
    "checked": Checked,
    "subtypes": Subtypes,
    "demo": Demo,
    "trial": Trial,
    "truth": Truth,
    "rehearsal": Rehearsed,
    "regressor": fedvambn.estimators.Regressor,
}
INTERNAL = {
    *("model.fitted", "checked.reading", "trial.cohort", "trial.by_site", "truth.course"),
    *("plot.width", "plot.height", "plot.parts", "plot.headed"),
    *("regressor.predict", "regressor.set_score_request"),  # scikit-learn's
}
# Of these, only what the page names is public.
PART = {
    "error": fedvambn.FedvambnError,
    "card": SiteCard,
    "review": Review,
    "plan": PlanFolder,
    "entry": Entry,
}


def members(owner):
    """By name. A plain attribute has no object."""
    if owner is fedvambn:
        return {name: getattr(owner, name) for name in dir(owner)}
    if inspect.ismodule(owner):
        own = (item for item in vars(owner).items() if callable(item[1]))
        found = {name: each for name, each in own if each.__module__ == owner.__name__}
    else:
        fields = owner.__dataclass_fields__ if dataclasses.is_dataclass(owner) else ()
        assigned = re.findall(r"self\.(\w+) = ", inspect.getsource(owner))
        found = dict.fromkeys([*fields, *getattr(owner, "model_fields", ()), *assigned])
        found |= vars(owner)
    return {name: each for name, each in found.items() if not name.startswith("_")}


def written(name, member):
    """As the reference writes it: without types, and with ... for a default that is a function."""
    if not inspect.isfunction(member) and not name.startswith("estimators."):
        return name
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(member).parameters.values()
        if each.name != "self"
    ]
    return name + re.sub("<.*?>+(?=[,)])", "...", str(inspect.Signature(parameters)))


def mentions(page, owners):
    """The code spans that name a member of one of these."""
    for span in spans(page):
        found = re.match(r"(\w+)\.(\w+)(\(|$|\.)", span)
        if found and found[1] in owners:
            yield span, found[1], found[2]


def test_each_public_name_is_there_with_its_parameters():
    wanted = {
        written(f"{prefix}.{name}", member)
        for prefix, owner in WHOLE.items()
        for name, member in members(owner).items()
        if f"{prefix}.{name}" not in INTERNAL
    }
    assert not (wanted | set(ReadOptions.__annotations__)) - set(spans(REFERENCE))


def test_nothing_there_is_stale():
    owners = WHOLE | PART
    for span, prefix, name in mentions(REFERENCE, owners):
        assert name in members(owners[prefix]) or hasattr(owners[prefix], name), span
        if "(" in span:
            assert span == written(f"{prefix}.{name}", members(owners[prefix])[name])


@pytest.mark.parametrize("page", PAGES)
def test_what_a_page_calls_exists(page):
    for span, prefix, name in mentions(page, ("fedvambn", "model")):
        if prefix == "fedvambn" or "(" in span:  # model.json is a file
            assert name in members(WHOLE[prefix]), span
