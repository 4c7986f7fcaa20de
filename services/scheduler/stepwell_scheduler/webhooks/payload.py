"""A webhook's body and its Standard Webhooks headers."""

from datetime import UTC, datetime
from typing import Any

import orjson
from standardwebhooks import Webhook

from stepwell._wire.assistants import assistant_id_of
from stepwell._wire.names import name_of
from stepwell.v1.outbox_pb2 import TakenWebhook
from stepwell.v1.run_pb2 import RunReason, RunState
from stepwell.v1.run_state_pb2 import ReadRunResponse
from stepwell_scheduler.app.segments import Segment, labels_of, status_of
from stepwell_scheduler.storage.details import as_interrupts

MAX_VALUES_BYTES = 2**20


def make_body(taken: TakenWebhook, found: ReadRunResponse) -> bytes:
    """`found` is empty if the run has been deleted. What it says is used only if the run has not moved on."""
    webhook, run = taken.webhook, found.run.run
    current = (run.segment, run.state) == (webhook.segment, webhook.state)
    state = name_of(RunState.DESCRIPTOR, webhook.state)
    has_values = current and run.output_json and len(run.output_json.encode()) <= MAX_VALUES_BYTES
    body: dict[str, Any] = {
        "type": f"run.{state.lower()}",
        "timestamp": webhook.create_time.ToDatetime(UTC),
        "data": {
            "tenant": taken.tenant,
            "run_id": webhook.run_id,
            "segment": webhook.segment,
            "session_id": webhook.session_id,
            "agent": webhook.agent,
            "user_id": run.user_id or None,
            "state": state,
            "reason": name_of(RunReason.DESCRIPTOR, webhook.reason) or None,
            "interrupts": as_interrupts(found.run.questions if current else ()),
        },
        # Where a receiver that was written for LangGraph's server looks.
        "run_id": Segment(webhook.session_id, webhook.run_id, webhook.segment).id,
        "thread_id": webhook.session_id,
        "assistant_id": assistant_id_of(webhook),
        "status": status_of(webhook.state, webhook.reason),
        "metadata": labels_of(found, webhook.segment).get("metadata", {}),
        "values": orjson.Fragment(run.output_json) if has_values else None,
        "error": {"error": run.error.type, "message": run.error.message} if current and run.error.type else None,
    }
    return orjson.dumps(body)


def sign(id: str, body: bytes, keys: list[bytes]) -> dict[str, str]:
    now = datetime.now(UTC)
    return {
        "content-type": "application/json",
        "user-agent": "stepwell",
        "webhook-id": id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": " ".join(Webhook(key).sign(id, now, body.decode()) for key in keys),
    }
