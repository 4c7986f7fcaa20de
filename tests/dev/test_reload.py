"""Edits under `stepwell dev`. Most tests share one deployment, and each leaves its project sound."""

import json
import re
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
import pytest

from stepwell._config.settings import SchedulerSettings
from stepwell.errors import UnknownAgent
from stepwell.testing import Deployment
from tests.dev.commands import is_alive
from tests.docs.pages import snippet
from tests.support.waiting import until

pytestmark = pytest.mark.slow
_OUTCOME = re.compile(r"^Reloaded (.*) in [\d.]+ s\.$|^(error: .*)\nNot reloaded", re.MULTILINE)


class Desk:
    """A developer's project, and the `stepwell dev` that serves it."""

    def __init__(self, folder, stepwell):
        self.folder, self.stepwell, self.client = folder, stepwell, stepwell.client

    def outcomes(self):
        return ["".join(found) for found in _OUTCOME.findall(self.stepwell.log())]

    def after(self, change):
        """What `stepwell dev` says next: the files that it has reloaded, or its error."""
        count = len(self.outcomes())
        change()
        return until(lambda: self.outcomes()[count:], 90)[0]

    def write(self, name, text):
        """As an editor does that saves atomically."""
        (draft := self.folder / f"{name}~").write_text(text)
        draft.replace(self.folder / name)

    def save(self, name, text):
        return self.after(lambda: self.write(name, text))

    def read(self, name):
        return (self.folder / name).read_text()

    def seen(self, **input):
        run = self.client.submit("main", {"gate": "", **input}).wait(60)
        assert run.state == "SUCCEEDED", run
        return run.output["seen"]

    def paused(self):
        run = self.client.submit("main", {"gate": "", "ask": True}).wait(60)
        assert run.state == "PAUSED", run
        return run.id

    def resumed(self, run_id):
        (run := self.client.run(run_id)).resume("yes")
        return run.wait(30).output["seen"]

    def pids(self):
        return {process["service"]: process["pid"] for process in self.stepwell.processes()}


def copy_of_project(folder):
    shutil.copytree(Path(__file__).with_name("edited"), folder, dirs_exist_ok=True)
    (folder / "app/.env").write_text("COLOUR=red\nLANGGRAPH_DEFAULT_RECURSION_LIMIT=77\n")
    return folder / "app"


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    folder = copy_of_project(tmp_path_factory.mktemp("edited"))
    # With a grace that no write here fits in, and with Python's cache of modules, as a user has it.
    env = {"STEPWELL_SCHEDULER__GRACE": "0.2s", "PYTHONDONTWRITEBYTECODE": ""}
    with Deployment(folder / "stepwell.toml", data_dir=folder / ".stepwell", env=env, reload=True) as stepwell:
        desk = Desk(folder, stepwell)
        assert "limit 77" in desk.seen()
        yield desk


@pytest.mark.parametrize("name", ["../lib/shared/__init__.py", "lazy.py", "prompt.txt"])
def test_an_edit_is_served_once_it_is_announced(desk, name):
    before, places = desk.pids(), [process | {"pid": 0} for process in desk.stepwell.processes()]
    (old,) = re.findall(r"\w+ one", desk.read(name))

    assert desk.save(name, desk.read(name).replace("one", "two")) == name

    assert old.replace("one", "two") in desk.seen()
    assert [service for service, pid in desk.pids().items() if pid != before[service]] == ["scheduler"]
    assert [process | {"pid": 0} for process in desk.stepwell.processes()] == places
    until(lambda: not psutil.pid_exists(before["scheduler"]))


def test_a_paused_run_follows_an_edit_that_keeps_the_size_and_the_time_of_a_module_and_its_undoing(desk):
    def save(text):
        (draft := desk.folder / "draft~").write_text(text)
        shutil.copystat(desk.folder / "words.py", draft)
        desk.after(lambda: draft.replace(desk.folder / "words.py"))

    save("NAME = 'a'")
    for name in "ba":
        paused = desk.paused()
        save(f"NAME = {name!r}")

        assert desk.resumed(paused)[0] == desk.seen()[0] == name


def test_an_edit_of_a_hosted_tool_reaches_the_gateway_and_the_graph(desk):
    desk.save("hosted.py", desk.read("hosted.py").replace("one", "two"))

    assert {"price two", "Quote two."} <= set(desk.seen())


def test_an_edit_of_the_config_or_the_env_reaches_every_service(desk, tmp_path):
    config, before = desk.read("stepwell.toml"), desk.pids()
    desk.write(".env", "COLOUR=blue\nLANGGRAPH_DEFAULT_RECURSION_LIMIT=88\n")
    desk.write("stepwell.toml", f'{config}[agents.second]\ngraph = "agent.py:graph"\n[budgets.tenant]\ntokens = 77\n')
    until(lambda: "stepwell.toml" in "".join(desk.outcomes()[-1:]), 90)

    assert {"blue", "limit 88"} <= set(desk.client.submit("second", {"gate": ""}).wait(60).output["seen"])
    assert "COLOUR" not in psutil.Process(desk.pids()["scheduler"]).environ()
    assert desk.client.budget("tenant").tokens == 77
    assert httpx.get(desk.stepwell.console, trust_env=False).is_success
    until(lambda: [service for service, pid in before.items() if psutil.pid_exists(pid)] == ["redis"])

    writing = desk.client.submit("main", {"gate": str(tmp_path / "gate")})
    until((tmp_path / "gate.log").exists)
    desk.save("stepwell.toml", config)
    with pytest.raises(UnknownAgent):
        desk.client.submit("second", {"gate": ""})
    (tmp_path / "gate").touch()
    assert writing.wait(60).state == "SUCCEEDED"


def test_a_write_under_way_ends_once_and_its_watchers_go_on(desk, tmp_path):
    gate, log = tmp_path / "gate", tmp_path / "gate.log"
    body = {"assistant_id": "main", "input": {"gate": str(gate)}}
    with httpx.stream("POST", f"{desk.stepwell.http}/runs/stream", json=body, timeout=60, trust_env=False) as stream:
        until(log.exists)
        run = desk.client.run(next(desk.client.runs(state="RUNNING")).id)
        next(events := run.events())
        for name in ("during", "still during"):
            desk.save("words.py", f"NAME = {name!r}")
            assert name in desk.seen()
        gate.touch()

        last = stream.read().decode().rpartition("event: values\ndata: ")[2].splitlines()[0]

    assert "still during" in json.loads(last)["seen"]
    assert list(events)[-1].state == "SUCCEEDED"
    assert log.read_text() == "began\nended\n"


def test_a_request_that_an_old_scheduler_has_begun_is_answered(desk):
    def slow_body():
        yield b"{"
        desk.save("words.py", "NAME = 'meanwhile'")
        until(lambda: len(desk.client.ring().members) == 1)
        yield b"}"

    found = httpx.post(f"{desk.stepwell.http}/assistants/search", content=slow_body(), timeout=60, trust_env=False)

    assert "main" in [assistant["graph_id"] for assistant in found.raise_for_status().json()]


def test_busy_clients_see_no_error(desk):
    done = threading.Event()

    def ask(answer):
        answers = []
        while not done.is_set():
            answers.append(answer())
        return [*answers, answer()]

    with httpx.Client(base_url=desk.stepwell.http, timeout=60, trust_env=False) as http, ThreadPoolExecutor() as pool:

        def by_http():
            return http.post("/runs/wait", json={"assistant_id": "main", "input": {"gate": ""}}).json()["seen"]

        def paused_state():
            # Only the old scheduler has this run's version, and each new connection may reach the new one.
            return http.get(f"/threads/{session}/state", headers={"connection": "close"}).raise_for_status()

        session = http.post("/threads", json={}).json()["thread_id"]
        http.post(f"/threads/{session}/runs/wait", json={"assistant_id": "main", "input": {"ask": True}})
        readers = [pool.submit(ask, paused_state) for _ in range(3)]
        clients = [pool.submit(ask, answer) for answer in (by_http, desk.seen)]
        try:
            desk.save("words.py", "NAME = 'busy'")
        finally:
            done.set()

        assert [client.result()[-1][0] for client in clients] == ["busy", "busy"]
        assert all(reader.result()[-1].json()["next"] == ["act"] for reader in readers)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("lazy.py", "NAME = (", "lazy.py: SyntaxError"),
        ("hosted.py", "import not_installed", "No module named 'not_installed'"),
        (".env", "COLOUR='green\n", ".env is malformed at line 1"),
    ],
)
def test_a_broken_edit_shows_its_error_while_the_last_good_code_serves(desk, name, text, cause):
    good, seen, pids = desk.read(name), desk.seen(), desk.pids()

    assert cause in desk.save(name, text)
    assert (desk.seen(), desk.pids()) == (seen, pids)

    assert desk.save(name, good) == name
    assert desk.seen() == seen


def test_a_missing_module_is_served_when_it_appears(desk):
    assert "No module named 'later'" in desk.save("words.py", "from later import NAME")
    assert snippet("docs/guides/reloading.md", "Not reloaded") in desk.stepwell.log()

    assert desk.save("later.py", "NAME = 'later'") == "later.py, words.py"
    assert "later" in desk.seen()


def test_a_burst_of_edits_overtakes_an_import_that_never_ends(desk, tmp_path):
    desk.write("words.py", f"import os, time\nos.mkdir({str(tmp_path / 'hung')!r})\ntime.sleep(600)")
    until((tmp_path / "hung").exists, 90)

    def burst():
        for number in range(20):
            (desk.folder / "words.py").write_text(f"NAME = 'burst {number}'")

    assert desk.after(burst) == "words.py"
    assert "burst 19" in desk.seen()
    assert snippet("docs/guides/reloading.md", "Reloaded words") in re.sub(r"[\d.]+ s", "0.3 s", desk.stepwell.log())


def test_files_that_a_graph_writes_or_that_nothing_loads_cause_no_reload(desk):
    def change():
        desk.seen(learn=True)
        for name in (".stepwell/notes.py", "scratch.py"):
            desk.write(name, f"# {time.time()}")
        desk.write("words.py", "NAME = 'by hand'")

    assert desk.after(change) == "words.py"
    assert "!" in desk.read("learned.py")


def test_a_scheduler_that_dies_after_a_reload_comes_back_and_is_reloaded(desk):
    desk.stepwell.restart("scheduler")
    desk.save("words.py", "NAME = 'back'")

    assert "back" in desk.seen()


def test_a_kill_keeps_no_run_waiting_and_a_stop_during_a_reload_leaves_no_process(tmp_path):
    folder = copy_of_project(tmp_path)
    env = {"STEPWELL_SCHEDULER__GRACE": "0.2s", "STEPWELL_SCHEDULER__LEASE": "3s"}
    options = {"data_dir": tmp_path / "data", "env": env, "reload": True}
    with Deployment(folder / "stepwell.toml", **options) as stepwell:
        desk = Desk(folder, stepwell)
        desk.save("words.py", "NAME = 'killed'")
        paused = desk.paused()
        dev = psutil.Process(desk.pids()["redis"]).parent()
        everyone = dev.children(recursive=True)

        dev.kill()

        until(lambda: not any(map(is_alive, everyone)))
    desk.write("words.py", "NAME = 'restarted'")
    with Deployment(folder / "stepwell.toml", schedulers=2, **options) as stepwell:
        desk = Desk(folder, stepwell)
        began = time.monotonic()
        assert "restarted" in desk.resumed(paused)
        assert time.monotonic() - began < SchedulerSettings().restart_wait / 2

        desk.client.submit("main", {"gate": str(tmp_path / "gate")})
        until((tmp_path / "gate.log").exists)
        desk.save("words.py", "NAME = 'two schedulers'")
        assert "two schedulers" in desk.seen()
        desk.write("words.py", f"import time\nopen({str(tmp_path / 'hung')!r}, 'w')\ntime.sleep(600)")
        until((tmp_path / "hung").exists, 90)
        dev = psutil.Process(desk.pids()["redis"]).parent()
        everyone = dev.children(recursive=True)

        dev.send_signal(signal.SIGINT)

        until(lambda: not any(map(is_alive, [dev, *everyone])), 60)
        assert not re.search("Traceback|Warning", stepwell.log())
