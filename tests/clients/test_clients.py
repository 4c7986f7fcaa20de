"""The examples in other languages, run as their README says against a deployment that requires a key."""

import os
import re
import secrets
import shutil
import subprocess
from pathlib import Path

import pytest

from stepwell import Client
from tests.docs.pages import snippet
from tests.docs.terminal import Terminal

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples" / "clients"
TOOLS = ROOT / ".tools"
PATH = os.environ["PATH"]


def shell(script, folder, **env):
    env = os.environ | {"PATH": PATH} | env
    return subprocess.run(["sh", "-ec", script], cwd=folder, env=env, capture_output=True, text=True, timeout=300)


def succeed(script, folder, **env):
    done = shell(script, folder, **env)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """The protos and the examples, with nothing else of Stepwell."""
    missing = [name for name in ("npm", "go", "protoc", "grpcurl", "jq") if not shutil.which(name, path=PATH)]
    assert not missing and (TOOLS / "clients" / "installed").exists(), "run scripts/install.sh clients"
    folder = tmp_path_factory.mktemp("checkout")
    shutil.copytree(ROOT / "protos", folder / "protos")
    built = shutil.ignore_patterns("node_modules", "gen", "dist", ".stepwell")
    return shutil.copytree(EXAMPLES, folder / "examples" / "clients", ignore=built)


@pytest.fixture(scope="module")
def access(checkout):
    """The variables with which a client reaches a deployment, as an admin."""
    with Terminal(checkout, STEPWELL_AUTH__SECRET=secrets.token_hex(32)) as terminal:
        terminal.run(snippet("examples/clients/README.md", "stepwell dev").local())
        stepwell = terminal.deployment
        yield {"STEPWELL_ADDRESS": stepwell.address, "STEPWELL_API_KEY": stepwell.api_key}


@pytest.fixture(scope="module")
def typescript(checkout):
    (checkout / "typescript" / "node_modules").symlink_to(TOOLS / "clients" / "node_modules")
    build, start = snippet("examples/clients/README.md", "npm run").splitlines()
    succeed(build, checkout / "typescript")
    return checkout / "typescript", start


@pytest.fixture(scope="module")
def go(checkout):
    succeed(snippet("examples/clients/README.md", "--go_out"), checkout / "go")
    # Without modules, a package's path is its place under GOPATH.
    shutil.copytree(checkout / "go", folder := checkout / "gopath" / "src" / "example.com" / "stepwell-client")
    # Unoptimised, gRPC compiles sooner.
    flags = " ".join(f"'-gcflags={root}/...=-N -l'" for root in ("google.golang.org", "golang.org", "example.com"))
    succeed(f"go build {flags} -o client", folder, GO111MODULE="off", GOPATH=f"{checkout}/gopath:/usr/share/gocode")
    return folder, "./client"


@pytest.mark.timeout(400)
@pytest.mark.parametrize("language", ["typescript", "go"])
def test_a_client_submits_streams_approves_and_reads_a_typed_error(language, request, access):
    folder, start = request.getfixturevalue(language)

    assert succeed(start, folder, **access) == snippet("examples/clients/README.md", "approving refund")

    refused = shell(start, folder, **access | {"STEPWELL_API_KEY": ""})
    assert (refused.returncode, refused.stderr.partition(":")[0]) == (1, "UNAUTHENTICATED")


def test_the_grpcurl_lines_do_the_same(checkout, access):
    done = shell(snippet("examples/clients/README.md", "grpcurl"), checkout, **access)

    assert done.stdout == "RUN_REASON_APPROVAL\nAPPROVAL_STATE_APPROVED\nOrder 7 is refunded."
    assert '"reason": "UNKNOWN_AGENT"' in done.stderr


def test_a_tool_in_typescript_gives_its_results_and_failures(typescript, access):
    command, env = ["node", "dist/provider.js"], os.environ | {"PATH": PATH} | access
    with (
        subprocess.Popen(command, cwd=typescript[0], env=env, stdout=subprocess.PIPE, text=True) as provider,
        Client(access["STEPWELL_ADDRESS"], api_key=access["STEPWELL_API_KEY"]) as client,
    ):
        try:
            assert provider.stdout.readline() == "providing count_words\n"
            counted, blank, wrong = (client.call_tool("count_words", {"text": one}) for one in ("a 🙂 c", " ", [7]))
        finally:
            provider.kill()

    assert (counted.text, counted.is_error) == ("3", False)
    assert blank.is_error and "The text is blank" in blank.text
    assert wrong.is_error and wrong.call is None


def test_every_proto_generates_java_and_csharp_in_stepwells_packages(checkout, tmp_path):
    succeed(f"protoc --java_out={tmp_path} --csharp_out={tmp_path} stepwell/v1/*.proto", checkout.parents[1] / "protos")

    assert {path.parent for path in tmp_path.rglob("*.java")} == {tmp_path / "dev" / "stepwell" / "v1"}
    namespaces = {re.search(r"^namespace (\S+)", path.read_text(), re.MULTILINE)[1] for path in tmp_path.glob("*.cs")}
    assert namespaces == {"Stepwell.V1"}
