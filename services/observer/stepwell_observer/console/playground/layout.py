"""Lays a graph out in layers, from top to bottom.

This is Sugiyama's method: turn the edges that close cycles, give each node a layer, give a long edge a waypoint in each
layer that it crosses, order the layers so that few edges cross, and then draw each node towards its neighbours. A
subgraph is laid out first, and is then one large node of its parent.
"""

import itertools
import unicodedata
from collections import defaultdict
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from statistics import fmean

from stepwell.v1.assistant_pb2 import GraphEdge, GraphNode, GraphShape

START, END = "__start__", "__end__"

_CHARACTER, _LABEL_CHARACTER, _LONGEST_NAME = 7.3, 6.1, 30
_NODE_HEIGHT, _DOT, _TITLE, _PADDING = 30, 10, 24, 10
_GAP, _LAYER_GAP = 16, 17
_SWEEPS = 6

Point = tuple[float, float]


@dataclass(eq=False)
class Box:
    """Represents a node, or with no name a waypoint of an edge. `x` and `y` are its centre."""

    name: str
    text: str
    width: float
    height: float
    inner: "Layout | None" = None
    layer: int = 0
    x: float = 0
    y: float = 0
    above: list["Box"] = field(default_factory=list, repr=False)
    below: list["Box"] = field(default_factory=list, repr=False)

    @property
    def inner_origin(self) -> Point:
        """Where its subgraph's top left corner is, from its own."""
        return (self.width - (self.inner.width if self.inner else 0)) / 2, _TITLE


@dataclass(eq=False)
class Line:
    """Represents an edge, by the boxes that it passes from top to bottom."""

    edge: GraphEdge
    boxes: list[Box]
    path: str = ""
    """As SVG spells one, from the source to the target."""
    label: Box | None = None


@dataclass
class Layout:
    """Holds a graph's drawing, whose top left corner is at 0, 0."""

    boxes: list[Box]
    lines: list[Line]
    width: float
    height: float

    @property
    def signature(self) -> str:
        """This differs between two drawings that look different."""
        inner = [(box.name, box.inner and box.inner.signature) for box in self.boxes]
        return repr((inner, [(line.path, line.edge.conditional, line.edge.label) for line in self.lines]))


def lay_out(shape: GraphShape, *, is_root: bool = True) -> Layout:
    boxes = {node.name: _box(node, is_root) for node in shape.nodes}
    edges = [edge for edge in shape.edges if edge.source in boxes and edge.target in boxes]
    _assign_layers(boxes, edges)
    lines = [_line(edge, boxes[edge.source], boxes[edge.target]) for edge in edges]
    everything = dict.fromkeys([*boxes.values(), *(box for line in lines for box in line.boxes)])
    layers: list[list[Box]] = [[] for _ in range(1 + max((box.layer for box in everything), default=0))]
    for box in everything:
        layers[box.layer].append(box)
    _order(layers)
    width, height = _place(layers)
    _route(lines, [max((box.height for box in layer), default=0) for layer in layers])
    return Layout(list(boxes.values()), lines, width, height)


def _box(node: GraphNode, is_root: bool) -> Box:
    if node.name in (START, END):
        return Box(node.name, node.name.strip("_"), 52, 22) if is_root else Box(node.name, "", _DOT, _DOT)
    text = _shortened(node.name)
    width = max(_columns(text) * _CHARACTER + 28, 64)
    if not node.subgraph.nodes:
        return Box(node.name, text, width, _NODE_HEIGHT)
    inner = lay_out(node.subgraph, is_root=False)
    return Box(node.name, text, max(width, inner.width + 2 * _PADDING), inner.height + _TITLE + _PADDING, inner)


def _shortened(name: str) -> str:
    """Both ends are kept, since the names of middleware differ at either."""
    half = _LONGEST_NAME // 2
    name = name.replace("Middleware", "") if len(name) > _LONGEST_NAME else name
    return name if len(name) <= _LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}"


def _columns(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)


def _assign_layers(boxes: dict[str, Box], edges: list[GraphEdge]) -> None:
    """Nodes get the even layers, so that each edge has a waypoint between them for its label."""
    targets = defaultdict(list)
    for edge in edges:
        targets[edge.source].append(edge.target)
    sources: dict[str, list[str]] = {name: [] for name in boxes}
    seen = set()
    for root in sorted(boxes, key=lambda name: name != START):
        trail = {} if root in seen else {root: iter(targets[root])}
        seen.add(root)
        while trail:
            name = next(reversed(trail))
            if (target := next(trail[name], None)) is None:
                del trail[name]
            elif target not in trail:
                sources[target].append(name)
                if target not in seen:
                    seen.add(target)
                    trail[target] = iter(targets[target])
    for name in TopologicalSorter(sources).static_order():
        top = 0 if name == START or START not in boxes else 2
        boxes[name].layer = max((boxes[source].layer + 2 for source in sources[name]), default=top)
    if END in boxes:
        boxes[END].layer = max((box.layer + 2 for box in boxes.values() if box.name != END), default=0)


def _line(edge: GraphEdge, source: Box, target: Box) -> Line:
    top, bottom = sorted((source, target), key=lambda box: box.layer)
    # A node's edge to itself turns in the layer below it.
    layers = range(top.layer + 1, top.layer + 2 if source is target else bottom.layer)
    waypoints = [Box("", "", 0, 0, layer=layer) for layer in layers]
    line = Line(edge, [top, *waypoints] if source is target else [top, *waypoints, bottom])
    if source is target:
        waypoints[0].width, waypoints[0].height = 20, 12
    if edge.label:
        label = line.label = waypoints[-1 if source is bottom else 0]
        label.text = _shortened(edge.label)
        label.width, label.height = _columns(label.text) * _LABEL_CHARACTER + 4, 14
    for upper, lower in itertools.pairwise(line.boxes):
        upper.below.append(lower)
        lower.above.append(upper)
    return line


def _order(layers: list[list[Box]]) -> None:
    """Sort each layer by where its boxes' neighbours are, down and up in turn, and keep the best order."""
    best, fewest = layers[:], None
    for sweep in range(_SWEEPS):
        is_down = sweep % 2 == 0
        for layer in layers if is_down else layers[::-1]:
            for index, box in enumerate(layer):
                neighbours = box.above if is_down else box.below
                box.x = fmean(one.x for one in neighbours) if neighbours else (index + 0.5) / len(layer)
            layer.sort(key=lambda box: box.x)
            for index, box in enumerate(layer):
                box.x = (index + 0.5) / len(layer)
        crossings = sum(map(_crossings, layers))
        if fewest is None or crossings < fewest:
            best, fewest = [layer[:] for layer in layers], crossings
    layers[:] = best


def _crossings(layer: list[Box]) -> int:
    ends = [x for box in layer for x in sorted(one.x for one in box.below)]
    return sum(left > right for left, right in itertools.combinations(ends, 2))


def _place(layers: list[list[Box]]) -> Point:
    """Give each box its centre, and return the size of the whole."""
    for layer in layers:
        _spread(layer, [0] * len(layer))
    for sweep in range(2 * _SWEEPS + 1):
        is_down = sweep % 2 == 0
        for layer in layers if is_down else layers[::-1]:
            pulls = [(box.above if is_down else box.below) or [box] for box in layer]
            _spread(layer, [fmean(one.x for one in pull) for pull in pulls])
    boxes = [box for layer in layers for box in layer]
    left, top = min((box.x - box.width / 2 for box in boxes), default=0) - 2, 2.0
    for layer in layers:
        height = max((box.height for box in layer), default=0)
        for box in layer:
            box.x, box.y = box.x - left, top + height / 2
        top += height + _LAYER_GAP
    return max((box.x + box.width / 2 for box in boxes), default=0) + 2, top - _LAYER_GAP + 2


def _spread(layer: list[Box], wishes: list[float]) -> None:
    """Put the boxes as near to their wishes as their order and widths allow. Those that collide move as one."""
    steps = ((left.width + right.width) / 2 + _GAP for left, right in itertools.pairwise(layer))
    offsets = list(itertools.accumulate(steps, initial=0.0))
    groups: list[list[float]] = []
    for wish, offset in zip(wishes, offsets, strict=False):
        groups.append([wish - offset])
        while len(groups) > 1 and fmean(groups[-2]) > fmean(groups[-1]):
            groups[-2:] = [groups[-2] + groups[-1]]
    shifts = [shift for group in groups for shift in [fmean(group)] * len(group)]
    for box, shift, offset in zip(layer, shifts, offsets, strict=False):
        box.x = shift + offset


def _route(lines: list[Line], heights: list[float]) -> None:
    """An edge runs straight through each layer's band, and bends only between them, so it crosses no box."""
    for line in lines:
        top, *middle = line.boxes
        start = _port(top, middle[0], top.below)
        points = [(start, top.y + top.height / 2), (start, top.y + heights[top.layer] / 2)]
        if line.edge.source == line.edge.target:
            (x, y), turn = points[0], middle[0]
            low = turn.y + (0 if turn.text else turn.height / 2) + 4
            line.path = (
                f"M{x - 5:.1f},{y:.1f}C{turn.x - 22:.1f},{low:.1f} {turn.x + 22:.1f},{low:.1f} {x + 5:.1f},{y:.1f}"
            )
            continue
        bottom = middle.pop()
        for box in middle:
            points += [(box.x, box.y - heights[box.layer] / 2), (box.x, box.y + heights[box.layer] / 2)]
        end = _port(bottom, middle[-1], bottom.above)
        points += [(end, bottom.y - heights[bottom.layer] / 2), (end, bottom.y - bottom.height / 2)]
        points = list(dict.fromkeys(points if top.name == line.edge.source else points[::-1]))
        line.path = "M{:.1f},{:.1f}".format(*points[0]) + "".join(itertools.starmap(_curve, itertools.pairwise(points)))


def _port(box: Box, towards: Box, neighbours: list[Box]) -> float:
    """Each edge has its own place on a box's side, so that arrows stay apart."""
    index = sorted(neighbours, key=lambda one: one.x).index(towards)
    room, others = max(box.width - 24, 0), len(neighbours) - 1
    gap = min(_GAP, room / max(others, 1))
    return min(max(towards.x, box.x - room / 2 + index * gap), box.x + room / 2 - (others - index) * gap)


def _curve(start: Point, end: Point) -> str:
    middle = (start[1] + end[1]) / 2
    return f"C{start[0]:.1f},{middle:.1f} {end[0]:.1f},{middle:.1f} {end[0]:.1f},{end[1]:.1f}"
