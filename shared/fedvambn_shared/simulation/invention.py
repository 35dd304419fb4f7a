"""Trials of any size, invented from a seed."""

from dataclasses import replace

import numpy as np

from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.simulation.blueprint import Bend, Blueprint, Item, Link, Panel, Rule
from fedvambn_shared.simulation.shapes import Bell, Choice, Count, Grades, Shape, Skewed, yes_no
from fedvambn_shared.simulation.trial import Trial, run
from fedvambn_shared.study import limits
from fedvambn_shared.study.schema import Role

CELLS = 250_000_000  # patients times variables times visits

_KINDS = ("real", "positive", "count", "ordinal", "choice", "answer")
_ORDER: tuple[Role, ...] = ("baseline", "biomarker", "history", "outcome", "imaging", "endpoint")
_FIRST_ROLES: tuple[Role, ...] = ("baseline", "outcome", "biomarker", "endpoint", "history")
_MORE_ROLES: tuple[Role, ...] = ("imaging", "outcome", "biomarker", "history", "outcome")
_BENDS: tuple[Bend, ...] = ("linear", "threshold", "saturating", "u-shaped")


def simulate(
    patients: int = 1000,
    modules: int = 6,
    variables: int = 24,
    visits: int = 4,
    sites: int = 3,
    seed: int = 0,
    *,
    confounded: bool = False,
    missing: bool = True,
    subtypes: int = 1,
    apart: float = 1.5,
) -> Trial:
    """Invent a trial and run it. The design does not depend on `patients`.

    `modules` and `variables` include the treatment and its one variable, `arm`. `visits=0` gives
    a study without visits. With `confounded`, a baseline variable sways both the arm and the
    outcome. Without `missing`, every patient is complete. Several `subtypes` are hidden groups of
    unequal size, whose centres in each factor spread `apart` times as far as a group's patients.
    """
    sizes = (
        ("patients", patients, 1, CELLS // (max(variables, 1) * max(visits, 1))),
        ("modules", modules, 3, min(limits.MODULES, limits.BLOCKS // max(visits, 1))),
        ("variables", variables, modules, min(limits.VARIABLES, limits.COLUMNS // max(visits, 1))),
        ("visits", visits, 0, limits.VISITS),
        ("sites", sites, 1, 1000),
        ("subtypes", subtypes, 1, 100),
        ("apart", apart, 0, 100),
        ("seed", seed, 0, 2**64),
    )
    if problems := [
        f"Cannot simulate {name}={size}. With the other sizes, give {least:,} to {most:,}."
        for name, size, least, most in sizes
        if not least <= size <= most
    ]:
        raise FedvambnError(*problems)
    rng = np.random.default_rng([seed, 3])
    blueprint = _invent(rng, modules, variables, visits, sites, confounded)
    if subtypes > 1:
        shares = tuple(1 / (number + 2) for number in range(subtypes))
        blueprint = replace(blueprint, subtypes=shares, apart=apart)
    return run(blueprint if missing else _complete(blueprint), patients, seed)


def _invent(
    rng: np.random.Generator, modules: int, variables: int, visits: int, sites: int, swayed: bool
) -> Blueprint:
    schedule = tuple(f"V{number}" for number in range(visits))
    roles = sorted([*_FIRST_ROLES, *_MORE_ROLES * modules][: modules - 1], key=_ORDER.index)
    sizes = 1 + rng.multinomial(variables - modules, rng.dirichlet(np.full(len(roles), 6.0)))
    # Some studies are mostly measurements and some mostly questionnaires.
    answers = rng.uniform(0.1, 0.65)
    mix = np.append((1 - answers) * rng.dirichlet([4, 4, 3, 3, 2]), answers)
    kinds = [*_KINDS, *map(str, rng.choice(_KINDS, variables, p=mix))][: variables - 1]
    rng.shuffle(kinds)
    # In some, one disease drives nearly everything; in others most variables stand alone.
    tight = rng.uniform(0, 1)
    arms = ("control", "low", "high")[: rng.integers(2, 4)]

    panels: list[Panel] = []
    for number, (role, size) in enumerate(zip(roles, sizes, strict=True), 1):
        name = f"{role}{number}"
        items = _items(rng, name, [kinds.pop() for _ in range(size)], role, sites, tight)
        panel = Panel(name, role, items, _links(rng, panels, role, len(items[0].loadings), tight))
        if role in ("biomarker", "outcome", "imaging"):
            sparse = role != "outcome" and visits > 3 and rng.random() < 0.4
            panel = replace(
                panel,
                visits=schedule[::2] if sparse else schedule,
                persistence=rng.uniform(0.65, 0.95),
                drift=rng.normal(0.3, 0.3) if visits else 0.0,
                skipped=rng.uniform(0.03, 0.25) * (role != "outcome" and rng.random() < 0.6),
            )
        panels.append(panel)

    main = roles.index("outcome")
    treated = [main, *(i for i in range(main + 1, len(roles)) if rng.random() < 0.4)]
    for index in treated:
        full = -rng.uniform(0.25, 0.7) * (1.0 if index == main else 0.6)
        panels[index] = replace(panels[index], response=tuple(np.linspace(0, full, len(arms))))
    confounder = Link(panels[0].name, panels[0].items[0].name, 0.55)
    if swayed:
        others = tuple(link for link in panels[main].links if link.module != confounder.module)
        panels[main] = replace(panels[main], links=(confounder, *others))
    effects = tuple(
        ("@".join([panels[i].items[0].name, *panels[i].visits[-1:]]), "arm", (arm, arms[0]))
        for i in treated[:2]
        for arm in arms[1:]
    )
    arm = Item("arm", Grades(dict.fromkeys(arms, 1.0)), (0.95,))
    treatment = Panel("treatment", "treatment", (arm,), (confounder,) if swayed else ())
    return Blueprint(
        "simulated",
        schedule,
        (*panels[:main], treatment, *panels[main:]),
        {f"site{number}": 1 / (number + 1) for number in range(1, sites + 1)},
        effects,
        severity=panels[main].items[0].name,
        dropout=rng.uniform(0.1, 0.35) / max(visits - 1, 1),
        skipped=rng.uniform(0.02, 0.12),
    )


def _links(
    rng: np.random.Generator, earlier: list[Panel], role: Role, factors: int, tight: float
) -> tuple[Link, ...]:
    causes = [p for p in earlier if role != "history" or p.role in ("baseline", "biomarker")]
    links: list[Link] = []
    for index in rng.permutation(len(causes))[: rng.integers(1, 4)]:
        cause = causes[index]
        item = cause.items[0 if rng.random() < 0.8 else rng.integers(len(cause.items))]
        weight = rng.uniform(0.3 + 0.3 * tight, 0.8) / (1 + len(links)) * rng.choice([-1, 1, 1, 1])
        bend = _BENDS[rng.choice(len(_BENDS), p=[0.55, 0.2, 0.18, 0.07])]
        factor = 0 if not links or rng.random() < 0.5 else int(rng.integers(factors))
        links.append(Link(cause.name, item.name, weight, factor, bend))
    return tuple(links)


def _items(
    rng: np.random.Generator, module: str, kinds: list[str], role: Role, sites: int, tight: float
) -> tuple[Item, ...]:
    # The first item leads its module, so it is the most informative kind.
    lead = min(range(len(kinds)), key=lambda index: _KINDS.index(kinds[index]))
    kinds.insert(0, kinds.pop(lead))
    factors = 1 + len(kinds) // 5
    items: list[Item] = []
    answers: list[str] = []
    for number, kind in enumerate(kinds):
        name, shape = f"{module}_{number + 1}", _shape(rng, kind)
        loadings = rng.normal(0, 0.3 / np.sqrt(factors), factors)
        strong = number == 0 or rng.random() < (0.2 if role == "baseline" else 0.3 + 0.5 * tight)
        size = rng.uniform(0.75 if number else 0.9, 0.98) if strong else rng.uniform(0.1, 0.65)
        sign = 1 if number == 0 else rng.choice([-1, 1], p=[0.3, 0.7])
        loadings[0] += 1.2 * sign * tight
        loadings[0 if number == 0 else rng.integers(factors)] = 2 * sign * size
        loadings *= size / np.linalg.norm(loadings)
        item = Item(name, shape, tuple(loadings), persistence=rng.uniform(0.3, 0.9))
        if number and rng.random() < 0.45:
            item = replace(item, gaps=rng.beta(0.6, 6.0))
        if number and sites > 1 and rng.random() < 0.05:
            item = replace(item, unmeasured_at=int(rng.integers(sites)))
        if answers and rng.random() < (0.45 if kind == "answer" else 0.1):
            # Answers exclude or imply each other, and some questions are asked only of some.
            blank = kind != "answer" or rng.random() < 0.15
            item = replace(item, rule=Rule(answers[-1], bool(rng.random() < 0.4), blank))
        if kind == "answer" and item.rule is None:
            answers.append(name)
        items.append(item)
    return tuple(items)


def _shape(rng: np.random.Generator, kind: str) -> Shape:
    def sometimes(share: float, value: float) -> float:
        return value if rng.random() < share else 0.0

    def shares(count: int) -> dict[str, float]:
        return dict(zip("abcdefgh", rng.dirichlet(np.full(count, 1.2)) + 0.005, strict=False))

    if kind == "real":
        centre, spread = rng.uniform(40, 140), rng.uniform(4, 20)
        # Protocols give wide ranges, but some scales have an end that patients reach.
        below, above = rng.uniform(3, 7), rng.uniform(3, 9) if rng.random() < 0.8 else 1.3
        span = (round(centre - below * spread), round(centre + above * spread))
        skew, split = sometimes(0.6, rng.normal(0, 0.4)), sometimes(0.15, 0.8)
        return Bell(centre, spread, span, int(rng.integers(2)), skew, split, sometimes(0.35, 10))
    if kind == "positive":
        median, log_spread = 10 ** rng.uniform(0.3, 2.7), rng.uniform(0.2, 1.0)
        zeros = sometimes(0.25, rng.uniform(0.2, 0.7))
        highest = round(median * np.exp(log_spread * rng.uniform(3.5, 5)))
        decimals = 1 if median < 40 else 0
        return Skewed(median, log_spread, (0 if zeros else 0.1**decimals, highest), decimals, zeros)
    if kind == "count":
        mean, dispersion = 10 ** rng.uniform(-0.3, 2), rng.uniform(0.05, 1.5)
        highest = round(mean + rng.uniform(5, 10) * np.sqrt(mean + dispersion * mean**2))
        return Count(mean, dispersion, highest, sometimes(0.3, 0.4), bool(rng.random() < 0.15))
    if kind == "ordinal":
        return Grades(shares(int(rng.integers(3, 8))))
    if kind == "choice":
        count = int(rng.integers(3, 7))
        return Choice(shares(count), tuple(rng.normal(0, 1.3, count)))
    return yes_no(10 ** rng.uniform(-2.2, -1) if rng.random() < 0.35 else rng.uniform(0.1, 0.8))


def _complete(blueprint: Blueprint) -> Blueprint:
    def whole(item: Item) -> Item:
        rule = None if item.rule is None or item.rule.blank else item.rule
        return replace(item, gaps=0.0, unmeasured_at=None, rule=rule)

    panels = (replace(p, skipped=0.0, items=tuple(map(whole, p.items))) for p in blueprint.panels)
    return replace(blueprint, panels=tuple(panels), dropout=0.0, skipped=0.0)
