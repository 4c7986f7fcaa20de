"""What a test that walks every route needs for the streams that never end, and for the routes of other protocols.

Those routes name a thread or a run in the body, so an empty one would be turned away before any check of access.
"""

import json
import re
import uuid

_HEADERS = {"Accept": "application/json, text/event-stream", "A2A-Version": "1.0"}
_CHANNELS = ["values", "updates", "messages", "tools", "lifecycle", "input", "checkpoints", "tasks", "custom"]


def reads(route, agent, thread, run):
    """Gives the messages that read the thread or the run, or none if the route is not of another protocol."""
    if route.endswith("/stream/events"):
        return [{"channels": _CHANNELS}]
    if route == "POST /mcp":
        return [_rpc("tools/list"), _call_tool(agent, resume={"run_id": run})]
    if route.startswith("POST /a2a"):
        return [_rpc("GetTask", id=run), _rpc("ListTasks", contextId=thread, includeArtifacts=True)]
    return []


def changes(route, agent, thread, run):
    """Gives the messages that start a run in the thread, or that answer or cancel the run."""
    if route.endswith("/commands"):
        return [
            {"id": 1, "method": "run.start", "params": {"assistant_id": agent, "input": {}}},
            {"id": 2, "method": "input.respond", "params": {"interrupt_id": "a" * 32, "response": "yes"}},
        ]
    if route == "POST /mcp":
        return [_call_tool(agent, session_id=thread), _call_tool(agent, resume={"run_id": run, "answer": "yes"})]
    if route.startswith("POST /a2a"):
        return [_send({"data": {}}, contextId=thread), _send({"text": "yes"}, taskId=run), _rpc("CancelTask", id=run)]
    return []


def answer_to(http, method, url, body):
    """Gives the status and the text. Of a thread's stream, that goes up to the end of one run."""
    if method == "GET" and re.fullmatch("/threads/[^/]+/stream", url):
        headers, is_last = {"Last-Event-ID": "-"}, lambda line: "run_done" in line
    elif url.endswith("/stream/events"):
        headers, is_last = {}, _ends_a_run
    else:
        answer = http.request(method, url, json=body, headers=_HEADERS)
        return answer.status_code, answer.text
    lines = []
    with http.stream(method, url, json=body, headers=headers) as answer:
        for line in answer.iter_lines():
            lines.append(line)
            if is_last(line):
                break
    return answer.status_code, "\n".join(lines)


def _ends_a_run(line):
    match line.startswith("data:") and json.loads(line.removeprefix("data:")):
        case {"method": "lifecycle", "params": {"namespace": [], "data": {"event": status}}}:
            return status in ("completed", "failed", "interrupted")
    return False


def _rpc(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def _call_tool(name, **arguments):
    return _rpc("tools/call", name=name, arguments=arguments, _meta={"progressToken": 1})


def _send(part, **ids):
    return _rpc("SendMessage", message={"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "parts": [part], **ids})
