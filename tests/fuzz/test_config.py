"""stepwell.toml, langgraph.json and the STEPWELL_ variables, with any value at any key and any slip in the text."""

import contextlib
import json
import os
from fractions import Fraction
from typing import get_args, get_origin
from unittest import mock

import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st
from pydantic import BaseModel

from stepwell._config import load_settings
from stepwell._config.project import load_env
from stepwell._config.settings import Settings
from stepwell.errors import ConfigError
from tests.fuzz.effort import examples
from tests.fuzz.inputs import JSON, NUMBERS, TEXTS, in_any_case, misshapen, mutated, nested

TOML = """\
model = "openai:gpt"
log_level = "debug"

[agents.x]
graph = "agent.py:graph"  # The café's.
timeout = "5m"
description = '''
Two
lines'''

[agents.x.guardrails.x]
on = ["input"]
keywords = "refund"

[tools.x]
rate = "5/s"

[scheduler]
cache_size = "64MiB"
"""
LANGGRAPH = {
    "dependencies": ["."],
    "graphs": {"x": "./agent.py:graph", "y": {"path": "./agent.py:other", "description": "The café's"}},
    "env": ".env",
    "auth": {"path": "./auth.py:auth", "cache": {"cache_keys": ["cookie"], "ttl_seconds": 5}},
    "http": {"cors": {"allow_origins": ["*"], "allow_origin_regex": "a+"}, "logging_headers": {"include": ["x-*"]}},
    "store": {"index": {"embed": "openai:small", "dims": 8, "fields": ["$"]}, "ttl": {"default_ttl": 60}},
    "checkpointer": {"ttl": {"default_ttl": 60}, "serde": {"allowed_json_modules": [["shop", "Order"]]}},
    "webhooks": {"url": {"allowed_domains": ["*.example.com"], "allowed_ports": [443]}, "headers": {"a": "b"}},
}
FILES = {"stepwell.toml": TOML, "langgraph.json": json.dumps(LANGGRAPH, indent=2, ensure_ascii=False)}


def _paths(kind, path=()):
    """Every key of the settings. Where users choose a table's name, it is x."""
    if get_origin(kind) is dict:
        yield (*path, "x")
        yield from _paths(get_args(kind)[1], (*path, "x"))
    elif isinstance(kind, type) and issubclass(kind, BaseModel):
        yield (*path, "misspelt")
        for name, field in kind.model_fields.items():
            yield (*path, name)
            yield from _paths(field.annotation, (*path, name))
    else:
        for one in get_args(kind):
            yield from _paths(one, path)


PATHS = sorted(set(_paths(Settings)))
WORDS = st.sampled_from(["10s", "5/m", "2 GiB", "1e999", "inf", "nan", "7", "true", "Read", "https://[::1]:1/a", "a:1"])
_LEAVES = st.booleans() | NUMBERS | st.sampled_from([float("inf"), float("nan")]) | TEXTS | WORDS
_KEYS = st.sampled_from(sorted({path[-1] for path in PATHS})) | TEXTS
VALUES = _LEAVES | WORDS.flatmap(mutated) | nested(_LEAVES, _KEYS, max_leaves=3)


def as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{as_toml(key)} = {as_toml(one)}" for key, one in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(as_toml, value))}]"
    return repr(value) if isinstance(value, float) else json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")


def with_setting(path, value):
    graph = ("agents", "x", "graph")
    agent = 'agents.x.graph = "agent.py:graph"\n' if path != graph[: len(path)] else ""
    return f"{agent}{'.'.join(path)} = {as_toml(value)}\n"


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    """Gives the settings, or the message that refuses them, which must be one line that names their source."""
    folders = {name: tmp_path_factory.mktemp("config") for name in FILES}

    def load(text, name="stepwell.toml", **variables):
        (path := folders[name] / name).write_bytes(text.encode())
        try:
            with mock.patch.object(os, "environ", variables):
                return load_settings(path)
        except ConfigError as error:
            assert str(error).startswith((str(path), "the environment: "))
            assert len(str(error).splitlines()) == 1
            return str(error)

    assert all(isinstance(load(text, name), Settings) for name, text in FILES.items())
    return load


@examples(100)
@given(st.sampled_from(PATHS), VALUES)
@example(("http", "cors", "allow_origin_regex"), "a{9999999999999999999999}")
@example(("http", "cors", "allow_origin_regex"), "(" * 2000)
@example(("agents",), {"a\nb": 1})
@example(("a",) * 3000, 1)
def test_any_value_of_any_setting_is_taken_or_refused_in_a_line(load, path, value):
    load(with_setting(path, value))


@examples(100)
@given(st.sampled_from(PATHS), st.lists(_KEYS, max_size=1), VALUES)
@example(("agents",), [], "[" * 2000)
def test_any_variable_is_taken_or_refused_in_a_line(load, path, deeper, value):
    name = "__".join([*path, *deeper]).upper()

    load(TOML, **{f"STEPWELL_{name}": value if isinstance(value, str) else json.dumps(value)})


@examples(100)
@given(misshapen(LANGGRAPH, JSON | VALUES))
def test_a_langgraph_json_of_any_shape_is_taken_or_refused_in_a_line(load, values):
    load(json.dumps(values), "langgraph.json")


def test_a_langgraph_json_that_only_just_parses_is_refused_for_its_depth(load):
    assert "nested too deeply" in load('{"http": ' + '{"a": ' * 600 + "1" + "}" * 601, "langgraph.json")


@pytest.mark.parametrize("name", FILES)
@examples(30)
@given(st.data())
def test_a_file_with_slips_means_the_same_with_crlf_and_a_byte_order_mark(load, name, data):
    text = data.draw(mutated(FILES[name])).replace("\r", "").lstrip("\ufeff")

    assert load("\ufeff" + text.replace("\n", "\r\n"), name) == load(text, name)


@examples(30)
@given(
    st.dictionaries(TEXTS, TEXTS, max_size=2) | mutated(b'export FUZZ_A="1 ${FUZZ_B}"\nFUZZ_B=2', st.binary(max_size=3))
)
@example({"FUZZ_A=1": ""})
@example({"": "1"})
@example("FUZZ_A=1".encode("utf-16-le"))
def test_any_env_is_loaded_or_refused(load, env):
    settings = load(f"env = {as_toml(env if isinstance(env, dict) else '.env')}")
    assume(isinstance(settings, Settings))
    (settings.root / ".env").write_bytes(b"" if isinstance(env, dict) else env)

    with mock.patch.dict(os.environ), contextlib.suppress(ConfigError):
        load_env(settings)
        assert isinstance(env, bytes) or env.keys() <= os.environ.keys()


_SECONDS = {"ms": Fraction(1, 1000), "s": 1, "": 1, "m": 60, "h": 3600, "d": 86_400}
_BYTES = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}


@pytest.mark.parametrize(("key", "units"), [("grace", _SECONDS), ("cache_size", _BYTES)])
@examples(20)
@given(st.data(), st.integers(1, 9999), st.sampled_from(["", ".0", ".5"]), st.sampled_from(["", " "]))
def test_a_unit_means_the_same_in_any_case_in_the_file_and_in_a_variable(load, key, units, data, whole, part, space):
    unit = data.draw(st.sampled_from(list(units)))
    text = f"{whole}{part}{space}{data.draw(in_any_case(unit))}"
    expected = Fraction(f"{whole}{part}") * units[unit]
    variable = data.draw(in_any_case(f"stepwell_scheduler__{key}"))

    from_file = load(with_setting(("scheduler", key), text))

    assert getattr(from_file.scheduler, key) == pytest.approx(int(expected) if units is _BYTES else float(expected))
    assert load(with_setting(("scheduler", key), "1"), **{variable: f"{text}\r"}) == from_file
