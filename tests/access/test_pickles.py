import ast
import pickle
from pathlib import Path

import pytest

from stepwell._wire import blobs
from stepwell.v1.journal_pb2 import CallOutcome
from stepwell_scheduler.calls import outcomes
from stepwell_scheduler.storage.values import ValueTree, pack

ROOT = Path(__file__).parents[2]
PICKLERS = {"pickle", "_pickle", "cloudpickle", "dill", "marshal", "shelve", "joblib", "jsonpickle"}


class MakesFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def read_checkpoint_value(payload):
    values = ValueTree()
    return values.decode(values.put(blobs.make_node(payload)))


@pytest.mark.parametrize(
    "read",
    [
        read_checkpoint_value,
        lambda payload: outcomes.restore(CallOutcome(result=payload), None),
        lambda payload: outcomes.restore(CallOutcome(exception=payload), None),
    ],
    ids=["checkpoint", "result", "exception"],
)
def test_a_stored_value_that_says_it_is_a_pickle_is_refused(read, tmp_path):
    pickled = pickle.dumps(MakesFile(tmp_path / "made"))

    with pytest.raises(NotImplementedError, match="pickle"):
        read(b"vpickle:" + pickled)

    assert not (tmp_path / "made").exists()


def test_a_value_that_only_pickle_could_store_is_refused(tmp_path):
    with pytest.raises(TypeError):
        pack(MakesFile(tmp_path))


def test_the_source_imports_no_pickler_and_asks_for_one_only_by_the_setting():
    files = [file for folder in ("src", "services") for file in (ROOT / folder).rglob("*.py")]
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_text()))]

    imported = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    imported |= {node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)}

    assert {name.partition(".")[0] for name in imported} & {"msgpack", *PICKLERS} == {"msgpack"}
    asking = [ast.unparse(node) for node in nodes if isinstance(node, ast.keyword) and "pickle" in (node.arg or "")]
    assert asking == ["pickle_fallback=settings.pickle_fallback"]
