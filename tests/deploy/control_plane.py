"""A real etcd, kube-apiserver and controller manager, on loopback. There is no node, so pods stay pending."""

import contextlib
import json
import secrets
import subprocess
from pathlib import Path

import yaml

from stepwell._dev.group import owned_process_group
from tests.deploy.files import copy_deploy, own_environment, run
from tests.support.redis import free_port
from tests.support.waiting import until

_CONTROLLERS = ["deployment", "replicaset", "statefulset"]


class Cluster:
    def __init__(self, folder):
        self.folder = copy_deploy(folder)
        self.env = own_environment(folder)

    def kubectl(self, *words, **options):
        return run(["kubectl", "--warnings-as-errors", *words], cwd=self.folder, env=self.env, **options)

    def follow(self, script, **variables):
        """Run commands of the manual."""
        strict = 'kubectl() { command kubectl --warnings-as-errors "$@"; }\n'
        run(strict + script, cwd=self.folder, env=self.env | variables)

    def render(self, path):
        return list(yaml.safe_load_all(self.kubectl("kustomize", path).stdout))

    def get(self, namespace, kinds):
        return json.loads(self.kubectl("get", kinds, f"--namespace={namespace}", "--output=json").stdout)["items"]


@contextlib.contextmanager
def control_plane(folder):
    cluster, token = Cluster(folder), secrets.token_hex(16)
    store, peer, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    cluster.follow("openssl ecparam -name prime256v1 -genkey -noout -out accounts.key")
    server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "certs/apiserver.crt"}
    kubeconfig = {
        "clusters": [{"name": "own", "cluster": server}],
        "users": [{"name": "own", "user": {"token": token}}],
        "contexts": [{"name": "own", "context": {"cluster": "own", "user": "own"}}],
        "current-context": "own",
    }
    (folder / "kubeconfig").write_text(json.dumps(kubeconfig))

    with contextlib.ExitStack() as stack:
        processes, group = [], stack.enter_context(owned_process_group())

        def start(program, **flags):
            words = [program, *(f"--{name.replace('_', '-')}={value}" for name, value in flags.items())]
            log = stack.enter_context((folder / f"{program}.log").open("w"))
            process = subprocess.Popen(words, cwd=folder, env=cluster.env, stdout=log, stderr=log, process_group=group)
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)

        def is_ready():
            for process in processes:
                assert process.poll() is None, (folder / f"{process.args[0]}.log").read_text()
            return cluster.kubectl("get", "--raw=/readyz", check=False).stdout == "ok"

        start(
            "etcd",
            listen_client_urls=store,
            advertise_client_urls=store,
            listen_peer_urls=peer,
            initial_advertise_peer_urls=peer,
            initial_cluster=f"default={peer}",
        )
        start(
            "kube-apiserver",
            etcd_servers=store,
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            endpoint_reconciler_type="none",
            secure_port=port,
            cert_dir="certs",
            token_auth_file="tokens.csv",
            authorization_mode="RBAC",
            service_account_issuer="https://127.0.0.1",
            service_account_key_file="accounts.key",
            service_account_signing_key_file="accounts.key",
            service_cluster_ip_range="10.96.0.0/24",
        )
        until(is_ready, 100)
        start(
            "kube-controller-manager",
            kubeconfig="kubeconfig",
            controllers=",".join(f"{name}-controller" for name in _CONTROLLERS),
            leader_elect="false",
            secure_port=0,
            flex_volume_plugin_dir="plugins",
        )
        definitions = f"--filename={Path(__file__).with_name('stand_in_crds.yaml')}"
        cluster.kubectl("apply", definitions)
        cluster.kubectl("wait", definitions, "--for=condition=Established", "--timeout=60s")
        yield cluster
