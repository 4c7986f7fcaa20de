"""Walks the RPCs that the protos declare, on every process that serves them, so that a new one is tested unasked."""

import collections
import importlib
import json
import pkgutil
import threading
import uuid
from typing import NamedTuple

import grpc
import pytest
from google.protobuf.message_factory import GetMessageClass
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

import stepwell.v1 as protos
from stepwell import Client
from stepwell._auth.dialer import CALLER_HEADER, Dialer
from stepwell._wire.rpcs import path_of
from stepwell._wire.status import from_rpc_error
from stepwell.errors import PermissionDenied
from stepwell.v1 import budget_pb2, session_pb2, usage_pb2
from tests.access.conftest import NOWHERE
from tests.support.checks import nonempty
from tests.support.waiting import until

FILES = [
    importlib.import_module(f"stepwell.v1.{module.name}").DESCRIPTOR
    for module in pkgutil.iter_modules(protos.__path__)
    if module.name.endswith("_pb2")
]
SERVICES = {service.full_name: service for file in FILES for service in file.services_by_name.values()}
MARK = "for-anns-eyes"

# Written apart from the services' own table. An RPC that is in neither set is open to any caller of a tenant.
FOR_APPROVERS = {"DecideApproval", "SettleToolCall"}
FOR_ADMINS = {"ListToolLimits", "RegisterTool", "UnregisterTool", "SetBudget", "ResetBreaker"}
FOR_ADMINS |= {"GetRecording", "CreateKey", "ListKeys", "RevokeKey", "ListWebhooks", "RetryWebhook"}
FOR_ADMINS |= {"ExportUser", "EraseUser", "IndexItems", "ListUnfinishedRuns", "ReadStoredData", "ListVersions"}
ONLY_NARROW = {"request_id", "new_session_id", "step_id", "short_id", "latest_checkpoint_id"}
"""The ids that a request needs no value for, since they lead to nothing that its other fields do not."""
FOR_OPERATORS = {"ImportThread", "ImportItems"}


class Rpc(NamedTuple):
    process: str
    channel: grpc.Channel
    method: object
    public: bool

    def __repr__(self):
        return f"{self.method.name} on {self.process}"

    def call(self, key, request=None, *headers):
        """The error's reason or "OK", and all that came back, as text."""
        method, metadata = self.method, [*([("authorization", f"Bearer {key}")] if key else []), *headers]
        data = request.SerializeToString() if request else b""
        try:
            call = self.channel.stream_stream(path_of(method))(iter([data]), metadata=metadata, timeout=60)
            return "OK", "".join(str(GetMessageClass(method.output_type).FromString(reply)) for reply in call)
        except grpc.RpcError as error:
            cause = from_rpc_error(error, self.process)
            return cause.reason, str(cause)

    def requests(self, values):
        """Its request with the values that it has fields for; for a budget, one for each scope."""
        make, fields = GetMessageClass(self.method.input_type), self.method.input_type.fields_by_name
        ids = {name for name in fields if name.endswith("_id")} - ONLY_NARROW - {"settings_run_id"}
        assert not values or ids <= values.keys(), f"give this walk a value for each of {ids}, to try {self}"
        given = {name: value for name, value in values.items() if name in fields}
        if "short_id" in fields and values:
            return [make(**given), make(short_id=values["run_id"][:8])]
        if "agent" in given and "assistant_id" in given:
            made = [make(**given | {"assistant_id": ""}), make(**given)]
            if "settings_run_id" in fields:
                made.append(make(agent=given["agent"], input_json="{}", settings_run_id=values["run_id"]))
            return made
        if "by" in fields:
            return [make(**given), make(**given, by=usage_pb2.UsageKey.values()[1:])]
        if "scope" in fields and values:
            owners = [values["run_id"], values["session_id"], values["user_id"] or "ann", "clerk", ""]
            scopes = budget_pb2.BudgetScope.values()[1:]
            return [make(**given, scope=scope, id=id) for scope, id in zip(scopes, owners, strict=True)]
        return [make(**given)]


@pytest.fixture(scope="module")
def rpcs(stepwell, bare, tls):
    addresses = {one["service"]: one["address"] for one in stepwell.processes()}
    channels = {name: Dialer(tls=tls).blocking_channel(at) for name, at in (addresses | {"bare": bare}).items()}
    served = {name: set(ProtoReflectionDescriptorDatabase(one).get_services()) for name, one in channels.items()}
    # Users serve that one themselves.
    assert SERVICES.keys() - set().union(*served.values()) == {"stepwell.v1.ToolProviderService"}
    public = served["scheduler"] - {"stepwell.v1.RelayService", "stepwell.v1.BatchService"}
    yield [
        Rpc(process, channels[process], method, public=name in public)
        for process, names in served.items()
        for name in sorted(names & SERVICES.keys())
        for method in SERVICES[name].methods
    ]
    for channel in channels.values():
        channel.close()


@pytest.fixture(scope="module")
def anns(stepwell, tls):
    """Something of every kind, each marked, that belongs to one user of one tenant."""
    tenant, session = uuid.uuid4().hex, uuid.uuid4().hex
    admin_key, _ = stepwell.client.create_key(tenant=tenant, role="admin")
    key, record = stepwell.client.create_key(tenant=tenant, user="ann", name=MARK)
    with Client(stepwell.address, key, tls=tls) as ann, Client(stepwell.address, admin_key, tls=tls) as admin:
        ann.session(session).set_attributes({"topic": MARK})
        run = admin.submit("clerk", {"messages": [f"archive,pay {MARK}"]}, session=session, user="ann", webhook=NOWHERE)
        run = ann.run(run.id)
        assert run.wait(60).reason == "APPROVAL"
        assert run.trace().steps
        direct = [ann.call_tool(tool, {"text": MARK}).call for tool in ("archive", "pay")]
        for scope, id in (("run", run.id), ("session", session), ("user", "ann")):
            admin.set_budget(scope, id, tokens=777_777_777)
        checkpoint = ann.session(session).state().checkpoint.id
        common = {"tenant": tenant, "session_id": session, "checkpoint_id": checkpoint, "key_id": record.id}
        common["webhook_id"] = until(lambda: list(admin.webhooks()))[0].id
        common["assistant_id"] = ann.create_assistant("clerk", name=MARK).id
        common["cron_id"] = ann.create_cron("clerk", "0 0 29 2 *", session=session, metadata={"topic": MARK}).id
        things = [{**common, "run_id": one.run_id, "call_id": one.id} for one in (*run.calls(), *direct)]

        def snapshot():
            kept = ann.session(session).export(), list(admin.approvals()), list(admin.api_keys()), ann.budget("user")
            kept += (list(admin.webhooks()), list(admin.assistants(user="ann")), list(admin.crons()))
            return repr([*kept, [one.id for one in ann.sessions()], [one.id for one in ann.runs()]])

        yield Owner(tenant, key, admin_key, things, snapshot)


class Owner(NamedTuple):
    tenant: str
    key: str
    admin_key: str
    things: list
    snapshot: object

    def shown_in(self, text, request):
        """What of the owner's is in an answer, other than by repeating the request."""
        ids = {value for thing in self.things for value in thing.values()} - {self.tenant}
        return [one for one in (MARK, "777777777", '"ann"', *ids) if one in text and one not in str(request)]


REST = {"agent": "clerk", "input_json": '{"messages": ["whoami"]}', "values_json": "{}", "approve": True, "tokens": 1}
REST |= {"update_mask": {"paths": ["enabled"]}}
REST |= {"result": "forged", "attributes": {"topic": session_pb2.Attribute(value_json="1")}}


@pytest.fixture
def is_new():
    """Most RPCs have few of the fields, so different values often make the same request."""
    tried = collections.defaultdict(list)

    def check(rpc, request):
        tried[rpc].append(request)
        return tried[rpc].count(request) == 1

    return check


def test_a_scheduler_without_the_agent_takes_a_cron_that_still_stops_with_its_key(stepwell, bare, tls, tenant):
    key, record = stepwell.client.create_key(tenant=tenant, user="ann")
    with Client(bare, key, tls=tls) as ann, Client(bare, stepwell.key(tenant=tenant), tls=tls) as backend:
        cron = ann.create_cron("clerk", "0 0 29 2 *")
        assert backend.update_cron(cron.id, timezone="Asia/Tokyo").timezone == "Asia/Tokyo"
        stepwell.client.revoke_key(record.id)

        with pytest.raises(PermissionDenied, match="has been revoked"):
            backend.update_cron(cron.id, enabled=True)


def test_a_call_with_no_valid_credential_is_refused(rpcs, stepwell):
    never_made = stepwell.api_key[:-8] + "0" * 8

    answers = {rpc: {rpc.call(key)[0] for key in ("", never_made)} for rpc in rpcs}

    assert len(answers) > 100
    assert {rpc: reasons for rpc, reasons in answers.items() if reasons != {"UNAUTHENTICATED"}} == {}


def test_a_stranger_is_refused_before_its_request_is_read(rpcs):
    rpc, done = next(one for one in rpcs if one.method.name == "SubmitRun"), threading.Event()

    with pytest.raises(grpc.RpcError) as refusal:
        next(rpc.channel.stream_stream(path_of(rpc.method))(iter(done.wait, True), timeout=30))
    done.set()

    assert refusal.value.code() is grpc.StatusCode.UNAUTHENTICATED


def test_no_clients_credential_opens_an_internal_rpc(rpcs, stepwell, login):
    internal, keys = [rpc for rpc in rpcs if not rpc.public], [stepwell.api_key, login.token(role="service")]

    answers = {rpc: {rpc.call(key)[0] for key in keys} for rpc in internal}

    assert {"Exchange", "RelayHttp", "Commit", "CheckKey", "ExecuteCall"} <= {rpc.method.name for rpc in internal}
    assert {rpc: reasons for rpc, reasons in answers.items() if reasons != {"PERMISSION_DENIED"}} == {}


def test_no_client_can_speak_for_another(rpcs, stepwell):
    claim = CALLER_HEADER, json.dumps(["default", "", "service"]).encode()

    assert [rpc for rpc in nonempty(rpcs) if rpc.call(stepwell.api_key, None, claim)[0] != "PERMISSION_DENIED"] == []


@pytest.mark.parametrize(
    ("role", "closed"), [("caller", FOR_APPROVERS | FOR_ADMINS), ("approver", FOR_ADMINS), ("admin", set())]
)
def test_each_role_opens_its_own_rpcs(rpcs, stepwell, tenant, role, closed):
    key, public = stepwell.key(tenant=tenant, role=role), [rpc for rpc in rpcs if rpc.public]

    refused = [rpc for rpc in public if rpc.call(key)[0] == "PERMISSION_DENIED"]

    assert refused == [rpc for rpc in nonempty(public) if rpc.method.name in closed | FOR_OPERATORS]


def test_the_walk_does_see_what_a_caller_may_see(rpcs, anns):
    reads = [rpc for rpc in rpcs if rpc.public and rpc.method.name.startswith(("Get", "List", "Wa", "Export"))]
    nothing_of_a_user = {"GetRing", "ListVersions", "ListTools", "ListToolLimits", "GetSessionStorage"}
    nothing_of_a_user.add("GetAssistantGraph")
    # These need a namespace. tests/store tries them as another user and as another tenant.
    nothing_of_a_user |= {"GetItem", "ListItemNamespaces"}

    def shows_something(rpc):
        key = anns.admin_key if rpc.method.name in FOR_ADMINS else anns.key
        user = {"user_id": "ann" if rpc.method.name == "ExportUser" else ""}
        requests = (request for thing in anns.things for request in rpc.requests(thing | user))
        return any(anns.shown_in(rpc.call(key, request)[1], request) for request in requests)

    assert {rpc.method.name for rpc in reads if not shows_something(rpc)} == nothing_of_a_user


@pytest.mark.parametrize(
    ("field", "value", "complaint"), [("page_token", "?", "page_token '?' is malformed"), ("page_size", -1, "negative")]
)
def test_every_list_refuses_a_bad_page_in_the_same_words(rpcs, anns, field, value, complaint):
    lists = [rpc for rpc in rpcs if rpc.public and field in rpc.method.input_type.fields_by_name]
    values = anns.things[0] | {"user_id": "", field: value}

    answers = {rpc: rpc.call(anns.admin_key, rpc.requests(values)[0]) for rpc in lists}

    assert {"ListApprovals", "ListHistory", "ListRuns"} <= {rpc.method.name for rpc in lists}
    assert {rpc: one for rpc, one in answers.items() if one[0] != "INVALID_ARGUMENT" or complaint not in one[1]} == {}


@pytest.mark.parametrize("stranger", ["another tenant's admin", "a namesake in another tenant", "another user"])
def test_a_stranger_sees_and_changes_nothing(rpcs, stepwell, anns, tenant, is_new, stranger):
    key = {
        "another tenant's admin": lambda: stepwell.key(tenant=tenant, role="admin"),
        "a namesake in another tenant": lambda: stepwell.key(tenant=tenant, user="ann"),
        "another user": lambda: stepwell.key(tenant=anns.tenant, user="bob"),
    }[stranger]()
    before, public, shown = anns.snapshot(), [rpc for rpc in rpcs if rpc.public], {}
    own_name = {'"ann"'} if "namesake" in stranger else set()
    attempts = [{}, *(REST | thing | {"user_id": user} for thing in anns.things for user in ("", "ann"))]

    # Requests that name nothing go first, since a stranger's own session may later have the same id.
    for values in attempts:
        for rpc in nonempty(public):
            for request in (one for one in rpc.requests(values) if is_new(rpc, one)):
                mine = {anns.things[0]["session_id"], '"ann"'} if values and stranger != "another user" else own_name
                if found := set(anns.shown_in(rpc.call(key, request)[1], request)) - mine:
                    shown[rpc] = found

    assert shown == {}
    assert anns.snapshot() == before


def test_another_users_things_look_exactly_like_missing_ones(rpcs, stepwell, anns, is_new):
    key, differing = stepwell.key(tenant=anns.tenant, user="bob"), {}

    for thing in anns.things:
        missing = {name: str(uuid.uuid4()) for name in ("run_id", "session_id", "assistant_id", "cron_id")}
        for rpc in (one for one in rpcs if one.public):
            both = (rpc.requests(REST | thing | ids | {"user_id": ""}) for ids in ({}, missing))
            for theirs, absent in zip(*both, strict=True):
                if theirs != absent and is_new(rpc, theirs):
                    answer, expected = rpc.call(key, theirs), rpc.call(key, absent)
                    words = expected[1].replace(missing["run_id"], thing["run_id"])
                    words = words.replace(missing["assistant_id"], thing["assistant_id"])
                    words = words.replace(missing["cron_id"], thing["cron_id"])
                    if answer != (expected[0], words.replace(missing["session_id"], thing["session_id"])):
                        differing[rpc.method.name] = answer[0], expected[0]
                    missing["session_id"] = missing["session_id"] if expected[0] != "OK" else str(uuid.uuid4())

    # These three make a session that is missing.
    assert differing.pop("StartSession") == ("SESSION_EXISTS", "OK")
    assert differing == dict.fromkeys(("SubmitRun", "SetAttributes"), ("SESSION_NOT_FOUND", "OK"))
