import json
import shutil

import pytest

from tests.deploy.control_plane import control_plane
from tests.deploy.files import DOCKERFILE, copy_deploy, own_environment, run
from tests.deploy.objects import Namespace
from tests.deploy.postgresql import server_with_tls
from tests.docs.pages import snippet
from tests.support.redis import redis_server
from tests.support.waiting import until

KINDS = "pods,services,configmaps,secrets,networkpolicies,pdb,hpa,deployments,scaledobjects,podmonitors,prometheusrules"


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


def read(cluster, namespace, pods):
    """Once the controllers have made the pods, which Pod Security must admit."""

    def made():
        events = cluster.get(namespace, "events")
        assert [event["message"] for event in events if "PodSecurity" in event["message"]] == []
        return len(cluster.get(namespace, "pods")) == pods

    until(made, 100)
    return Namespace(cluster.get(namespace, KINDS))


@pytest.fixture(scope="session")
def dev(cluster):
    cluster.follow(snippet("docs/guides/deploy.md", "overlays/dev"))
    return read(cluster, "stepwell-dev", 6)


@pytest.fixture(scope="session")
def production(cluster, tmp_path_factory):
    """The manual's own overlay: production, with its two components, and a Redis and a PostgreSQL outside."""
    (overlay := cluster.folder / "deploy/k8s/overlays/mine").mkdir()
    (overlay / "kustomization.yaml").write_text(snippet("docs/guides/deploy.md", "../production"))
    with redis_server(tmp_path_factory.mktemp("redis")) as url, server_with_tls() as (database, authority):
        shutil.copy(authority, cluster.folder / "ca.crt")
        options = snippet("docs/guides/deploy.md", "sslrootcert").strip().partition("?")[2]
        urls = {"REDIS_URL": url, "DATABASE_URL": f"{database.url}?{options}"}
        cluster.follow(snippet("docs/guides/deploy.md", "overlays/mine"), **urls)
        cluster.follow(snippet("docs/guides/deploy.md", "generic stepwell-database-tls"))
        yield read(cluster, "stepwell", 4)


@pytest.fixture(scope="session")
def starter(tmp_path_factory):
    """The image's working folder, made by the Dockerfile's own commands."""
    folder = tmp_path_factory.mktemp("starter")
    last = max(index for index, (word, _) in enumerate(DOCKERFILE) if word == "WORKDIR")
    run("\n".join(text for word, text in DOCKERFILE[last:] if word == "RUN"), cwd=folder, env=own_environment(folder))
    return folder


@pytest.fixture(scope="session")
def composed(tmp_path_factory):
    """Compose's own reading of the services, with the manual's .env file."""
    folder = copy_deploy(tmp_path_factory.mktemp("compose"))
    script = (
        snippet("docs/guides/deploy.md", ">deploy/.env")
        + "docker-compose --file deploy/compose.yaml config --format json"
    )
    result = run(script, cwd=folder, env=own_environment(folder))
    assert result.stderr == ""
    return json.loads(result.stdout)["services"]
