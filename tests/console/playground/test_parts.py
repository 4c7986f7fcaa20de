"""The playground's parts that need no deployment: the layout, the path, the drafts, the forms and Markdown."""

import itertools
import json
import random
import re

import pytest

from stepwell.errors import InvalidArgument
from stepwell.v1 import run_pb2 as pb
from stepwell.v1.assistant_pb2 import GraphShape
from stepwell_observer.console import messages
from stepwell_observer.console.markdown import render_markdown
from stepwell_observer.console.playground.fields import SchemaForm
from stepwell_observer.console.playground.layout import END, START, lay_out
from stepwell_observer.console.playground.path import Path
from stepwell_observer.console.playground.progress import Progress


def shape(text, **subgraphs):
    """An edge is `a>b`, and a conditional one `a?b`. The start is `<`, and the end is `.`."""
    found, names = GraphShape(), {"<": START, ".": END}
    for source, kind, target in re.findall(r"(<|\w+)([>?])(\.|\w+)", text):
        found.edges.add(source=names.get(source, source), target=names.get(target, target), conditional=kind == "?")
    for name in dict.fromkeys(name for edge in found.edges for name in (edge.source, edge.target)):
        found.nodes.add(name=name, subgraph=subgraphs.get(name))
    return found


def points_of(line):
    return [(float(x), float(y)) for x, y in re.findall(r"(-?[\d.]+),(-?[\d.]+)", line.path)]


def holds(box, x, y, margin):
    return abs(x - box.x) < box.width / 2 + margin and abs(y - box.y) < box.height / 2 + margin


@pytest.mark.parametrize("seed", range(25))
def test_in_any_graph_nodes_stay_apart_and_edges_join_their_ends_and_cross_no_node(seed):
    chance = random.Random(seed)
    names = [f"n{'x' * chance.randrange(40)}{number}" for number in range(chance.randrange(1, 14))]
    pairs = {(chance.choice(["<", *names]), chance.choice([*names, "."])) for _ in range(2 * len(names))}
    graph = shape(" ".join(map("?".join, sorted(pairs))), **{names[0]: shape("<>a a?a a?b b>a a?.")})
    for edge in graph.edges[::3]:
        edge.label = "when it must"

    layout = lay_out(graph)

    boxes = {box.name: box for box in layout.boxes}
    for one, other in itertools.combinations(layout.boxes, 2):
        assert not holds(one, other.x, other.y, 0)
        assert one.layer != other.layer or abs(one.x - other.x) > (one.width + other.width) / 2
    assert all(box.width / 2 <= box.x <= layout.width - box.width / 2 for box in layout.boxes)
    assert len(layout.lines) == len(graph.edges)
    for line in layout.lines:
        first, *_, last = points = points_of(line)
        assert holds(boxes[line.edge.source], *first, 0.2)
        assert holds(boxes[line.edge.target], *last, 0.2)
        assert not any(holds(box, *point, -0.2) for box in layout.boxes for point in points)


def test_a_graph_reads_downwards_and_its_branches_do_not_cross():
    at = {box.name: box for box in lay_out(shape("x>z y>z <>a <>b b>x a>y z?a z?.")).boxes}

    assert at[START].y < at["a"].y < at["y"].y < at["z"].y < at[END].y
    assert (at["a"].x < at["b"].x) == (at["y"].x < at["x"].x)


def test_a_very_long_graph_is_laid_out():
    assert len(lay_out(shape(" ".join(f"n{number}>n{number + 1}" for number in range(1100)))).boxes) == 1101


def walk(graph, story):
    """In the story, `+a` starts a node, `-a` ends it, and `!` is a pause."""
    path = Path(graph)
    for word in story.split():
        *namespace, node = word[1:].split("/")
        {"+": path.start, "-": path.end, "!": lambda *_: path.restart()}[word[0]](namespace, node)
    return path


def edges_of(path):
    return {f"{source} {target}".replace("_", "") for _, source, target in path.edges}


def test_the_path_has_the_branches_that_ran_and_the_edges_that_wait_at_a_join():
    path = walk(shape("<>a a?b a?c a?d a?j b>e e>j c>j j?a j?."), "+a -a +b +c -c -b +e -e +j -j")
    path.finish()

    assert edges_of(path) == {"start a", "a b", "a c", "b e", "e j", "c j", "j end"}


def test_a_node_that_starts_again_after_a_pause_has_not_come_from_its_sibling():
    graph = shape("<>a <>b a?b a?. b>.")

    assert walk(graph, "+a +b -a !").open == {("b",)}
    assert edges_of(walk(graph, "+a +b -a ! +b -b")) == {"start a", "start b"}


def test_a_node_runs_until_the_last_of_its_tasks_has_ended():
    graph = shape("<?s s>.", s=shape("<>in in>."))

    assert walk(graph, "+s +s +s:1/in +s:2/in -s:1/in -s").open == {("s",), ("s", "in")}
    assert walk(graph, "+s +s +s:1/in +s:2/in -s:1/in -s -s +unknown").open == set()


def fold(*events):
    progress = Progress(GraphShape())
    for sequence, (kind, node, data) in enumerate(events, 1):
        given = {"text": data, "step_id": node} if kind == "TOKEN" else {"data_json": json.dumps(data)}
        progress.add(pb.Event(sequence=sequence, kind=f"EVENT_KIND_{kind}", node=node, **given))
    return progress


def test_a_reply_shows_once_whichever_of_the_events_and_the_state_is_ahead():
    def shown(progress, *state):
        return [draft.message.text for draft in progress.drafts([messages.read(one) for one in state])]

    asked, reply = {"type": "human", "content": "Hi"}, {"type": "ai", "content": "Hello you"}
    begun = [("NODE", "a", None), ("TOKEN", "a", "Hello")]
    ended = [*begun, ("UPDATE", "a", {"messages": [reply, asked, reply]})]

    assert shown(fold(*begun), reply, asked) == ["Hello"]
    assert shown(fold(*begun), asked, reply) == []
    assert shown(fold(*ended), asked) == ["Hello you"]
    assert shown(fold(*ended), asked, reply) == []
    assert shown(fold(*ended, ("NODE", "b", None)), asked) == []
    assert shown(fold(*begun, ("TOKEN", "b", "Other"), ("RESET", "", {"step_ids": ["a"]})), asked) == ["Other"]


SCHEMA = {
    "$defs": {"Size": {"enum": ["s", 2]}, "Loop": {"$ref": "#/$defs/Loop"}},
    "properties": {
        "size": {"anyOf": [{"$ref": "#/$defs/Size"}, {"type": "null"}]},
        "count": {"type": "integer", "default": 3},
        "share": {"type": "number"},
        "either": {"type": ["string", "number"]},
        "loop": {"$ref": "#/$defs/Loop"},
        "anything": True,
    },
}


def test_a_form_gives_only_what_was_filled_in_with_its_type_and_every_digit():
    form = SchemaForm("input", json.dumps(SCHEMA), {"count": 4})
    typed = {
        "input.size": "2",
        "input.count": "12345678901234567891",
        "input.share": "",
        "input": '{"size": 1, "b": 2}',
    }

    assert [one.kind for one in form.fields] == ["choice", "integer", "number", "any", "any", "any"]
    assert form.fields[1].default == "4"
    assert json.loads(form.read(typed)) == {"size": 2, "b": 2, "count": 12345678901234567891}
    assert form.read({"input.count": " "}) is None
    assert json.loads(form.read({"input.either": "7", "input.anything": "a b"})) == {"either": 7, "anything": "a b"}


@pytest.mark.parametrize(("key", "text"), [("count", "1.5"), ("count", "true"), ("share", "NaN"), ("share", "1e999")])
def test_a_field_refuses_what_is_not_its_kind_of_number(key, text):
    with pytest.raises(InvalidArgument, match=f"'{key}' is .* number"):
        SchemaForm("input", json.dumps(SCHEMA)).read({f"input.{key}": text})


@pytest.mark.parametrize(
    "text",
    [
        "<script>alert(1)</script> <img src=x onerror=alert(1)>",
        "[a](javascript:alert(1)) [b](JaVa&#115;cript:x) <javascript:x> [c](data:text/html,x) [d](/logout) [e](//x)",
        "![a](data:image/png;base64,AAAA) [b][r]\n\n[r]: vbscript:x",
        '```"><img src=x>\n<b>\n```',
        "x" * 40_000 + "<b>",
    ],
    ids=["html", "links", "data", "fence", "long"],
)
def test_markdown_makes_no_element_of_its_own_choosing(text):
    assert set(re.findall(r"<(\w+)", render_markdown(text))) <= {"div", "p", "pre", "code"}


@pytest.mark.parametrize(
    "text",
    [
        "![" * 15_000,
        "|a" * 3000 + "\n" + "|-" * 3000 + "\n" + "a\n" * 8000,
        f"[a]: http://{'x' * 15_000}\n\n" + "[a] " * 900,
    ],
    ids=["brackets", "table", "references"],
)
def test_intricate_markdown_stays_about_as_long_as_its_text(text):
    assert len(text) - 10 < len(render_markdown(text)) < 4 * len(text)


def test_markdown_loads_no_image_and_sets_no_style():
    html = render_markdown('**a** ![<i>](https://example.com/a"b.png)\n\n|n|\n|-:|\n|1|')

    assert "<strong>a</strong>" in html
    assert re.search(r'<a href="https://example.com/a%22b.png" [^>]*noreferrer[^>]*>&lt;i&gt;</a>', html)
    assert '<td class="right">' in html
    assert not re.search("<img|style=", html)
