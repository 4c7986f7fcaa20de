"""A web server on loopback that records its requests."""

import contextlib
import threading
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    method: str
    target: str
    headers: Message
    body: bytes


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.requests.append(Request(self.command, self.path, self.headers, body))
        if reply := self.server.replies.pop(0) if self.server.replies else (200, {}, b"ok"):
            status, headers, content = reply
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                for chunk in [content] if isinstance(content, bytes) else content:
                    self.wfile.write(chunk)

    do_GET = do_POST = answer

    def log_message(self, *_):
        pass


class Site(ThreadingHTTPServer):
    """Gives each of `replies` once, as (status, headers, body), and then "ok". None hangs up with no answer."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.replies = []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
