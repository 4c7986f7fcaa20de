"""The `checkpointer` section of langgraph.json."""

import json
from fractions import Fraction
from unittest import mock

import pytest

from stepwell._config import load_settings
from stepwell.errors import ConfigError
from stepwell_scheduler.engine.serde import configure_serde
from stepwell_scheduler.storage.values import SERDE, pack, unpack
from tests.threads.project.parcels import Listed, Opaque


@pytest.fixture
def load(tmp_path):
    def load_section(section):
        (path := tmp_path / "langgraph.json").write_text(json.dumps({"graphs": {}, "checkpointer": section}))
        return load_settings(path).checkpointer

    return load_section


@pytest.fixture
def configure(load):
    with mock.patch.dict(vars(SERDE)):
        yield lambda **serde: configure_serde(load({"serde": serde or None, "ttl": None}).serde)


def test_a_graph_gets_back_the_listed_class_and_the_pickled_one_and_no_other(backend):
    backend.grpc.submit("keeper", {}, session="s").wait(60)

    run = backend.grpc.submit("keeper", {}, session="s").wait(60)

    assert run.output["found"] == ["Listed", "dict", "Opaque"]


@pytest.mark.parametrize(
    ("allowed", "kind"),
    [(True, Listed), (None, dict), (False, dict), ([], dict), ([[*Listed.__module__.split("."), "Listed"]], Listed)],
)
def test_the_msgpack_list_says_which_classes_come_back(configure, allowed, kind):
    configure(allowed_msgpack_modules=allowed)

    assert type(unpack(pack(Listed("a")))) is kind


def test_the_json_list_says_which_classes_come_back(configure):
    stored = {"lc": 2, "type": "constructor", "id": ["fractions", "Fraction"], "args": [1, 3]}
    payload = b"vjson:" + json.dumps(stored).encode()

    configure()
    assert unpack(payload) == stored
    configure(allowed_json_modules=[["fractions", "Fraction"]])
    assert unpack(payload) == Fraction(1, 3)


def test_nothing_is_pickled_or_unpickled_unless_the_section_says_so(configure):
    configure(pickle_fallback=True)
    pickled = pack(Opaque("a"))
    assert unpack(pickled).label == "a"

    configure()

    with pytest.raises(TypeError):
        pack(Opaque("a"))
    with pytest.raises(NotImplementedError, match="pickle"):
        unpack(pickled)


@pytest.mark.parametrize(
    ("section", "words"),
    [
        ({"path": "./saver.py:make"}, "checkpointer: Stepwell does not support 'path'"),
        ({"backend": "mongo"}, "checkpointer.backend"),
        ({"backend": "mongo", "uri": "mongodb://ann:secret@db"}, "does not support 'uri'"),
        ({"ttl": {"default_tll": 5}}, "unknown key 'checkpointer.ttl.default_tll'"),
        ({"ttl": {"default_ttl": 0}}, "checkpointer.ttl.default_ttl"),
        ({"ttl": {"strategy": "archive"}}, "checkpointer.ttl.strategy"),
        ({"serde": {"allowed_msgpack_modules": ["shop.Order"]}}, "checkpointer.serde.allowed_msgpack_modules: it"),
    ],
)
def test_what_is_not_honoured_stops_the_start_by_name(load, section, words):
    with pytest.raises(ConfigError, match=words) as caught:
        load(section)

    assert "secret" not in str(caught.value)
