"""The commands that the tests of `stepwell dev` run."""

import contextlib
import os
import subprocess
import sys

import psutil

STEPWELL = [sys.executable, "-m", "stepwell"]
DEV = [*STEPWELL, "dev", "--port=0", "--http-port=0"]


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def refusal(folder, *words, **env):
    result = subprocess.run(words, cwd=folder, env=os.environ | env, capture_output=True, text=True, timeout=90)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("error: ")
    assert result.stderr.count("\n") == 1, result.stderr
    return result.stderr
