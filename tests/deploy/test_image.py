"""The image and the Compose file, as far as they can be checked with no container engine."""

import json
import re
import shutil
import tomllib
import zipfile
from pathlib import Path

import pytest

from stepwell._config import Settings
from tests.deploy.files import DOCKERFILE, IMAGE, ROOT, copy_deploy, instructions, own_environment, run
from tests.docs.pages import snippet
from tests.support.checks import nonempty

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def test_the_build_context_makes_a_whole_wheel(tmp_path):
    everything, *rules = (line for line in (ROOT / ".dockerignore").read_text().splitlines() if line[0] != "#")
    assert everything == "*"
    left_out = shutil.ignore_patterns(*(rule.removeprefix("**/") for rule in rules if rule[0] != "!"))
    for name in (rule[1:] for rule in rules if rule[0] == "!"):
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, tmp_path / name, ignore=left_out)
        else:
            shutil.copy(ROOT / name, tmp_path)
    (install,) = (text for _, text in DOCKERFILE if text.startswith("pip install"))

    run([ROOT / ".venv/bin/uv", "build", "--quiet", "--wheel"], cwd=tmp_path)

    assert (tmp_path / re.search(r"--constraint (\S+)", install)[1]).is_file()
    with zipfile.ZipFile(next((tmp_path / "dist").glob("*.whl"))) as wheel:
        packed = set(wheel.namelist())
    for package in nonempty(PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]):
        tracked = run(["git", "ls-files", package], cwd=ROOT).stdout.splitlines()
        assert tracked
        assert {str(Path(file).relative_to(Path(package).parent)) for file in tracked} <= packed


def test_the_dockerfile_names_what_the_package_has():
    python = re.fullmatch(r"python:(\d+\.\d+)\.\d+-slim-\w+", IMAGE["FROM"])[1]
    extras = IMAGE["ARG"].removeprefix("EXTRAS=").split(",")

    assert PROJECT["project"]["requires-python"] == f">={python}"
    assert "postgres" in extras
    assert set(extras) <= PROJECT["project"]["optional-dependencies"].keys()
    assert json.loads(IMAGE["ENTRYPOINT"])[-1] in PROJECT["project"]["scripts"]


def test_every_file_names_the_image_of_this_version():
    files = ["deploy/compose.yaml", "deploy/k8s/base/common/deployment.yaml", "docs/guides/deploy.md"]

    for file in files:
        assert set(re.findall(r"stepwell:(\d+\.[\d.]+)", (ROOT / file).read_text())) == {PROJECT["project"]["version"]}


def test_an_image_with_ones_own_agents_is_not_root_and_leaves_the_starters_config_behind():
    own = dict(instructions(snippet("docs/guides/deploy.md", "FROM stepwell")))

    assert own["USER"] == IMAGE["USER"]
    assert own["WORKDIR"] != IMAGE["WORKDIR"]


def test_compose_listens_on_loopback_mounts_what_exists_and_waits_for_a_drain(composed):
    services = composed.values()
    mounted = [volume["source"] for one in services for volume in one.get("volumes", []) if volume["type"] == "bind"]
    grace = Settings(
        scheduler={"grace": composed["scheduler"]["environment"]["STEPWELL_SCHEDULER__GRACE"]}
    ).scheduler.grace

    assert {port["host_ip"] for one in services for port in one.get("ports", [])} == {"127.0.0.1"}
    assert [Path(source).is_dir() for source in mounted] == [True] * 3
    for name in ("scheduler", "toolgateway"):
        minutes, seconds = re.fullmatch(r"(?:(\d+)m)?(\d+)s", composed[name]["stop_grace_period"]).groups(0)
        assert 60 * int(minutes) + int(seconds) >= grace + 10
    (config,) = (word.partition("=")[2] for word in composed["prometheus"]["command"] if word.startswith("--config."))
    folder = composed["prometheus"]["volumes"][0]
    assert (folder["source"] / Path(config).relative_to(folder["target"])).is_file()


def test_compose_gives_the_database_and_time_to_migrate_only_to_the_services_that_keep_data(composed):
    given = {name: one for name, one in composed.items() if "STEPWELL_DATABASE_URL" in one.get("environment", {})}

    assert given.keys() == {"state", "toolgateway", "observer"}
    assert {one["healthcheck"]["start_period"] for one in given.values()} == {"1h0m0s"}
    assert {one["depends_on"]["postgresql"]["condition"] for one in given.values()} == {"service_healthy"}


def test_compose_and_kubernetes_have_the_same_postgresql(composed):
    manifest = (ROOT / "deploy/k8s/components/postgresql/postgresql.yaml").read_text()

    assert re.findall(r"image: (\S+)", manifest) == [composed["postgresql"]["image"]]


@pytest.mark.parametrize(
    "name", re.search(r"for name in (.*);", snippet("docs/guides/deploy.md", ">deploy/.env"))[1].split()
)
def test_compose_names_a_missing_secret(tmp_path, name):
    script = (
        snippet("docs/guides/deploy.md", ">deploy/.env").replace(name, "")
        + "docker-compose --file deploy/compose.yaml config"
    )

    result = run(script, cwd=copy_deploy(tmp_path), env=own_environment(tmp_path), check=False)

    assert result.returncode != 0
    assert f"{name} is missing a value: set it in deploy/.env" in result.stderr
