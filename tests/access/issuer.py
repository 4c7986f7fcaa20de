"""An identity provider on loopback: it publishes a JWKS, and signs tokens."""

import contextlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
from cryptography.hazmat.primitives.asymmetric import ec


class Issuer:
    def __init__(self):
        self.keys = {}
        self.published = []
        self.fetches = 0
        self.down = False
        self.answering = threading.Event()
        self.answering.set()
        self.add_key("first")

    def add_key(self, id, key=None, algorithm="ES256", **fields):
        key = key or ec.generate_private_key(ec.SECP256R1())
        self.keys[id] = key, algorithm
        jwk = jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), as_dict=True)
        self.published.append({**jwk, "kid": id, **fields})

    def claims(self, **changes):
        usual = {"iss": "https://login.test", "aud": "stepwell", "exp": time.time() + 600}
        claims = usual | {"tenant": "acme", "sub": "ann"} | changes
        return {name: value for name, value in claims.items() if value is not None}

    def token(self, kid="first", **changes):
        return jwt.encode(self.claims(**changes), *self.keys[kid], headers={"kid": kid})


@contextlib.contextmanager
def issuing():
    issuer = Issuer()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            issuer.fetches += 1
            issuer.answering.wait()
            self.send_response(503 if issuer.down else 200)
            self.end_headers()
            self.wfile.write(json.dumps({"keys": issuer.published}).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{server.server_port}/jwks"
        issuer.settings = {"jwks_url": url, "issuer": "https://login.test", "audience": "stepwell"}
        try:
            yield issuer
        finally:
            issuer.answering.set()
            server.shutdown()
