"""Redis and Valkey as production runs them: only by TLS with client certificates, and with the ACL of the docs."""

import contextlib
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import quote

import redis

from tests.docs.pages import snippet
from tests.support.redis import free_port
from tests.support.waiting import until

ROOT = Path(__file__).parents[2]
# A URL reserves some of these characters, and a query would read the + as a space.
PASSWORD = "hunter2/@+:%"
SENTINEL_PASSWORD = "swordfish+&="


def documented_acl(user):
    """The rules, after the password, that docs/guides/operations.md gives a user."""
    commands = [
        snippet("docs/guides/operations.md", "SETUSER stepwell on"),
        snippet("docs/guides/operations.md", "-sentinel on"),
    ]
    (command,) = (one for one in commands if one.startswith(f"ACL SETUSER {user} on >PASSWORD "))
    return command.split()[5:]


def program(name):
    found = shutil.which(f"{name}-server") or shutil.which(f"{name}-server", path=ROOT / ".tools" / name / "bin")
    assert found, f"found no {name}-server; run scripts/install.sh {name}"
    return found


def make_certificate(folder):
    """One that is its own authority, and serves both ends of a connection."""
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", folder / "key.pem"]
    names = ["-subj", "/CN=redis", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(
        ["openssl", "req", "-x509", *key, *names, "-out", folder / "cert.pem"], check=True, capture_output=True
    )
    return {"ssl_ca_certs": folder / "cert.pem", "ssl_certfile": folder / "cert.pem", "ssl_keyfile": folder / "key.pem"}


class Server:
    def __init__(self, process, port, admin):
        self.process = process
        self.port = port
        self.address = f"127.0.0.1:{port}"
        self.admin = admin

    def answers(self):
        assert self.process.poll() is None, "the server did not start; see its log"
        with contextlib.suppress(redis.ConnectionError):
            return self.admin.ping()

    def denials(self):
        return [(entry["reason"], entry["object"]) for entry in self.admin.acl_log()]


class Farm(contextlib.ExitStack):
    """Starts servers of one program, and kills them all when it closes."""

    def __init__(self, name, folder):
        super().__init__()
        self._program = program(name)
        self._folder = folder
        self.tls = make_certificate(folder)

    def url(self, *servers, scheme="rediss", path="", password=PASSWORD, **options):
        addresses = ",".join(getattr(server, "address", server) for server in servers)
        query = "&".join(f"{name}={quote(str(value), safe='/+=')}" for name, value in (self.tls | options).items())
        return f"{scheme}://stepwell:{quote(password, safe='')}@{addresses}{path}?{query}"

    def sentinel_url(self, sentinel, **options):
        options = {"sentinel_username": "stepwell-sentinel", "sentinel_password": SENTINEL_PASSWORD} | options
        options.setdefault("path", "/main")
        return self.url(f"127.0.0.1:{free_port()}", sentinel, scheme="rediss+sentinel", **options)

    def server(self, *lines):
        user = f"user stepwell on >{PASSWORD} {' '.join(documented_acl('stepwell'))}"
        replication = ["masteruser admin", "masterauth admin", "repl-diskless-sync-delay 0", "hz 100"]
        return self._start([user, 'save ""', *replication, *lines])

    def replica(self, primary):
        replica = self.server(f"replicaof 127.0.0.1 {primary.port}")
        wait_for_replication(primary, replica)
        return replica

    def sentinel(self, primary):
        """It promotes a replica once the primary has been silent for two seconds."""
        lines = [
            f"user stepwell-sentinel on >{SENTINEL_PASSWORD} {' '.join(documented_acl('stepwell-sentinel'))}",
            f"sentinel monitor main 127.0.0.1 {primary.port} 1",
            "sentinel auth-user main admin",
            "sentinel auth-pass main admin",
            "sentinel down-after-milliseconds main 2000",
            "sentinel failover-timeout main 10000",
        ]
        sentinel, count = self._start(lines, "--sentinel"), primary.admin.info()["connected_slaves"]
        until(
            lambda: (
                sum(one.get("master-link-status") == "ok" for one in sentinel.admin.sentinel_slaves("main")) == count
            )
        )
        return sentinel

    def cluster(self):
        """Three primaries, each with a third of the slots."""
        nodes = [self._cluster_node() for _ in range(3)]
        for index, node in enumerate(nodes):
            node.admin.execute_command("CLUSTER SET-CONFIG-EPOCH", index + 1)
            node.admin.execute_command("CLUSTER ADDSLOTSRANGE", 16384 * index // 3, 16384 * (index + 1) // 3 - 1)
        _introduce(nodes)
        until(lambda: all(node.admin.execute_command("CLUSTER INFO")["cluster_state"] == "ok" for node in nodes))
        return nodes

    def cluster_replica(self, nodes, primary):
        replica = self._cluster_node()
        _introduce([*nodes, replica])
        replica.admin.execute_command("CLUSTER REPLICATE", node_id(primary))
        wait_for_replication(primary, replica)
        until(lambda: all(node.admin.execute_command("CLUSTER", "REPLICAS", node_id(primary)) for node in nodes))
        return replica

    def _cluster_node(self):
        bus = free_port()
        node = self.server(
            "cluster-enabled yes", "tls-cluster yes", f"cluster-port {bus}", "cluster-announce-ip 127.0.0.1"
        )
        node.bus = bus
        return node

    def _start(self, lines, *flags):
        port = free_port()
        (folder := self._folder / str(port)).mkdir()
        common = [
            *("bind 127.0.0.1", "port 0", f"tls-port {port}", "tls-replication yes", f'dir "{folder}"', "logfile log"),
            f'tls-ca-cert-file "{self.tls["ssl_ca_certs"]}"',
            f'tls-cert-file "{self.tls["ssl_certfile"]}"',
            f'tls-key-file "{self.tls["ssl_keyfile"]}"',
            *("user default off", "user admin on >admin ~* &* +@all"),
        ]
        (folder / "server.conf").write_text("\n".join([*common, *lines, ""]))
        process = self.enter_context(subprocess.Popen([self._program, folder / "server.conf", *flags]))
        self.callback(process.kill)
        tls = {name: str(path) for name, path in self.tls.items()}
        admin = redis.Redis("127.0.0.1", port, username="admin", password="admin", ssl=True, retry=None, **tls)
        server = Server(process, port, self.enter_context(admin))
        until(server.answers)
        return server


def node_id(node):
    return node.admin.execute_command("CLUSTER", "MYID").decode()


def wait_for_replication(primary, replica):
    def is_online():
        replicas = [value for name, value in primary.admin.info("replication").items() if re.match(r"slave\d", name)]
        return any((one["port"], one["state"]) == (replica.port, "online") for one in replicas)

    until(lambda: is_online() and replica.admin.info("replication").get("master_link_status") == "up")


def _introduce(nodes):
    for index, node in enumerate(nodes):
        for other in nodes[:index]:
            node.admin.execute_command("CLUSTER MEET", "127.0.0.1", other.port, other.bus)

    def knows_all(node):
        known = node.admin.execute_command("CLUSTER NODES").values()
        return sum("handshake" not in one["flags"] for one in known) == len(nodes)

    until(lambda: all(map(knows_all, nodes)))
