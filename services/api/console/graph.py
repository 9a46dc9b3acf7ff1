"""Lays a dependency graph out from top to bottom, in a band for each stage, so that it always fits the page."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby, islice
from statistics import fmean

import networkx

MOST_NODES = 120
_WIDTH, _MARGIN, _PER_ROW = 1180, 128, 5
_NODE_WIDTH, _NODE_HEIGHT, _COLUMN, _ROW, _PADDING = 196, 44, 208, 84, 20
_MIDDLE = _MARGIN + _PER_ROW // 2 * _COLUMN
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
    is_long: bool
    """It passes other rows, so it is drawn faintly."""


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
    whole: networkx.DiGraph[str] = networkx.DiGraph()
    whole.add_nodes_from(node.id for node in nodes)
    whole.add_edges_from([(need, node.id) for node in nodes for need in node.needs if need in whole])
    essential = networkx.transitive_reduction(whole)
    places: dict[str, tuple[float, float]] = {}
    bands, top = [], 0.0
    for band, members in groupby(nodes, key=lambda node: node.band):
        y = top + _PADDING
        for layer in _layers(list(members)):
            wishes = sorted(
                (fmean([places[id][0] for id in essential.pred[each]] or [_MIDDLE]), each) for each in layer
            )
            for start in range(0, len(wishes), _PER_ROW):
                wished, ids = zip(*wishes[start : start + _PER_ROW], strict=True)
                places |= {id: (x, y) for id, x in zip(ids, _spread(wished), strict=True)}
                y += _ROW
        bands.append((band, top, y - _PADDING - top))
        top = y - _PADDING
    edges = [
        Edge(a, b, _curve(places[a], places[b]), (a, b) not in essential.edges, places[b][1] - places[a][1] > 2 * _ROW)
        for a, b in whole.edges
    ]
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


def _spread(wishes: Sequence[float]) -> list[float]:
    """A row's nodes, a column apart and on the page, each as near as it can be to where it wishes to stand."""
    starts = [wish - n * _COLUMN for n, wish in enumerate(wishes)]
    pushed_right, pushed_left = accumulate(starts, max), reversed(list(accumulate(reversed(starts), min)))
    last = _MARGIN + (_PER_ROW - len(wishes)) * _COLUMN
    return [
        round(min(max(fmean(both), _MARGIN), last)) + n * _COLUMN
        for n, both in enumerate(zip(pushed_right, pushed_left, strict=True))
    ]


def _layers(members: list[Node]) -> list[list[str]]:
    depths: dict[str, int] = {}
    layers: dict[int, list[str]] = defaultdict(list)
    for node in members:
        depths[node.id] = max((depths[id] + 1 for id in node.needs if id in depths), default=0)
        layers[depths[node.id]].append(node.id)
    return [layers[depth] for depth in sorted(layers)]


def _curve(start: tuple[float, float], end: tuple[float, float]) -> str:
    x1, y1, x2, y2 = start[0] + _NODE_WIDTH / 2, start[1] + _NODE_HEIGHT, end[0] + _NODE_WIDTH / 2, end[1]
    middle = (y1 + y2) / 2
    return f"M{x1:g} {y1:g}C{x1:g} {middle:g} {x2:g} {middle:g} {x2:g} {y2:g}"
