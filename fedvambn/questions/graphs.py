"""The model's graph with its edges' strengths, for other programs."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import networkx as nx
import pandas as pd

from fedvambn.questions import check_count, check_seed, unused
from fedvambn_server.uncertainty.replica import replica_of
from fedvambn_server.uncertainty.strengths import edge_shares, usual_searches
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.extras import require
from fedvambn_shared.files import atomic_path
from fedvambn_shared.model import Model
from fedvambn_shared.progress import Progress
from fedvambn_shared.spelling import quoted, suggestion

MOST_SEARCHES = 100_000


def _counted(model: Model, searches: int | None, least: int) -> int:
    searches = usual_searches(model) if searches is None else searches
    check_count("searches", searches, MOST_SEARCHES, least)
    return searches


def edge_strengths(
    model: Model, searches: int | None, seed: int, progress: Progress
) -> pd.DataFrame:
    searches = _counted(model, searches, least=1)
    check_seed(seed)
    shares = edge_shares(replica_of(model), searches, seed, progress)
    own, rows = set(model.edges), []
    found = (e for e in sorted(shares) if (shares[e], e) > (shares.get(e[::-1], 0), e[::-1]))
    for edge in [*model.edges, *(e for e in found if not {e, e[::-1]} & own)]:
        either = shares.get(edge, 0.0) + shares.get(edge[::-1], 0.0)
        direction = shares.get(edge, 0.0) / either if either else 0.5
        rows.append((*edge, min(either, 1.0), direction, edge in own))
    table = pd.DataFrame(rows, columns=["source", "target", "strength", "direction", "in_model"])
    table.attrs["searches"] = searches
    return table.sort_values("strength", ascending=False, kind="stable", ignore_index=True)


def graph_of(model: Model, searches: int, seed: int, progress: Progress) -> "nx.DiGraph[str]":
    """With no searches, the edges have no strengths."""
    study, questions = model.study, model.generator.questions
    graph: nx.DiGraph[str] = nx.DiGraph(name=study.name, private=model.privacy.epsilon is not None)
    for node in model.generator.network.nodes:
        field = questions.field_of(node.name)
        graph.add_node(
            node.name,
            holds="values" if field.kind == "value" else "gaps",
            module=field.module,
            role=study.modules[field.module].role if field.module else "attendance",
            visit="" if field.visit is None else study.visits[field.visit],
        )
    graph.add_edges_from(model.edges)
    if searches:
        for row in edge_strengths(model, searches, seed, progress).to_dict("records"):
            if row["in_model"]:
                numbers = {key: row[key] for key in ("strength", "direction")}
                graph.edges[row["source"], row["target"]].update(numbers)
    return graph


def export(
    model: Model, form: str, path: Path, searches: int | None, seed: int, progress: Progress
) -> int:
    """Returns the number of searches behind the strengths."""
    if form not in WRITERS:
        raise FedvambnError(f"--format: {quoted(form)} is unknown. {suggestion(form, WRITERS)}")
    searches = 0 if form == "bnlearn" else _counted(model, searches, least=0)
    with atomic_path(path) as part:
        graph = graph_of(model, searches, seed, progress)
        part.write_text(WRITERS[form](graph) + "\n", encoding="utf-8")
    return searches


def to_pgmpy(model: Model) -> Any:
    require("pgmpy", "to_pgmpy", "pgmpy")
    from pgmpy.base import DAG

    graph = DAG(model.edges)
    graph.add_nodes_from([node.name for node in model.generator.network.nodes])
    return graph


def _graphml(graph: "nx.DiGraph[str]") -> str:
    return '<?xml version="1.0" encoding="utf-8"?>\n' + "\n".join(nx.generate_graphml(graph))


def _cytoscape(graph: "nx.DiGraph[str]") -> str:
    # networkx lists the graph's own attributes as pairs, where Cytoscape reads an object.
    elements = nx.cytoscape_data(graph)["elements"]
    return json.dumps({"data": graph.graph, "elements": elements}, indent=1)


def _dot(graph: "nx.DiGraph[str]") -> str:
    def name(text: str) -> str:
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'

    lines = [f"digraph {name(graph.name)} {{", "  node [shape=box];"]
    for node, holds in graph.nodes(data="holds"):
        lines.append(f"  {name(node)}{' [style=dashed]' * (holds == 'gaps')};")
    for source, target, strength in graph.edges(data="strength"):
        style = (
            ""
            if strength is None
            else f' [label="{strength:.2f}", penwidth={0.5 + 2 * strength:.2f}]'
        )
        lines.append(f"  {name(source)} -> {name(target)}{style};")
    return "\n".join([*lines, "}"])


def _bnlearn(graph: "nx.DiGraph[str]") -> str:
    """A model string has no way to escape its own signs, so names lose them."""
    names: dict[str, str] = {}
    for node in graph:
        plain = re.sub(r"[\[\]|:]", "_", node)
        names[node] = node if plain == node else unused(plain, {*graph, *names.values()})
    families = ((names[node], ":".join(names[p] for p in graph.pred[node])) for node in graph)
    return "".join(f"[{node}|{parents}]" if parents else f"[{node}]" for node, parents in families)


def _pgmpy(graph: "nx.DiGraph[str]") -> str:
    """pgmpy's graphs are networkx's, so `DAG(node_link_graph(...).edges)` reads this."""
    return json.dumps(nx.node_link_data(graph, edges="edges"), indent=1)


WRITERS: dict[str, Callable[["nx.DiGraph[str]"], str]] = {
    "graphml": _graphml,
    "cytoscape": _cytoscape,
    "dot": _dot,
    "bnlearn": _bnlearn,
    "pgmpy": _pgmpy,
}
