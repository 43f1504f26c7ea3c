"""Where a concept graph's nodes go on the page."""

import math
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from kaug_hf.explain.explanation import Graph

_ARC_PER_NODE = 19
_MIN_RADIUS = 150


class Node(NamedTuple):
    x: float
    y: float
    angle: float  # in degrees, clockwise from the right


class Drawing(NamedTuple):
    nodes: list[Node]
    radius: float


def draw_graph(graph: "Graph") -> Drawing:
    """A ring, on which no two names overlap. Each retrieved concept is followed by its neighbours."""
    leaders = list(range(len(graph.concepts)))
    for head, _, tail in graph.edges:
        first, last = sorted((head, tail))
        if first < graph.seeds <= last:
            leaders[last] = min(leaders[last], first)
    order = sorted(range(len(leaders)), key=leaders.__getitem__)
    radius = max(_MIN_RADIUS, len(order) * _ARC_PER_NODE / math.tau)
    angles = [math.tau * (order.index(node) + 0.5) / len(order) - math.pi / 2 for node in range(len(order))]
    nodes = [
        Node(
            round(radius * math.cos(angle), 1),
            round(radius * math.sin(angle), 1),
            round(math.degrees(angle), 1),
        )
        for angle in angles
    ]
    return Drawing(nodes, radius)
