import contextlib
import json
import signal
import socket
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest

from stepwell import Client
from stepwell._dev.data_dir import SOURCES
from stepwell.errors import ConfigError
from stepwell.testing import Deployment
from tests.client.talking import CONFIG, saying, texts
from tests.dev.commands import DEV, STEPWELL, is_alive, refusal
from tests.support.ports import refusing_address
from tests.support.waiting import until

AGENT = '[agents.broken]\ngraph = "agent.py:graph"\n'


@contextlib.contextmanager
def dev(folder):
    manifest = folder / ".stepwell" / "dev.json"
    manifest.unlink(missing_ok=True)
    with psutil.Popen([*DEV, f"--config={CONFIG}"], cwd=folder) as process:
        try:
            until(lambda: manifest.exists() or process.poll() is not None, timeout=90)
            with Client(json.loads(manifest.read_text())["address"]) as client:
                yield process, client
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


@pytest.mark.slow
def test_no_signal_leaves_a_process_behind_or_loses_a_session(tmp_path):
    for turn, number in enumerate([signal.SIGKILL, signal.SIGTERM, signal.SIGINT], 1):
        with dev(tmp_path) as (process, client):
            assert len(texts(client.submit("chat", saying("hello"), session="s1").wait(30).output)) == 2 * turn
            children = process.children(recursive=True)
            process.send_signal(number)
            status = process.wait(60)

        assert len(children) >= 5
        if number == signal.SIGKILL:
            until(lambda children=children: not any(map(is_alive, children)))
        else:
            assert (status, list(filter(is_alive, children))) == (0, [])
            assert not (tmp_path / ".stepwell" / "dev.json").exists()


@pytest.mark.slow
def test_every_process_is_listed_and_replaced_when_it_dies(tmp_path):
    with Deployment(CONFIG, schedulers=2, data_dir=tmp_path) as stepwell:
        before = stepwell.processes()
        services = [process["service"] for process in before]
        assert services == ["redis", "scheduler", "scheduler", "state", "toolgateway", "observer"]
        for process in before[1:]:
            with build_opener(ProxyHandler({})).open(process["metrics"]) as page:
                assert b"stepwell_rpc_seconds" in page.read()
        with pytest.raises(ConfigError, match="another `stepwell dev` is using"), Deployment(CONFIG, data_dir=tmp_path):
            pass

        killed = {stepwell.kill(service, services[:n].count(service)) for n, service in enumerate(services)}
        until(lambda: killed.isdisjoint(process["pid"] for process in stepwell.processes()), timeout=90)
        run = stepwell.client.submit("chat", saying(f"pay {tmp_path}"))

        assert [process["address"] for process in stepwell.processes()] == [process["address"] for process in before]
        assert run.wait(60).state == "SUCCEEDED"
        assert len(run.trace().steps) == 3
        assert "state was ended by signal 9; restarting it" in stepwell.log()
        assert not (tmp_path / SOURCES).exists(), "a Deployment follows its project's files only if it is asked to"


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "run `stepwell init`"),
        ({"stepwell.toml": ""}, "names no agent"),
        ({"stepwell.toml": AGENT + "max_step = 5"}, "did you mean 'max_steps'?"),
        ({"langgraph.json": "{"}, "langgraph.json is malformed"),
        ({"stepwell.toml": AGENT, "agent.py": "import not_installed"}, "No module named 'not_installed'"),
    ],
)
def test_a_wrong_project_gets_one_line(tmp_path, files, cause):
    for name, text in files.items():
        (tmp_path / name).write_text(text)

    assert cause in refusal(tmp_path, *DEV)


@pytest.mark.parametrize("command", [[*DEV, f"--config={CONFIG}"], [*STEPWELL, "serve", "state", "--metrics-port=0"]])
def test_a_port_in_use_gets_one_line(tmp_path, command):
    with socket.create_server(("127.0.0.1", 0)) as taken, refusing_address() as nowhere:
        port = taken.getsockname()[1]
        line = refusal(tmp_path, *command, f"--port={port}", STEPWELL_REDIS_URL=f"redis://{nowhere}")

    assert f"{port}: address already in use" in line
    assert "--port" in line


def test_no_redis_gets_one_line_without_the_password(tmp_path):
    assert "apt install redis-server" in refusal(tmp_path, *DEV, f"--config={CONFIG}", PATH=str(tmp_path))
    with refusing_address() as address:
        url = f"redis://:hunter2@{address}"
        lines = [
            refusal(tmp_path, *DEV, f"--config={CONFIG}", f"--redis-url={url}"),
            refusal(tmp_path, *STEPWELL, "serve", "state", "--port=0", "--metrics-port=0", STEPWELL_REDIS_URL=url),
        ]

    assert all("start it" in line and "hunter2" not in line for line in lines)
