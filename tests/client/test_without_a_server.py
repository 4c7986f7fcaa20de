import functools
import subprocess
import sys

import pytest

from stepwell import AsyncClient, Client, errors
from tests.support.ports import refusing_address


@pytest.fixture
def client():
    with refusing_address() as address, Client(address) as client:
        yield client


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"input": "x" * 2**24}, "over the limit"),
        ({"input": functools.reduce(lambda inner, _: [inner], range(5000), [])}, "nested more than"),
        ({"input": {1, 2}}, "holds a set"),
        ({"input": float("nan")}, "cannot be sent as JSON"),
        ({"priority": 101}, "from -100 to 100"),
        ({"if_busy": "wait"}, "choose from: enqueue, reject, interrupt, rollback"),
        ({"timeout": -1}, "timeout is -1"),
    ],
)
def test_bad_arguments_are_refused_before_any_call(client, arguments, message):
    with pytest.raises(errors.InvalidArgument, match=message):
        client.submit("chat", **{"input": {}} | arguments)


async def test_both_clients_say_how_to_start_a_server(client):
    with pytest.raises(errors.Unavailable, match=f"{client.address}; start it with `stepwell dev`"):
        client.ring()
    async with AsyncClient(client.address) as twin:
        with pytest.raises(errors.Unavailable, match="start it with"):
            await twin.ring()


def test_the_address_is_the_argument_then_the_variable_then_the_dev_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("STEPWELL_ADDRESS", raising=False)
    assert AsyncClient().address == "127.0.0.1:50051"
    (tmp_path / ".stepwell").mkdir()
    (tmp_path / ".stepwell/dev.json").write_text('{"address": "file:1"}')
    assert AsyncClient().address == "file:1"
    monkeypatch.setenv("STEPWELL_ADDRESS", "variable:2")

    assert (AsyncClient().address, AsyncClient("argument:3").address) == ("variable:2", "argument:3")
    with pytest.raises(errors.ConfigError, match="write HOST:PORT"):
        AsyncClient("http://127.0.0.1:8123")


def test_the_sdk_and_the_command_do_not_load_langgraph():
    program = "import sys, stepwell._cli; print([name for name in sys.modules if name.startswith('lang')])"

    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
