"""What a kubelet and a network plugin would make of a namespace's objects."""

import base64
import ipaddress
import re

from tests.deploy.containers import Container
from tests.deploy.files import ENTRYPOINT

COMPONENT = "app.kubernetes.io/component"


def selects(selector, labels):
    expressions = selector.get("matchExpressions", [])
    assert all(one["operator"] == "In" for one in expressions)
    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        labels.get(one["key"]) in one["values"] for one in expressions
    )


class Namespace:
    def __init__(self, objects):
        self.objects = objects
        self.pods = {pod["metadata"]["labels"][COMPONENT]: pod for pod in self.all("Pod")}

    def all(self, kind):
        return [one for one in self.objects if one["kind"] == kind]

    def selected(self, selector):
        return [name for name, pod in self.pods.items() if selects(selector, pod["metadata"]["labels"])]

    def ports(self, pod):
        return {port["name"]: port["containerPort"] for port in self.pods[pod]["spec"]["containers"][0]["ports"]}

    def container(self, name):
        pod = self.pods[name]["spec"]
        (spec,) = pod["containers"]
        env = {}
        for source in spec.get("envFrom", []):
            kind, reference = (
                ("Secret", source["secretRef"]) if "secretRef" in source else ("ConfigMap", *source.values())
            )
            env |= self._data(kind, reference["name"], reference.get("optional"))
        for variable in spec["env"]:
            if "value" in variable:
                env[variable["name"]] = variable["value"]
                continue
            reference = variable["valueFrom"]["secretKeyRef"]
            assert not reference.get("optional")
            env[variable["name"]] = self._data("Secret", reference["name"])[reference["key"]]
        secrets = {volume["name"]: volume.get("secret") for volume in pod["volumes"]}
        # PostgreSQL's entrypoint ends by running its arguments.
        entrypoint = ENTRYPOINT if spec["name"] == "stepwell" else []
        return Container(
            hostnames=[
                service["metadata"]["name"]
                for service in self.all("Service")
                if name in self.selected({"matchLabels": service["spec"]["selector"]})
            ],
            command=[
                re.sub(r"\$\((\w+)\)", lambda variable: env[variable[1]], word)
                for word in [*spec.get("command", entrypoint), *spec["args"]]
            ],
            env=env,
            mounts={
                mount["mountPath"]: self._data("Secret", secret["secretName"], secret.get("optional"))
                if (secret := secrets[mount["name"]])
                else {}
                for mount in spec["volumeMounts"]
            },
            probes=[spec[key] for key in spec if key.endswith("Probe")],
        )

    def admits(self, source, target, port):
        """Each end is a pod's component, an address outside the cluster, or the labels of another namespace."""
        return self._lets("Egress", source, target, port) and self._lets("Ingress", target, source, port)

    def _lets(self, direction, own, other, port):
        policies = [
            spec
            for spec in (policy["spec"] for policy in self.all("NetworkPolicy"))
            if direction in spec["policyTypes"] and own in self.selected(spec["podSelector"])
        ]
        return not policies or any(
            ("ports" not in rule or port in [one["port"] for one in rule["ports"]])
            and (not (peers := rule.get("from") or rule.get("to")) or any(self._is(peer, other) for peer in peers))
            for spec in policies
            for rule in spec.get(direction.lower(), [])
        )

    def _is(self, peer, end):
        ((kind, rule),) = peer.items()
        if kind == "podSelector":
            return end in self.selected(rule)
        if kind == "namespaceSelector":
            return isinstance(end, dict) and selects(rule, end)
        if not isinstance(end, ipaddress.IPv4Address):
            return False
        inside, *excepted = (end in ipaddress.ip_network(one) for one in [rule["cidr"], *rule.get("except", [])])
        return inside and not any(excepted)

    def _data(self, kind, name, optional=False):
        found = [one["data"] for one in self.all(kind) if one["metadata"]["name"] == name]
        assert found or optional, f"no {kind} {name}"
        data = found[0] if found else {}
        return {key: base64.b64decode(it).decode() for key, it in data.items()} if kind == "Secret" else data
