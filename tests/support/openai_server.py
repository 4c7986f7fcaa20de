"""A loopback server for OpenAI's chat completions, so that tests exercise the real client with a scripted model."""

import json
import re
import threading
import uuid
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Reply:
    text: str | None = None
    tool_calls: list = field(default_factory=list)
    """Each is `{"name": ..., "args": {...}}`, as `tool_call` makes it, and may have an `id`, or `raw` arguments."""
    finish: str | None = None


@dataclass
class HttpError(Exception):
    status: int
    message: str = "the script says so"


class OpenAIServer:
    """`script` takes a request's messages, as dicts. It gives text, a tool call, a list of them, a Reply or an
    HttpError.

    `requests` holds the body of every request, `usage` every usage figure sent, and `refusals` why each request that
    broke the pairing rules got a 400.
    """

    def __init__(self, script, *, report_usage=True):
        self.script = script
        self.report_usage = report_usage
        self.requests = []
        self.usage = []
        self.refusals = []

    def __enter__(self):
        self._http = _Listener(("127.0.0.1", 0), _Handler)
        self._http.api = self
        self.url = f"http://127.0.0.1:{self._http.server_port}/v1"
        self._thread = threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()
        self._thread.join()

    @property
    def env(self):
        """The variables that point a default ChatOpenAI at this server."""
        return {"OPENAI_BASE_URL": self.url, "OPENAI_API_BASE": self.url, "OPENAI_API_KEY": "unused"}

    @property
    def total_tokens(self):
        return sum(usage["total_tokens"] for usage in self.usage)

    def answer(self, messages):
        if problem := pairing_problem(messages):
            self.refusals.append(problem)
            raise HttpError(400, problem)
        match reply := self.script(messages):
            case HttpError():
                raise reply
            case str():
                reply = Reply(reply)
            case dict():
                reply = Reply(tool_calls=[reply])
            case list():
                reply = Reply(tool_calls=reply)
        calls = [
            {
                "id": call.get("id") or f"call_{uuid.uuid4().hex}",
                "type": "function",
                "function": {"name": call["name"], "arguments": call.get("raw") or json.dumps(call["args"])},
            }
            for call in reply.tool_calls
        ]
        return {"role": "assistant", "content": reply.text} | ({"tool_calls": calls} if calls else {}), reply.finish

    def count(self, messages, answer):
        """By a rule that no estimate of ours shares, so that equal figures show that they came from here."""
        if not self.report_usage:
            return {}
        read, written = 100 + len(json.dumps(messages).split()), 10 + len(json.dumps(answer).split())
        usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
        self.usage.append(usage)
        return {"usage": usage}


def pairing_problem(messages):
    """Each tool call must be answered exactly once, by the tool messages that directly follow it."""
    unanswered = []
    for position, message in enumerate(messages):
        if message["role"] == "tool":
            if message.get("tool_call_id") not in unanswered:
                return f"messages[{position}] is a tool message that answers no open tool call"
            unanswered.remove(message["tool_call_id"])
        elif unanswered:
            return f"messages[{position}] comes before the answers to the tool calls {unanswered}"
        elif message.get("tool_calls") == []:
            return f"messages[{position}] has an empty list of tool calls"
        else:
            unanswered = [call["id"] for call in message.get("tool_calls") or ()]
    return f"the tool calls {unanswered} have no answer" if unanswered else None


class _Listener(ThreadingHTTPServer):
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        api = self.server.api
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        api.requests.append(request)
        try:
            if self.path != "/v1/chat/completions":
                raise HttpError(404, f"no route {self.path}")
            answer, finish = api.answer(request["messages"])
        except HttpError as error:
            kind = "invalid_request_error" if error.status < 500 else "server_error"
            self._send(error.status, {"error": {"message": error.message, "type": kind, "param": None, "code": None}})
            return
        head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": 0, "model": request["model"]}
        finish = finish or ("tool_calls" if "tool_calls" in answer else "stop")
        if not request.get("stream"):
            choice = {"index": 0, "message": answer, "finish_reason": finish}
            usage = api.count(request["messages"], answer)
            self._send(200, head | {"object": "chat.completion", "choices": [choice]} | usage)
            return
        chunks = [{"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in _deltas(answer)]
        chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
        wants_usage = (request.get("stream_options") or {}).get("include_usage")
        if wants_usage and (usage := api.count(request["messages"], answer)):
            chunks.append({"choices": []} | usage)
        self._begin(200, "text/event-stream")
        for chunk in chunks:
            self.wfile.write(f"data: {json.dumps(head | {'object': 'chat.completion.chunk'} | chunk)}\n\n".encode())
        self.wfile.write(b"data: [DONE]\n\n")

    def _send(self, status, body):
        self._begin(status, "application/json")
        self.wfile.write(json.dumps(body).encode())

    def _begin(self, status, content_type):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.end_headers()

    def log_message(self, *_):
        pass


def _deltas(answer):
    yield {"role": "assistant", "content": ""}
    for word in re.findall(r"\S+\s*|\s+", answer["content"] or ""):
        yield {"content": word}
    for index, call in enumerate(answer.get("tool_calls", ())):
        yield {"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]}
        for piece in re.findall(r".{1,8}", call["function"]["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}
