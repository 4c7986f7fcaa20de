"""The blocks that cannot run here, in whole or in part. Each test gives the reason, and checks what it can."""

import os
import re
import shlex
import subprocess
import sys

import pytest
import yaml

import chaos.__main__
from tests.docs.pages import ROOT, snippet


def recipe(line):
    """The last command that a `make` line would run."""
    program, *words = shlex.split(line, comments=True)
    assert program == "make"
    # The `make` that runs these tests would pass on its own ARGS.
    planned = subprocess.check_output(
        ["make", "--dry-run", *words], cwd=ROOT, env={"PATH": os.environ["PATH"]}, text=True
    )
    return shlex.split(planned.splitlines()[-1])


def test_make_demo_is_the_script_that_the_tests_run():
    """`make` would install into the .venv that the tests run in. tests/examples runs the script."""
    assert recipe(snippet("README.md", "make demo")) == [".venv/bin/python", "examples/demo.py"]


def test_the_readme_installs_from_a_checkout():
    """That takes a minute. `make check-install` installs from a clone. test_first_steps.py runs the other lines."""
    assert snippet("README.md", "pip install").startswith("pip install /path/to/stepwell\n")
    assert (ROOT / recipe("make check-install")[0]).is_file()


@pytest.mark.parametrize("line", snippet("docs/reference/reliability.md", "make chaos").splitlines())
def test_the_chaos_trial_takes_these_options(line, tmp_path, monkeypatch):
    """A trial takes minutes. tests/chaos runs a short one."""
    python, flag, module, *options = recipe(line.replace("/tmp/", f"{tmp_path}/"))
    started = []
    monkeypatch.setattr(sys, "argv", ["chaos", *options])
    for work in ("run", "judge"):
        monkeypatch.setattr(chaos.__main__, work, lambda *arguments: started.append(arguments))

    chaos.__main__.main()

    assert (python, flag, module, len(started)) == (".venv/bin/python", "-m", "chaos", 1)


def test_the_image_is_built_from_a_file_that_exists_and_extended_by_its_tag():
    """These need a container engine. tests/deploy reads both Dockerfiles, and builds the image's wheel."""
    *command, _, file, _, tag, context = shlex.split(snippet("docs/guides/deploy.md", "docker build"))

    assert (command, context) == (["docker", "build"], ".")
    assert (ROOT / file).is_file()
    assert snippet("docs/guides/deploy.md", "COPY requirements.txt").startswith(f"FROM {tag}\n")


def test_compose_is_asked_for_a_service_that_it_has():
    """This needs a container engine. tests/deploy makes the key and completes the run, on local processes."""
    block = snippet("docs/guides/deploy.md", "compose.yaml up")
    (file,) = set(re.findall(r"--file (\S+)", block))

    subprocess.run(["bash", "-n", "-c", block], check=True)
    assert re.search(r"exec -T (\w+)", block)[1] in yaml.safe_load((ROOT / file).read_text())["services"]


def test_kubectl_is_asked_for_objects_and_ports_that_the_manifests_have():
    """This needs pods that run. tests/deploy makes the key and completes the run, on local processes."""
    block = snippet("docs/guides/deploy.md", "port-forward")
    files = (ROOT / "deploy/k8s/base").glob("*.yaml")
    objects = [one for file in files for one in yaml.safe_load_all(file.read_text()) if "metadata" in one]
    specs = {(one["kind"], one["metadata"]["name"]): one.get("spec") for one in objects}
    overlay = yaml.safe_load((ROOT / "deploy/k8s/overlays/dev/kustomization.yaml").read_text())

    subprocess.run(["bash", "-n", "-c", block], check=True)
    assert set(re.findall(r"kubectl -n (\S+)", block)) == {overlay["namespace"]}
    assert ("Deployment", re.search(r"exec deploy/(\S+)", block)[1]) in specs
    api, console = re.findall(r"port-forward service/(\S+) (\d+)", block)
    for name, port in (api, console):
        assert int(port) in [one["port"] for one in specs["Service", name]["ports"]]
