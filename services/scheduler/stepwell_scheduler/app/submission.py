"""Checks a client's request for a run, and turns it into what state stores."""

import hashlib
import json
import math
import uuid

from google.protobuf.duration_pb2 import Duration
from opentelemetry import trace

from stepwell._auth.principal import Principal
from stepwell._config import Settings
from stepwell._wire import ids, user_json
from stepwell._wire.priorities import check_priority
from stepwell.errors import InvalidArgument
from stepwell.v1.assistant_pb2 import Assistant
from stepwell.v1.run_pb2 import Run
from stepwell.v1.run_state_pb2 import AcceptRunRequest, RunSpec
from stepwell.v1.scheduler_pb2 import IF_BUSY_STEER, IfBusy, SubmitRunRequest
from stepwell_scheduler.app.webhook_targets import targets_for
from stepwell_scheduler.context.secrets import seal
from stepwell_scheduler.engine.run_config import check_config
from stepwell_scheduler.engine.users import identity_of
from stepwell_scheduler.storage import attributes

_MAX_DAYS = 3650
_MAX_STEER_BYTES = 2**20


def as_accept_request(
    request: SubmitRunRequest, caller: Principal, settings: Settings, assistant: Assistant
) -> AcceptRunRequest:
    """`assistant` is the one that the request names."""
    user = ids.check_id("the user", request.user_id or caller.user)
    request_id = ids.check_id("the request id", request.request_id) or uuid.uuid4().hex
    session = ids.check_id("the session", request.session_id) or ids.derive_session_id(caller.tenant, user, request_id)
    check_priority(request.priority)
    if request.if_busy not in IfBusy.values():
        raise InvalidArgument(f"if_busy is {request.if_busy}; choose from: enqueue, reject, interrupt, rollback, steer")
    spec = RunSpec(input_json=_checked("the input", request.input_json), role=caller.tool_role, stream=request.stream)
    spec.node_events = request.node_events
    if request.if_busy == IF_BUSY_STEER:
        if request.delay.ToNanoseconds():
            raise InvalidArgument("a steer is for the run that is under way now, so it cannot have a delay")
        user_json.check_size("a steer", spec.input_json, _MAX_STEER_BYTES)
        spec.steers = True
    spec.submitter.CopyFrom(identity_of(caller))
    if request.HasField("context_json"):
        spec.context_json = _checked("the context", request.context_json)
    if request.HasField("config_json"):
        check_config(request.config_json, user)
        spec.config_json = request.config_json.removeprefix("\ufeff")
    if request.HasField("timeout") and request.timeout.ToNanoseconds() <= 0:
        raise InvalidArgument("the timeout must be above 0; leave it out for none")
    limits = (
        _milliseconds("the timeout", request.timeout),
        math.ceil(1000 * (settings.agents[assistant.agent].timeout or 0)),
    )
    run_id = ids.derive_run_id(caller.tenant, session, request_id)
    spec.sealed_secrets = seal(request.secrets, run_id, settings.secrets_key)
    # The fingerprint is stored, and a repeat may bring a fresher token.
    request.ClearField("secrets")
    accept = AcceptRunRequest(
        tenant=caller.tenant,
        run=Run(id=run_id, agent=assistant.agent, session_id=session, user_id=user, priority=request.priority),
        spec=spec,
        fingerprint=hashlib.blake2b(request.SerializeToString(deterministic=True), digest_size=8).hexdigest(),
        if_busy=request.if_busy,
        webhooks=targets_for(request.webhook_url, caller, settings),
        # An end user who guesses a request id can work out the session's id, and take it first.
        only_own_session=not request.session_id or caller.owner_of(session) == caller.end_user != "",
        delay_ms=_milliseconds("the delay", request.delay),
        timeout_ms=min(filter(None, limits), default=0),
    )
    if settings.auth.path and caller.end_user:
        # The handlers will look for what they have put in the run's metadata in that of a session that it starts.
        metadata = json.loads(spec.config_json or "{}").get("metadata", {})
        attributes.check_count(len(metadata))
        for name, value in metadata.items():
            accept.first_attributes[name].value_json = json.dumps(value, ensure_ascii=False)
            attributes.check_attribute(name, accept.first_attributes[name])
    if not assistant.system:
        # A copy, kept apart from what the caller gave, which a resume may replace and an end user's guard screens.
        accept.spec.assistant.CopyFrom(assistant)
        accept.run.assistant_id, accept.run.assistant_version = assistant.id, assistant.version
    if (span := trace.get_current_span().get_span_context()).is_valid:
        accept.run.trace_id, accept.parent_span_id = f"{span.trace_id:032x}", f"{span.span_id:016x}"
    return accept


def _checked(field: str, text: str) -> str:
    user_json.parse(field, text)
    return text.removeprefix("\ufeff")


def _milliseconds(field: str, duration: Duration) -> int:
    if not 0 <= duration.ToNanoseconds() <= _MAX_DAYS * 86_400 * 10**9:
        raise InvalidArgument(f"{field} must be from 0 to {_MAX_DAYS} days")
    return -(-duration.ToNanoseconds() // 10**6)
