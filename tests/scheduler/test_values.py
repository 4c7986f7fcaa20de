"""A value's stored size follows its changes, whatever its shape."""

import dataclasses
import random

import pytest

from stepwell_scheduler.storage.values import ValueTree

STEP_BYTES = 12_000
"""What one change of a kilobyte may cost: the pieces around it and around its lengths, and the way to them."""


@dataclasses.dataclass
class Box:
    rows: list


def text(rng, size=1000):
    return rng.randbytes(size // 2).hex()


def grow(rng, depth):
    """A random tree of lists and dicts."""
    if depth == 0:
        return rng.choice([text(rng, rng.choice([10, 100, 1000])), rng.randrange(10**6), None])
    items = [grow(rng, depth - 1) for _ in range(rng.randint(0, 3))]
    return items if rng.random() < 0.5 else {rng.choice([str, int])(rng.randrange(10**9)): item for item in items}


def change(rng, root):
    """Add to, take from or alter a list or a dict at any depth."""
    node = root
    while rng.random() < 0.7 and (inner := [one for one in values_of(node) if isinstance(one, list | dict)]):
        node = rng.choice(inner[:3])
    places = list(node) if isinstance(node, dict) else range(len(node))
    new = text(rng) if rng.random() < 0.7 else grow(rng, 1)
    action = rng.choices(["add", "remove", "alter"], [8, 1, 1])[0] if places else "add"
    if action == "remove":
        del node[rng.choice(places)]
    elif action == "alter":
        node[rng.choice(places)] = new
    elif isinstance(node, dict):
        node[text(rng, 12)] = new
    else:
        node.insert(rng.randint(0, len(node)), new)


def values_of(node):
    return node.values() if isinstance(node, dict) else node


def stored(values):
    return sum(map(len, values.nodes.values()))


@pytest.mark.parametrize("seed", range(8))
def test_random_changes_to_random_shapes_cost_what_they_change(seed):
    rng, values, steps = random.Random(seed), ValueTree(), 300
    root = {"state": grow(rng, 4), "other": [grow(rng, 3)]}
    for step in range(steps):
        change(rng, root)
        ref = values.encode(root)
        if step % 30 == 0:
            assert values.decode(ref) == root

    assert stored(values) < steps * STEP_BYTES


@pytest.mark.parametrize(
    "shape",
    [
        lambda rows: dict(enumerate(rows)),
        lambda rows: {"a": {"b": {"c": {"d": {str(number): row for number, row in enumerate(rows)}}}}},
        lambda rows: {str(number): "x" * 1000 for number in range(len(rows))},
        lambda rows: rows[::-1],
        lambda rows: [row[at : at + 20] for row in rows for at in range(0, 1000, 20)][len(rows) :],
        "".join,
        Box,
    ],
    ids=["keys", "deep", "repetitive", "at the front", "window", "text", "object"],
)
def test_a_value_that_gains_a_kilobyte_a_step_is_stored_in_linear_space(shape):
    rng, values, rows = random.Random(0), ValueTree(), []
    for _ in range(300):
        rows.append(text(rng))
        ref = values.encode(shape(rows))

    assert values.decode(ref) == shape(rows)
    assert stored(values) < 300 * STEP_BYTES


def test_a_value_of_several_megabytes_comes_back_whole():
    values, data = ValueTree(), random.Random(0).randbytes(3 * 2**20 + 1)

    assert [values.decode(values.encode(data[:size])) == data[:size] for size in (2**20 - 7, 2**20, len(data))] == [
        True
    ] * 3
