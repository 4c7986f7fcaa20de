"""Works out, from a run's events, which nodes are running and which edges it has taken."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from stepwell.v1.assistant_pb2 import GraphShape
from stepwell_observer.console.playground.layout import END, START

Place = tuple[str, ...]
"""The names of the nodes that lead to a subgraph, and then perhaps that of a node in it."""


@dataclass
class _Visit:
    """Holds how far one execution of a graph or a subgraph has come."""

    previous: set[str] = field(default_factory=lambda: {START})
    """The nodes of the superstep before this one."""
    ended: set[str] = field(default_factory=set)
    running: Counter[str] = field(default_factory=Counter)


class Path:
    """The way that one run has gone through its graph."""

    def __init__(self, shape: GraphShape) -> None:
        self.ended: Counter[Place] = Counter()
        self.edges: set[tuple[Place, str, str]] = set()
        self._shape = shape
        self._visits: dict[tuple[str, ...], _Visit] = {}
        self._cut_off: set[Place] = set()

    @property
    def open(self) -> set[Place]:
        """The nodes that have started and not ended. In a run that has stopped, that is where it stopped."""
        visits = self._visits.items()
        return self._cut_off | {(*place_of(space), node) for space, visit in visits for node in +visit.running}

    def start(self, namespace: Sequence[str], node: str) -> None:
        place = place_of(namespace)
        if not (shape := self._shape_at(place)) or all(one.name != node for one in shape.nodes):
            return
        self._cut_off.clear()
        visit = self._visits.setdefault(tuple(namespace), _Visit())
        ways = [edge for edge in shape.edges if edge.target == node]
        # A node that starts again after a pause is still in its superstep, though others of that have ended.
        if visit.ended and node not in visit.running:
            visit.previous, visit.ended, visit.running = visit.ended, set(), Counter()
        visit.running[node] += 1
        self.ended[(*place, START)] = 1
        for edge in ways:
            # An edge that has no condition can wait at a join for many supersteps.
            if edge.source in visit.previous or (not edge.conditional and self.ended[(*place, edge.source)]):
                self.edges.add((place, edge.source, node))

    def end(self, namespace: Sequence[str], node: str) -> None:
        """A run that has no events for its nodes' starts is followed by their ends alone."""
        visit = self._visits.get(tuple(namespace))
        if not (visit and visit.running[node]):
            self.start(namespace, node)
        if not ((visit := self._visits.get(tuple(namespace))) and visit.running[node]):
            return
        visit.running[node] -= 1
        visit.ended.add(node)
        place = (*place_of(namespace), node)
        self.ended[place] += 1
        if not visit.running[node]:
            del visit.running[node]
            for space in list(self._visits):
                if space[: len(namespace)] == tuple(namespace) and place_of(space)[: len(place)] == place:
                    self.finish(space)

    def finish(self, namespace: Sequence[str] = ()) -> None:
        """Note that a graph has returned. One that a node has left by a `Command` has not reached its end."""
        visit, place = self._visits.pop(tuple(namespace), None), place_of(namespace)
        if visit and not +visit.running and (shape := self._shape_at(place)):
            for edge in shape.edges:
                was_due = edge.source in visit.ended or (not edge.conditional and self.ended[(*place, edge.source)])
                if edge.target == END and was_due:
                    self.edges.add((place, edge.source, END))
                    self.ended[(*place, END)] = 1

    def restart(self) -> None:
        """Note that the run goes back to its last checkpoint, so that its open nodes will start again."""
        self._cut_off = self.open
        for visit in self._visits.values():
            visit.running = Counter(dict.fromkeys(visit.running, 0))

    def _shape_at(self, place: Place) -> GraphShape | None:
        shape: GraphShape | None = self._shape
        for name in place:
            shape = next((node.subgraph for node in shape.nodes if node.name == name), None) if shape else None
        return shape


def place_of(namespace: Sequence[str]) -> Place:
    """A part of a namespace is a node's name with its task's id, or the number of a further call in that task."""
    return tuple(part.partition(":")[0] for part in namespace if not part.isdecimal())
