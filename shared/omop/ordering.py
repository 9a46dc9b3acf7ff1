"""What runs after what: steps, and the arrows inside a step, from the sequences and index maps they name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Generic, TypeVar

import networkx

from shared.omop.arrows import Arrow, Rule
from shared.omop.rules import Function
from shared.omop.spec import EVENTS, target_tables

N = TypeVar("N")


class Cycle(Exception, Generic[N]):
    def __init__(self, links: list[tuple[N, str, N]]) -> None:
        self.links = links
        """Each a consumer, the index map that it needs, and the producer."""


@dataclass(frozen=True)
class Rival:
    """Another arrow that reads the same code of the same source, into another event table."""

    step: str
    arrow: Arrow
    concept: Rule
    is_earlier: bool


@dataclass(frozen=True)
class Ports:
    """What a step or an arrow shares with others."""

    sequences: frozenset[str] = frozenset()
    produces: frozenset[str] = frozenset()
    consumes: frozenset[str] = frozenset()
    fills_person: bool = False
    needs_persons: bool = False
    """It gives person_id by some other means than an index map, so only `person` can say who is known."""

    @classmethod
    def of(cls, arrows: Sequence[Arrow], rivals: Mapping[Arrow, Sequence[Rival]]) -> "Ports":
        def names(function: Function) -> frozenset[str]:
            return frozenset(name for arrow in arrows for name in arrow.names(function))

        borrowed = {
            call.name().lower()
            for arrow in arrows
            for rival in rivals.get(arrow, ())
            for rule in (*rival.arrow.filters, rival.concept)
            for call in rule.expression.calls(Function.GET_ID)
        }
        return cls(
            names(Function.STORE_SEQUENCE),
            names(Function.STORE_INDEX_MAP),
            names(Function.GET_ID) | borrowed,
            any(arrow.target == "person" for arrow in arrows),
            any(map(needs_persons, arrows)),
        )


def needs_persons(arrow: Arrow) -> bool:
    rule = arrow.fields.get("person_id")
    return arrow.target != "person" and rule is not None and not rule.is_call_of(Function.GET_ID)


@dataclass
class Order(Generic[N]):
    nodes: list[N]
    after: dict[N, dict[N, list[str]]] = field(default_factory=dict)
    """For each, those that it follows, and why."""


def put_in_order(ports: Mapping[N, Ports], *, may_feed_itself: bool) -> Order[N]:
    """`ports` come in the user's order, which decides whatever their needs leave open."""
    graph: networkx.DiGraph[N] = networkx.DiGraph()
    graph.add_nodes_from(ports)
    after: dict[N, dict[N, list[str]]] = {node: {} for node in ports}

    def link(first: N, then: N, why: str) -> None:
        graph.add_edge(first, then)
        after[then].setdefault(first, []).append(why)

    for consumer, needs in ports.items():
        for producer, gives in ports.items():
            if producer != consumer or not may_feed_itself:
                for name in sorted(needs.consumes & gives.produces):
                    link(producer, consumer, f"@{name}")
    if not networkx.is_directed_acyclic_graph(graph):
        ring = networkx.find_cycle(graph)
        raise Cycle([(then, after[then][first][0], first) for first, then in reversed(ring)])
    for consumer in (node for node in ports if ports[node].needs_persons):
        for producer in (node for node in ports if ports[node].fills_person):
            if not networkx.has_path(graph, consumer, producer):
                link(producer, consumer, "person")
    position = {node: index for index, node in enumerate(ports)}
    nodes = list(networkx.lexicographical_topological_sort(graph, key=position.__getitem__))
    for first, then in combinations(nodes, 2):
        for name in sorted(ports[first].sequences & ports[then].sequences):
            link(first, then, f"sequence {name}")
        for name in sorted(ports[first].produces & ports[then].produces):
            link(first, then, f"both produce @{name}")
    return Order(nodes, after)


def find_rivals(steps: Mapping[str, Sequence[Arrow]], version: str) -> dict[Arrow, list[Rival]]:
    """Two arrows that read different columns for their codes unpivot a wide table, and do not compete."""
    groups: dict[tuple[str, frozenset[str]], list[tuple[str, Arrow, Rule]]] = {}
    for step, arrows in steps.items():
        for arrow in arrows:
            concept = arrow.fields.get(target_tables(version)[arrow.target].concept or "")
            if arrow.source and concept:
                codes = [call.code.names for call in concept.expression.calls() if call.code]
                if columns := frozenset().union(*codes) if codes else concept.expression.names:
                    groups.setdefault((arrow.source, columns), []).append((step, arrow, concept))
    return {
        arrow: [
            Rival(step, other, concept, is_earlier=theirs < mine)
            for theirs, (step, other, concept) in enumerate(group)
            if other.target != arrow.target
        ]
        for group in groups.values()
        for mine, (_, arrow, _) in enumerate(group)
        if arrow.target in EVENTS and not arrow.any_domain
    }
