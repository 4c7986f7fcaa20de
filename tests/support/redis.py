"""Real Redis servers on loopback."""

import contextlib
import subprocess

import pytest
import redis

from tests.support.ports import free_port
from tests.support.waiting import until


@contextlib.contextmanager
def redis_server(folder, *options, cluster=False, port=None, server="redis-server"):
    port = port or free_port()
    command = [server, "--bind", "127.0.0.1", "--port", str(port), "--dir", str(folder), "--save", ""]
    if cluster:
        command += ["--cluster-enabled", "yes", "--cluster-port", str(free_port())]
        command += ["--cluster-announce-ip", "127.0.0.1"]
    with (
        subprocess.Popen([*command, *options], stdout=subprocess.DEVNULL) as process,
        redis.Redis(port=port, host="127.0.0.1", retry=None) as client,
    ):

        def answers():
            with contextlib.suppress(redis.ConnectionError):
                return client.ping()

        try:
            until(answers)
            if cluster:
                # A restarted node has its slots already.
                if not client.execute_command("CLUSTER SLOTS"):
                    client.execute_command("CLUSTER ADDSLOTSRANGE", 0, 16383)
                until(lambda: client.execute_command("CLUSTER INFO")["cluster_state"] == "ok")
            yield f"redis://127.0.0.1:{port}"
        finally:
            process.kill()


@pytest.fixture(scope="session")
def standalone_url(tmp_path_factory):
    with redis_server(tmp_path_factory.mktemp("redis")) as url:
        yield url


@pytest.fixture(scope="session")
def cluster_url(tmp_path_factory):
    """One node in cluster mode, which refuses any script that strays from its hash slot."""
    with redis_server(tmp_path_factory.mktemp("cluster"), cluster=True) as url:
        yield url


@pytest.fixture(params=["standalone", "cluster"])
def redis_url(request):
    """An empty Redis, in each mode."""
    url = request.getfixturevalue(f"{request.param}_url")
    with redis.Redis.from_url(url) as client:
        client.flushall()
        yield url
        # For the tests that share the server, and do not need it empty, but do need its format.
        client.flushall()
