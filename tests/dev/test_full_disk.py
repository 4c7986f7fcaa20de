"""`stepwell dev` with no room for its data."""

import contextlib
import json
import subprocess
import threading
from pathlib import Path

import psutil
import pytest

from stepwell import Client
from stepwell.testing import Deployment
from tests.client.talking import CONFIG, paying, saying, texts
from tests.dev.commands import DEV, refusal
from tests.support.waiting import until

OWN_MOUNTS = ["unshare", "--map-root-user", "--mount"]


def on_a_disk_of(size, folder):
    """The start of a command that finds a small file system at `folder`, which no other process sees."""
    command = [*OWN_MOUNTS, "sh", "-c", f'mount -t tmpfs -o size={size} tmpfs "$0" && exec "$@"', str(folder)]
    with contextlib.suppress(FileNotFoundError):
        if subprocess.run([*command, "true"], capture_output=True).returncode == 0:
            return command
    pytest.skip("this machine gives a process no mounts of its own")


@contextlib.contextmanager
def filled(process, data):
    with (data / "filler").open("wb", buffering=0) as filler, pytest.raises(OSError, match="No space left"):
        while True:
            filler.write(bytes(2**16))
    yield "No space left on device"
    (data / "filler").unlink()


@contextlib.contextmanager
def limited(process, data):
    """A limit on the size of files stands for a quota, which the disk's free space does not show."""
    before, everyone = process.rlimit(psutil.RLIMIT_FSIZE), [process, *process.children(recursive=True)]
    for one in everyone:
        one.rlimit(psutil.RLIMIT_FSIZE, (0, before[1]))
    yield "File too large"
    for one in [process, *process.children(recursive=True)]:
        one.rlimit(psutil.RLIMIT_FSIZE, before)


@pytest.mark.slow
@pytest.mark.parametrize("without_room", [filled, limited])
def test_it_says_so_and_goes_on_once_there_is_room(tmp_path, without_room):
    (data := tmp_path / "data").mkdir()
    command = [*(on_a_disk_of("48m", data) if without_room is filled else []), *DEV]
    options = {"cwd": tmp_path, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with psutil.Popen([*command, f"--config={CONFIG}", f"--data-dir={data}"], **options) as process:
        log = []
        reader = threading.Thread(target=lambda: [log.append(line) for line in process.stdout])
        reader.start()
        data = Path(f"/proc/{process.pid}/root{data}")
        try:
            until((data / "dev.json").exists, timeout=90)
            with Client(json.loads((data / "dev.json").read_text())["address"]) as client:
                client.submit("chat", saying("before"), session="s").wait(60)
                paid = paying(client, tmp_path / "gate")
                with without_room(process, data) as cause:
                    (tmp_path / "gate").touch()
                    until(lambda: any(line.startswith("redis must wait") and cause in line for line in log))

                assert paid.wait(60).state == "SUCCEEDED"
                after = client.submit("chat", saying("after"), session="s").wait(60)
                assert texts(after.output) == ["before", "You said: before", "after", "You said: after"]
                assert "redis can start again.\n" in log
        finally:
            process.kill()
            reader.join()


@pytest.mark.slow
def test_a_manifest_that_cannot_be_written_is_written_later(tmp_path):
    with Deployment(CONFIG, data_dir=tmp_path) as stepwell:
        (tmp_path / "dev.json.new").symlink_to("/dev/full")
        dead = stepwell.kill("observer")
        until(lambda: "No space left on device" in stepwell.log(), timeout=90)
        (tmp_path / "dev.json.new").unlink()

        until(lambda: stepwell.processes("observer")[0]["pid"] != dead)
        assert stepwell.client.submit("chat", saying("hello")).wait(60).state == "SUCCEEDED"


def test_a_start_with_no_room_gets_one_line(tmp_path):
    line = refusal(tmp_path, *on_a_disk_of("1m", tmp_path), *DEV, f"--config={CONFIG}", f"--data-dir={tmp_path}")

    assert "No space left on device" in line
