"""A reader's terminal: a real shell, whose `stepwell` runs in this process to save the seconds of each start."""

import contextlib
import io
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest

from stepwell._cli import execute
from stepwell._config.files import find_config
from stepwell._dev.services import STEPWELL
from stepwell.testing import Deployment

# The shell asks on descriptor 3, and waits for the answer on 4.
_RELAY = """
exec 3>&1 4<&0 >"{notes}/printed" 2>&1 </dev/null
save_environment() {{ env -0 >"{notes}/env"; }}
stepwell() {{
    save_environment
    printf '%s\\0' "$@" >"{notes}/words"
    echo >&3
    read -r <&4
    cat "{notes}/out"
}}
trap save_environment EXIT
# `set -e` overlooks one in `export NAME=$(...)`, or before `&&`.
command_not_found_handle() {{ echo "$1" >>"{notes}/not_found"; return 127; }}
"""
_DEVELOPERS_OWN = ("STEPWELL_", "OTEL_", "OPENAI_", "LANGSMITH_", "LANGCHAIN_", "LANGGRAPH_", "SUPPORT_", "TEAM_")


class Ending(NamedTuple):
    status: int
    out: str
    err: str


class Terminal(contextlib.ExitStack):
    """It keeps its folder and its exported variables from one script to the next.

    `stepwell dev` takes free ports, and runs as `deployment` until the terminal closes or starts it again.
    `printed` is what the last script printed, without the standard error of its `stepwell` commands.
    """

    def __init__(self, folder, **variables):
        super().__init__()
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(_DEVELOPERS_OWN)}
        # A reader has activated the environment that Stepwell is in.
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.env = inherited | {"PWD": str(folder), "PATH": path} | variables
        self.deployment = None
        self.printed = ""

    @property
    def folder(self):
        return Path(self.env["PWD"])

    def run(self, script, *, statuses=(0,), **placeholders):
        """How each `stepwell` command ended. A placeholder, such as RUN, is text or a function that gives it then."""
        endings = []
        with tempfile.TemporaryDirectory() as scratch:
            notes = Path(scratch)
            command = ["bash", "-euo", "pipefail", "-c", _RELAY.format(notes=notes) + script]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
            with subprocess.Popen(command, cwd=self.folder, env=self.env, **pipes) as shell:
                try:
                    while shell.stdout.readline():
                        self.env = _read_environment(notes)
                        words = [placeholders.get(word, word) for word in _read_list(notes / "words")]
                        ending = self._stepwell([word() if callable(word) else word for word in words])
                        assert ending.status in statuses, (words, ending)
                        endings.append(ending)
                        (notes / "out").write_text(ending.out)
                        shell.stdin.write(b"\n")
                except BaseException:
                    shell.kill()
                    raise
            self.printed = (notes / "printed").read_text()
            assert shell.returncode == 0, self.printed
            assert not (missing := notes / "not_found").exists(), missing.read_text()
            self.env = _read_environment(notes)
        return endings

    @contextlib.contextmanager
    def inside(self):
        """Give this process the terminal's folder and variables, as a program that it starts would have."""
        # With no address, a client would try the default port, which is not the test's.
        address = self.deployment.address if self.deployment else f"unix:{self.folder}/no-deployment"
        wanted = self.env | {"STEPWELL_ADDRESS": address}
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(self.folder)
            patch.setattr(sys, "path", list(sys.path))
            for name in os.environ.keys() - wanted.keys():
                patch.delenv(name)
            for name, value in wanted.items() - os.environ.items():
                patch.setenv(name, value)
            yield

    def _stepwell(self, words):
        with self.inside():
            if words == ["dev"]:
                if self.deployment:
                    self.deployment.__exit__()
                self.deployment = self.enter_context(
                    Deployment(find_config(Path()), data_dir=".stepwell", env=self.env)
                )
                return Ending(0, self.deployment.log(), "")
            assert words[0] not in ("dev", "serve"), f"teach the terminal to give {words} free ports"
            if words[0] == "check":
                # It sets up its process's logging.
                done = subprocess.run([*STEPWELL, *words], capture_output=True, text=True)
                return Ending(done.returncode, done.stdout, done.stderr)
            with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
                return Ending(execute(words), out.getvalue(), err.getvalue())


def _read_list(path):
    return os.fsdecode(path.read_bytes()).split("\0")[:-1]


def _read_environment(notes):
    return dict(entry.split("=", 1) for entry in _read_list(notes / "env"))
