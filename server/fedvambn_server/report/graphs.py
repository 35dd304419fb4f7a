"""The network as pictures: each module in a lane through time, and modules against modules."""

import math
from collections import defaultdict
from collections.abc import Mapping

import pandas as pd

from fedvambn_shared.drawing.canvas import LETTER, PALETTE, Plot, text
from fedvambn_shared.drawing.markup import Html, tag
from fedvambn_shared.layout import attendance_node
from fedvambn_shared.model import Model
from fedvambn_shared.study.graph import Edge, blocks

Strengths = Mapping[Edge, float]  # NaN where it was not measured
Point = tuple[float, float]

ROLES = ("baseline", "treatment", "biomarker", "outcome", "history", "imaging", "endpoint")
COLOURS = dict(zip((*ROLES, "attendance"), PALETTE, strict=True))
_CROWDED = 150  # edges
_CLEAR = 40
_MISSED = "missed visits"
_WIDTH = 980


def spoken(node: str) -> str:
    """A node's name in words."""
    if node.startswith("@missed "):
        return f"missing visit {node.removeprefix('@missed ')}"
    return node.replace("@gaps ", "gaps in ").replace("@", " at ")


def _lanes(model: Model) -> tuple[dict[str, tuple[int, str]], list[tuple[str, str]]]:
    """The lane and time of each node that is drawn, and each lane's name and role."""
    study, nodes = model.study, {node.name for node in model.generator.network.nodes}
    lanes = list(dict.fromkeys((block.module, str(block.role)) for block in blocks(study)))
    lanes.sort(key=lambda lane: lane[1] != "treatment")  # at the edge, where few arrows pass it
    places = {}
    for block in blocks(study):
        when = {"treatment": "@treatment", "endpoint": "@end"}.get(block.role, "@entry")
        places[block.name] = lanes.index((block.module, block.role)), block.visit or when
    missed = {
        attendance_node(v): (len(lanes), v) for v in study.visits if attendance_node(v) in nodes
    }
    return places | missed, lanes + [(_MISSED, "attendance")] * bool(missed)


def _table(strengths: Strengths) -> pd.DataFrame:
    rows = [(*edge, strength) for edge, strength in strengths.items()]
    return pd.DataFrame(rows, columns=["source", "target", "strength"])


def through_time(model: Model, strengths: Strengths) -> Plot:
    (places, lanes), study = _lanes(model), model.study
    edges = {edge: s for edge, s in strengths.items() if places.keys() >= set(edge)}
    if study.visits:
        order = ["@entry", study.visits[0], "@treatment", *study.visits[1:], "@end"]
    else:  # with no time to go by, each node stands to the right of its parents
        depth: dict[str, int] = {}
        for node in model.generator.network.nodes:
            depth[node.name] = max((depth[p] + (p in places) for p in node.parents), default=0)
        places = {name: (lane, f"@{depth[name]}") for name, (lane, _) in places.items()}
        order = [f"@{step}" for step in range(len(depth))]
    used = {when for _, when in places.values()}
    order = [when for when in order if when in used]
    left = min(max(len(name) for name, _ in lanes) * LETTER * 1.15, 170) + 30
    pitch, radius = (52, 8) if len(lanes) <= 12 else (32, 6)
    step = max((_WIDTH - left) / len(order), 44)
    width, top = left + step * len(order), 26 if study.visits else 0
    at = {
        node: (left + step * (order.index(when) + 0.5), top + pitch * (lane + 0.5))
        for node, (lane, when) in places.items()
    }
    parts = []
    for lane, (name, role) in enumerate(lanes):
        y = top + pitch * lane
        parts += [
            tag(
                "rect",
                y=y + 1,
                width=width,
                height=pitch - 2,
                rx=6,
                fill=COLOURS[role],
                opacity=0.06,
            ),
            text(10, y + pitch / 2 - 2, name, (left - 14) / 1.15, font_size=12, font_weight=600),
            text(10, y + pitch / 2 + 11, role, font_size=10, fill=COLOURS[role]),
        ]
    for column, when in enumerate(order if study.visits else ()):
        words = when.removeprefix("@") if when not in study.visits else when
        parts.append(
            text(left + step * (column + 0.5), 15, words, step, text_anchor="middle", opacity=0.7)
        )
    main = _main(edges, places, at, lanes)
    drawn, touching, faint = (
        [],
        defaultdict[str, str](str),
        min(1, (_CROWDED / (len(edges) + 1)) ** 0.5),
    )
    for (source, target), strength in sorted(edges.items(), key=lambda item: item[1]):
        beside = (x for x, y in at.values() if y == at[source][1])
        blocked = any(at[source][0] < x < at[target][0] for x in beside)
        path = _arrow(at[source], at[target], radius, step, pitch * blocked)
        touching[source] += path
        touching[target] += path
        weight = 0.5 if math.isnan(strength) else strength
        # However crowded the graph, a lane's own course and a treatment's reach stay clear.
        start, end = places[source][0], places[target][0]
        plain = (source, target) in main and (start == end or lanes[start][1] == "treatment")
        ink = 1 if plain else faint
        drawn.append(
            tag(
                "path" if (source, target) in main else "path.more",
                d=path,
                stroke=COLOURS[lanes[places[source][0]][1]],
                stroke_width=0.6 + 1.5 * weight**2 * ink,
                stroke_opacity=(0.2 + 0.55 * weight) * ink,
                stroke_dasharray="4 3" if weight < 0.5 else None,
            )
        )
    parts.append(tag("g.edges", *drawn, fill="none"))
    parts += [
        tag(
            "g.node",
            tag("title", _described(node, strengths)),
            tag("path", d=touching[node], fill="none", stroke="currentColor", display="none"),
            tag("circle", cx=x, cy=y, r=radius, fill=COLOURS[lanes[places[node][0]][1]]),
        )
        for node, (x, y) in at.items()
    ]
    return Plot(
        "The network through time", width, top + pitch * len(lanes) + 4, parts, _table(strengths)
    )


def _main(
    edges: Strengths,
    places: Mapping[str, tuple[int, str]],
    at: Mapping[str, Point],
    lanes: list[tuple[str, str]],
) -> set[Edge]:
    """Of a crowded graph: what a treatment reaches, and the shortest firm edges between lanes."""
    if len(edges) <= _CLEAR:
        return set(edges)
    firm = [edge for edge, strength in edges.items() if not strength < 0.5]
    pairs = defaultdict(list)
    for source, target in firm:
        pairs[places[source][0], places[target][0]].append((source, target))
    main = {edge for edge in edges if lanes[places[edge[0]][0]][1] == "treatment"}
    for own in pairs.values():
        # An edge is left out if another between the same lanes lies within its span of time.
        spans = {edge: (at[edge[0]][0], at[edge[1]][0]) for edge in own}
        main |= {
            edge
            for edge, span in spans.items()
            if not any(o != span and span[0] <= o[0] and o[1] <= span[1] for o in spans.values())
        }
    return main


def _described(node: str, strengths: Strengths) -> str:
    parents = [
        f"\n  {spoken(source)}" + ("" if math.isnan(strength) else f" ({strength:.0%})")
        for (source, target), strength in strengths.items()
        if target == node
    ]
    return spoken(node) + (" depends on" if parents else " has no parents") + "".join(parents[:20])


def _arrow(start: Point, end: Point, radius: float, step: float, rise: float) -> str:
    """Bent, so as to pass the nodes between its ends; within a lane, by up to `rise`."""
    (x0, y0), (x1, y1) = start, end
    length = math.hypot(x1 - x0, y1 - y0)
    if y0 == y1:
        bend = min(rise * 0.9, length * 0.12)
    else:
        bend = (
            min(length * 0.22, step * 0.8)
            if x0 == x1
            else -length * 0.06 * math.copysign(1, y1 - y0)
        )
    cx, cy = (x0 + x1) / 2 + (y1 - y0) / length * bend, (y0 + y1) / 2 - (x1 - x0) / length * bend
    angle = math.atan2(y1 - cy, x1 - cx)

    def back(distance: float, side: float = 0) -> str:
        x = x1 - distance * math.cos(angle) - side * math.sin(angle)
        return f"{x:.0f} {y1 - distance * math.sin(angle) + side * math.cos(angle):.0f}"

    tip = radius + 3
    head = f"M{back(tip + 6, 3)}L{back(tip)} {back(tip + 6, -3)}"
    return f"M{x0:.0f} {y0:.0f}Q{cx:.0f} {cy:.0f} {back(tip)}{head}"


def is_crowded(model: Model) -> bool:
    """Whether too many edges cross between lanes for the eye to follow them."""
    places = _lanes(model)[0]
    drawn = (edge for edge in model.edges if places.keys() >= set(edge))
    return sum(places[source][0] != places[target][0] for source, target in drawn) > _CROWDED


def between_modules(model: Model, strengths: Strengths) -> Plot:
    """For each pair of modules, the strongest edge from the row to the column at any visit."""
    places, lanes = _lanes(model)
    found = defaultdict(list)
    for (source, target), strength in strengths.items():
        if source in places and target in places:
            found[places[source][0], places[target][0]].append(strength)
    left = min(max(len(name) for name, _ in lanes) * LETTER, 160) + 16
    cell, top = min(max((_WIDTH - 2 * left) / len(lanes), 13), 30), left * 0.75 + 10
    side = cell * len(lanes)
    grid = "".join(
        f"M{left} {top + cell * at:.1f}h{side:.1f}M{left + cell * at:.1f} {top}v{side:.1f}"
        for at in range(len(lanes) + 1)
    )
    parts: list[Html] = [tag("path", d=grid, stroke="currentColor", opacity=0.1)]
    for at, (name, _) in enumerate(lanes):
        middle = cell * (at + 0.5)
        turned = f"translate({left + middle + 2:.1f} {top - 6:.1f}) rotate(-45)"
        parts.append(text(left - 8, top + middle + 4, name, left - 8, text_anchor="end"))
        parts.append(text(0, 0, name, left - 8, transform=turned))
    for (row, column), own in found.items():
        known = not math.isnan(max(own))
        words = f"{lanes[row][0]} to {lanes[column][0]}: {len(own)} edge{'s' * (len(own) > 1)}"
        parts.append(
            tag(
                "circle",
                tag("title", words + f", the strongest {max(own):.0%}" * known),
                cx=left + cell * (column + 0.5),
                cy=top + cell * (row + 0.5),
                r=cell * (0.08 + 0.34 * (max(own) if known else 0.5)),
                fill=COLOURS[lanes[row][1]],
            )
        )
    return Plot(
        "Edges between modules", left * 1.7 + side, top + side + 2, parts, _table(strengths)
    )
