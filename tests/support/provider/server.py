"""The local provider's listener, and the steps that every format shares: check, ask the script, count and bill."""

import json
import re
import threading
import time
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from tests.support.provider.billing import LIST_PRICES, Charge, Rates, Tokens
from tests.support.provider.chat_completions import ChatCompletions
from tests.support.provider.embeddings import EmbedContent, Embeddings
from tests.support.provider.generate_content import GenerateContent
from tests.support.provider.messages import AnthropicMessages
from tests.support.provider.responses import Responses
from tests.support.provider.script import HttpError, Messages, Reply, Request, arguments_of, words

_FILE = re.compile(r'"type": "(?:file|input_file|document|image|image_url|input_image)"|"(?:inline|file)_?[dD]ata": \{')


class LocalProvider:
    """Serves every format on one port, from one script.

    `script` takes a request's `Messages`, whose `request` has the rest. It gives text, a tool call, a list of them,
    a Reply or an HttpError, and may block. Embeddings do not ask it. A test may set any attribute at any time.
    """

    def __init__(self, script=lambda _: "Hello", *, report_usage=True, window=None, file_tokens=0):
        self.script = script
        self.report_usage = report_usage
        self.window = window
        """A request with more input tokens than this is refused, in its provider's words."""
        self.file_tokens = file_tokens
        """What each attached document or image counts as."""
        self.keeps_alive = False
        """It speaks HTTP/1.1, as real providers do. A client whose connection is kept must stay on one event loop."""
        self.deployments = {}
        """The model behind each Azure deployment or alias. Any other is named for its model."""
        self.prices = dict(LIST_PRICES)
        self.rules = []
        """More rules: each takes a Request, and gives the message of a 400, or None."""
        self.formats = [
            *(ChatCompletions(), Responses(), Embeddings()),
            *(AnthropicMessages(), GenerateContent(), EmbedContent()),
        ]
        self.reset()

    def reset(self):
        self.received = []
        """Every Request."""
        self.requests = []
        """The body of every request."""
        self.refusals = []
        """Why each request that broke a rule, or overflowed the window, got a 400."""
        self.bill = []
        self.connections = set()
        """The address of each connection that has brought a request."""

    def answer(self, *replies):
        """Forget what has happened, and give these replies in turn. The last one repeats."""
        self.reset()
        remaining = iter(replies)
        self.script = lambda _: next(remaining, replies[-1])

    @property
    def total_tokens(self):
        return sum(charge.tokens.total for charge in self.bill)

    @property
    def usd(self):
        return sum(charge.usd for charge in self.bill)

    @property
    def url(self):
        """The base URL for OpenAI's SDK. Azure's, Anthropic's and Google's take `origin`."""
        return f"{self.origin}/v1"

    @property
    def env(self):
        """The variables that point each SDK's and integration's default client here."""
        return {
            **dict.fromkeys(["OPENAI_BASE_URL", "OPENAI_API_BASE"], self.url),
            **dict.fromkeys(["ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL", "GOOGLE_GEMINI_BASE_URL"], self.origin),
            **dict.fromkeys(["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY"], "unused"),
        }

    def __enter__(self):
        self._http = _Listener(("127.0.0.1", 0), _Handler)
        self._http.provider = self
        self.origin = f"http://127.0.0.1:{self._http.server_port}"
        self._thread = threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()
        self._thread.join()

    def count_input(self, messages):
        """By a rule that no estimate of ours shares, so that equal figures show that they came from here."""
        text = json.dumps(messages)
        return 100 + len(text.split()) + self.file_tokens * len(_FILE.findall(text))

    def respond(self, api, request):
        """Give a dict for a whole reply, or the lines of each server-sent event."""
        self.received.append(request)
        self.requests.append(request.body)
        if problem := next(api.problems(request), None) or next(filter(None, (r(request) for r in self.rules)), None):
            self._refuse(HttpError(400, problem))
        if isinstance(api, Embeddings | EmbedContent):
            tokens = Tokens(api.count(request))
            self._charge(request, tokens, ())
            return api.whole(request, tokens)
        messages = Messages(api.messages(request), request)
        read = self.count_input(messages)
        if self.window and read > self.window:
            self._refuse(api.overflow(read, self.window))
        reply = _as_reply(self.script(messages))
        if reply.error and not request.streamed:
            raise reply.error
        reply = _within(api.max_output(request), replace(reply, tokens=reply.tokens or _count(read, reply)))
        reply = replace(reply, tier=reply.tier or api.tier(request))
        if not reply.error or reply.text or reply.tool_calls or reply.reasoning:
            self._charge(request, reply.tokens, (reply.tier, request.body.get("inference_geo")))
        if not self.report_usage:
            reply = replace(reply, tokens=None)
        if request.streamed:
            return _after(reply.silence, api.events(request, reply))
        time.sleep(reply.silence)
        return api.whole(request, reply)

    def _refuse(self, error):
        self.refusals.append(error.message)
        raise error

    def _charge(self, request, tokens, tiers):
        self.bill.append(Charge(request.model, tokens, self.prices.get(request.model, Rates(0)).price(tokens, tiers)))


def _as_reply(given):
    match given:
        case HttpError():
            raise given
        case str():
            return Reply(given)
        case dict():
            return Reply(tool_calls=[given])
        case list():
            return Reply(tool_calls=given)
    return given


def _count(read, reply):
    thought = len(words(reply.reasoning))
    wrote = len(words(reply.text)) + sum(5 + len(words(arguments_of(call))) for call in reply.tool_calls)
    return Tokens(read, 3 + wrote + thought, reasoning=thought)


def _within(limit, reply):
    """Cut a reply off where it reaches the request's limit on output."""
    tokens = reply.tokens
    if not limit or tokens.output <= limit:
        return reply

    def cut(text):
        return text and text[: len(text) * limit // tokens.output]

    calls = [call | {"raw": cut(arguments_of(call)) or "{"} for call in reply.tool_calls]
    used = replace(tokens, output=limit, reasoning=min(limit, tokens.reasoning))
    return replace(reply, text=cut(reply.text), tool_calls=calls, finish="length", tokens=used)


def _after(silence, events):
    time.sleep(silence)
    yield from events


class _Listener(ThreadingHTTPServer):
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        provider, path = self.server.provider, unquote(urlsplit(self.path).path)
        provider.connections.add(self.client_address)
        self.close_connection = not provider.keeps_alive
        self.protocol_version = "HTTP/1.0" if self.close_connection else "HTTP/1.1"
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        routes = ((api, found) for api in provider.formats if (found := re.fullmatch(api.path, path)))
        api, route = next(routes, (None, None))
        if api is None:
            self._send(404, {"error": {"message": f"no route {path}"}})
            return
        name = route.groupdict().get("model") or body.get("model")
        streamed = bool(body.get("stream")) or ":stream" in path
        request = Request(api.name, provider.deployments.get(name, name), self.path, self.headers, body, streamed)
        try:
            response = provider.respond(api, request)
        except HttpError as error:
            self._send(error.status, api.error(error), error.headers)
            return
        if isinstance(response, dict):
            self._send(200, response)
            return
        self._begin(200, {"Content-Type": "text/event-stream"})
        for event in response:
            self._write(f"{event}\n\n".encode())
        self._write(b"")

    def _send(self, status, body, headers=None):
        self._begin(status, {"Content-Type": "application/json"} | (headers or {}))
        self._write(json.dumps(body).encode())
        self._write(b"")

    def _write(self, data):
        self.wfile.write(data if self.close_connection else b"%x\r\n%b\r\n" % (len(data), data))

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        if not self.close_connection:
            self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()

    def log_message(self, *_):
        pass
