import contextlib
import functools
import json
import os
import secrets
import uuid
from pathlib import Path

import pytest

from stepwell import Client
from stepwell._dev.group import owned_process_group
from tests.access.certificates import Authority
from tests.access.issuer import issuing
from tests.cli.conftest import cli  # noqa: F401
from tests.support.deployments import ForkedDeployment
from tests.support.fork_server import fork_server
from tests.support.redis import free_port
from tests.support.waiting import until

PROJECT = Path(__file__).parent / "project"
SECRET = secrets.token_hex(32)
NOWHERE = f"http://127.0.0.1:{free_port()}"


@pytest.fixture(scope="package")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="package")
def tls(authority):
    return authority.identity("client")


@pytest.fixture(scope="package")
def login():
    with issuing() as issuer:
        yield issuer


@pytest.fixture(scope="package")
def service_env(authority, login):
    own = authority.identity("service")
    return {
        "STEPWELL_AUTH__SECRET": SECRET,
        "STEPWELL_AUTH__JWT": json.dumps(login.settings),
        "STEPWELL_WEBHOOKS": json.dumps({"secret": SECRET, "allowed_hosts": [NOWHERE], "retries": 0}),
        "STEPWELL_TLS__MUTUAL": "true",
        **{f"STEPWELL_TLS__{name.upper()}": str(getattr(own, name)) for name in ("ca", "cert", "key")},
        # What gRPC trusts when it is given no authority, as for a tool's provider.
        "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH": str(authority.file),
    }


@pytest.fixture(scope="module")
def stepwell(service_env, tls):
    """With authentication, JWTs and mutual TLS all on."""
    with ForkedDeployment(PROJECT / "stepwell.toml", auth=True, tls=tls, env=service_env) as deployment:
        yield deployment


@pytest.fixture(scope="module")
def bare(stepwell, service_env, tmp_path_factory):
    """The address of a second scheduler, which has none of the agents."""
    others = {f"STEPWELL_{one['service'].upper()}_ADDRESS": one["address"] for one in stepwell.processes()}
    port = free_port()
    words = ["serve", "scheduler", "--config=bare.toml", f"--port={port}", "--metrics-port=0", "--http-port=0"]
    log = tmp_path_factory.mktemp("bare") / "scheduler.log"
    with owned_process_group() as group:
        fork_server(0).start(words, cwd=PROJECT, env=os.environ | service_env | others, group=group, stdout=log)
        until(lambda: len(stepwell.client.ring().members) == 2, 90)
        yield f"127.0.0.1:{port}"


@pytest.fixture
def tenant():
    return uuid.uuid4().hex


@pytest.fixture
def client_for(stepwell, tls, tenant):
    """`client_for("ann")` is an end user of the test's tenant, and `client_for(role="admin")` its admin."""
    with contextlib.ExitStack() as stack:

        @functools.cache
        def connect(user=None, *, role="caller", tenant=tenant, address=stepwell.address):
            key, _ = stepwell.client.create_key(tenant=tenant, role=role, user=user)
            return stack.enter_context(Client(address, key, tls=tls))

        yield connect


@pytest.fixture
def tls_in_environment(tls, monkeypatch):
    for name in ("ca", "cert", "key"):
        monkeypatch.setenv(f"STEPWELL_TLS__{name.upper()}", str(getattr(tls, name)))
