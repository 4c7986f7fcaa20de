"""What these tests read: the Dockerfile, and the programs of scripts/install.sh kubernetes."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
TOOLS = ROOT / ".tools/kubernetes/bin"


def instructions(dockerfile):
    return [tuple(line.split(maxsplit=1)) for line in dockerfile.splitlines() if line and not line.startswith("#")]


DOCKERFILE = instructions((ROOT / "deploy/Dockerfile").read_text())
IMAGE = dict(DOCKERFILE)
"""The last instruction of each kind."""
ENTRYPOINT = json.loads(IMAGE["ENTRYPOINT"])


def own_environment(home):
    """With nothing of the developer's that could name a cluster, a container engine or a Stepwell."""
    assert (TOOLS / "kubectl").exists(), "run scripts/install.sh kubernetes"
    return {
        "PATH": os.pathsep.join([str(TOOLS), str(Path(sys.executable).parent), os.environ["PATH"]]),
        "HOME": str(home),
        "KUBECONFIG": str(home / "kubeconfig"),
        "DOCKER_HOST": f"unix://{home}/no-engine",
    }


def run(args, *, check=True, **options):
    """A list of words, or a shell script."""
    words = ["sh", "-euc", args] if isinstance(args, str) else args
    result = subprocess.run(words, capture_output=True, text=True, timeout=100, **options)
    assert result.returncode == 0 or not check, result.stdout + result.stderr
    return result


def copy_deploy(folder):
    """Make a folder stand for the root of a checkout, without what the manual has its readers add."""
    shutil.copytree(ROOT / "deploy", folder / "deploy", ignore=shutil.ignore_patterns(".env", "mine"))
    return folder
