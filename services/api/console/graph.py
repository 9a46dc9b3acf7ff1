"""Lays a dependency graph out from top to bottom, in a band for each stage, so that it always fits the page."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from statistics import fmean

import networkx

MOST_NODES = 120
_WIDTH, _MARGIN, _PER_ROW = 1180, 128, 5
_NODE_WIDTH, _NODE_HEIGHT, _COLUMN, _ROW, _PADDING = 196, 44, 208, 84, 20
_LABEL_LENGTH = 23


@dataclass(frozen=True)
class Node:
    id: str
    band: str
    label: str
    href: str
    needs: Sequence[str] = ()
    state: str = ""
    note: str = ""

    @property
    def short_label(self) -> str:
        """Names in a series differ at their ends, so it is the middle that goes."""
        half = _LABEL_LENGTH // 2
        return self.label if len(self.label) <= _LABEL_LENGTH else f"{self.label[:half]}…{self.label[-half:]}"


@dataclass(frozen=True)
class Edge:
    source: str
    target: str
    curve: str
    is_implied: bool
    """A longer way leads there too, so it is shown only while one of its ends is pointed at."""


@dataclass(frozen=True)
class Drawing:
    nodes: list[tuple[Node, float, float]]
    edges: list[Edge]
    bands: list[tuple[str, float, float]]
    """Name, top and height."""
    height: float
    width: float = _WIDTH
    node_width: float = _NODE_WIDTH
    node_height: float = _NODE_HEIGHT


def draw(nodes: Sequence[Node]) -> Drawing:
    """`nodes` come band by band, each after those that it needs. An edge to one not given is left out."""
    places: dict[str, tuple[float, float]] = {}
    bands, top = [], 0.0
    for band, members in groupby(nodes, key=lambda node: node.band):
        y = top + _PADDING
        for layer in _layers(list(members)):
            layer.sort(key=lambda node: fmean([places[id][0] for id in node.needs if id in places] or [0]))
            for start in range(0, len(layer), _PER_ROW):
                row = layer[start : start + _PER_ROW]
                left = _MARGIN + (_PER_ROW - len(row)) * _COLUMN / 2
                places |= {node.id: (left + n * _COLUMN, y) for n, node in enumerate(row)}
                y += _ROW
        bands.append((band, top, y - _PADDING - top))
        top = y - _PADDING
    pairs = [(need, node.id) for node in nodes for need in node.needs if need in places]
    whole: networkx.DiGraph[str] = networkx.DiGraph(pairs)
    essential = networkx.transitive_reduction(whole).edges
    edges = [Edge(a, b, _curve(places[a], places[b]), (a, b) not in essential) for a, b in pairs]
    return Drawing([(node, *places[node.id]) for node in nodes], edges, bands, top)


def neighbourhood(needs: Mapping[str, Sequence[str]], centre: str) -> set[str]:
    """What `centre` needs and what needs it, nearest first, as far as can be drawn."""
    graph: networkx.DiGraph[str] = networkx.DiGraph()
    graph.add_node(centre)
    graph.add_edges_from((need, id) for id in needs for need in needs[id])

    def walk(reverse: bool) -> Iterator[str]:
        found = (far for _, far in networkx.bfs_edges(graph, centre, reverse=reverse))
        return islice(found, (MOST_NODES - 1) // 2)

    return {centre, *walk(reverse=True), *walk(reverse=False)}


def _layers(members: list[Node]) -> list[list[Node]]:
    depths: dict[str, int] = {}
    layers: dict[int, list[Node]] = defaultdict(list)
    for node in members:
        depths[node.id] = max((depths[id] + 1 for id in node.needs if id in depths), default=0)
        layers[depths[node.id]].append(node)
    return [layers[depth] for depth in sorted(layers)]


def _curve(start: tuple[float, float], end: tuple[float, float]) -> str:
    x1, y1, x2, y2 = start[0] + _NODE_WIDTH / 2, start[1] + _NODE_HEIGHT, end[0] + _NODE_WIDTH / 2, end[1]
    middle = (y1 + y2) / 2
    return f"M{x1:g} {y1:g}C{x1:g} {middle:g} {x2:g} {middle:g} {x2:g} {y2:g}"
