"""The example agent on a real model, which `transformers serve` runs on loopback."""

import contextlib
import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from stepwell.testing import Deployment
from tests.support.redis import free_port
from tests.support.waiting import until

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONFIG = Path(__file__).parents[2] / "examples" / "support" / "stepwell.toml"

fetch = build_opener(ProxyHandler({})).open


@pytest.fixture
def model_server():
    port = free_port()
    command = ["transformers", "serve", MODEL, "--host", "127.0.0.1", "--port", str(port), "--device", "cpu"]
    with subprocess.Popen(command) as server:

        def answers():
            assert server.poll() is None, "`transformers serve` ended"
            with contextlib.suppress(OSError), fetch(f"http://127.0.0.1:{port}/health"):
                return True

        try:
            until(answers, timeout=600)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


@pytest.fixture
def relay(model_server):
    """Passes requests on, and keeps the usage that the server reports, for a record that owes nothing to Stepwell."""
    reported = []

    class Relay(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            with fetch(Request(model_server + self.path, body, {"Content-Type": "application/json"})) as response:
                self.send_response(response.status)
                self.send_header("Content-Type", response.headers["Content-Type"])
                self.end_headers()
                for line in response:
                    if line.startswith(b"data: {") and (usage := json.loads(line[6:]).get("usage")):
                        reported.append((usage["prompt_tokens"], usage["completion_tokens"]))
                    self.wfile.write(line)

    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1", reported
        server.shutdown()


@pytest.mark.timeout(1200)
def test_a_streamed_conversation_records_the_usage_that_the_server_reports(relay, tmp_path):
    url, reported = relay
    env = {"STEPWELL_MODEL": f"openai:{MODEL}", "OPENAI_BASE_URL": url, "OPENAI_API_KEY": "unused"}
    with Deployment(CONFIG, env=env | {"SUPPORT_DB": str(tmp_path / "shop.db")}) as stepwell:
        for turn, text in enumerate(["Hello, my name is Ada.", "What is the capital of France?"], 1):
            run = stepwell.client.submit("support", {"messages": [{"role": "user", "content": text}]}, session="chat")
            pieces = [event.text for event in run.events() if event.kind == "TOKEN"]
            result = run.wait()
            assert result.state == "SUCCEEDED", result.error
            (step,) = run.trace().steps
            print(
                f"\n> {text}\n{''.join(pieces)}\n{len(pieces)} pieces, {result.usage}; the server said {reported[-1]}"
            )

            assert len(pieces) > 1
            assert "".join(pieces) == result.output["messages"][-1]["content"] == step.output["content"]
            assert len(step.input) == len(result.output["messages"]) == 2 * turn
            assert (result.usage.input_tokens, result.usage.output_tokens) == reported[turn - 1]
            assert step.usage.total_tokens == sum(reported[turn - 1])
            assert not result.usage.estimated
            assert run.calls() == []
