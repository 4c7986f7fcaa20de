"""A cluster's network, on loopback: an address for each pod, and a DNS server for the headless services."""

import contextlib
import itertools
import random
import socket
import socketserver
import struct
import threading
from collections import defaultdict

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

_TYPE_A = b"\0\1"


class Network(socketserver.UDPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Query)
        self.names = defaultdict(list)
        """The addresses of each service's pods."""
        # Linux answers on all of 127/8, so every pod can have its usual ports, whatever else runs here.
        self._subnet = "127.{}.{}".format(*random.SystemRandom().sample(range(1, 255), 2))
        self._hosts = itertools.count(1)

    def new_address(self):
        return f"{self._subnet}.{next(self._hosts)}"

    def target(self, address):
        """A gRPC target that looks up the host of `address` here."""
        return f"dns://127.0.0.1:{self.server_address[1]}/{address}"


class _Query(socketserver.BaseRequestHandler):
    def handle(self):
        query, link = self.request
        labels, at = [], 12
        while length := query[at]:
            labels.append(query[at + 1 : at + 1 + length].decode().lower())
            at += 1 + length
        found = list(self.server.names.get(".".join(labels), [])) if query[at + 1 : at + 3] == _TYPE_A else []
        header = query[:2] + struct.pack("!5H", 0x8580, 1, len(found), 0, 0)
        # Each answer points at the question's name, and may not be cached.
        answers = (struct.pack("!3HIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(one) for one in found)
        link.sendto(header + query[12 : at + 5] + b"".join(answers), self.client_address)


@contextlib.contextmanager
def network():
    with Network() as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def is_serving(address, service=""):
    """What the kubelet's gRPC probe asks, with no TLS and no credential."""
    with grpc.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)]) as channel:
        try:
            reply = HealthStub(channel).Check(HealthCheckRequest(service=service), timeout=5)
        except grpc.RpcError:
            return False
    return reply.status == HealthCheckResponse.SERVING
