"""A run that names an assistant, and the ways in that clients have."""

import json

import grpc
import httpx
import pytest
from sqlalchemy import text

from stepwell import errors
from stepwell._auth.dialer import Dialer
from stepwell._cli import execute
from stepwell.v1.scheduler_pb2 import SubmitRunRequest
from stepwell.v1.scheduler_pb2_grpc import SchedulerServiceStub
from tests.assistants.conftest import ECHO
from tests.support.sql import connected

GO = {"do": ""}
PIRATE = {"prompt": "pirate", "tone": "dry"}


@pytest.fixture
def pirate(backend):
    config = {"tags": ["sea"], "recursion_limit": 7}
    return backend.grpc.create_assistant("echo", context=PIRATE, config=config, metadata={"team": "a", "n": 1}).id


def status_of(call, *args, **options):
    with pytest.raises(httpx.HTTPStatusError) as caught:
        call(*args, **options)
    return caught.value.response.status_code


@pytest.mark.parametrize("own", [{"context": {"tone": "warm"}}, {"config": {"configurable": {"tone": "warm"}}}])
def test_an_assistants_settings_go_under_the_runs(backend, pirate, own):
    config = {"recursion_limit": 9, "metadata": {"n": 2}} | own.get("config", {})

    run = backend.grpc.submit(pirate, GO, context=own.get("context"), config=config).wait(60)

    saw = run.output["saw"]
    assert (run.agent, run.assistant, run.assistant_version) == ("echo", pirate, 1)
    assert saw["context"] == {"prompt": "pirate", "tone": "warm"}
    assert saw["configurable"] == saw["context"] | {"user_id": "", "assistant_id": pirate}
    assert (saw["recursion_limit"], saw["metadata"]["team"], saw["metadata"]["n"]) == (9, "a", 2)
    assert "pirate" not in str(backend.sdk.threads.get_state(run.session)["metadata"])


def test_an_assistants_user_counts_only_for_a_run_with_none(backend):
    id = backend.grpc.create_assistant("echo", context={"user_id": "lance"}).id

    seen = [backend.grpc.submit(id, GO, user=user).wait(60).output["saw"] for user in (None, "ann")]

    assert [(saw["context"]["user_id"], saw["configurable"]["user_id"]) for saw in seen] == [
        ("lance",) * 2,
        ("ann",) * 2,
    ]


def test_a_run_keeps_its_version_through_a_pause_and_a_retry(backend, pirate, tmp_path):
    client, input = backend.grpc, {"do": "ask", "marker": str(tmp_path / "failed")}
    run = client.submit(pirate, input, request_id="once")
    assert run.wait(60).state == "PAUSED"

    client.update_assistant(pirate, agent="other", context={"prompt": "poet"})
    assert client.submit(pirate, input, request_id="once").id == run.id
    later = client.submit(pirate, GO).wait(60)
    run.resume("yes")
    assert run.wait(60).state == "FAILED"
    client.delete_assistant(pirate)
    run.retry()

    done = run.wait(60)
    assert (done.agent, done.assistant_version, done.output["saw"]["context"]) == ("echo", 1, PIRATE)
    assert (later.agent, later.assistant_version, later.output["saw"]["context"]) == ("other", 2, {"prompt": "poet"})


@pytest.mark.parametrize("by_name", [False, True])
def test_a_thread_resumes_over_http_after_its_assistant_is_deleted(backend, pirate, by_name):
    sdk, thread, resume = backend.sdk, backend.thread(), {"resume": "yes"}
    sdk.runs.wait(thread, pirate, input={"do": "ask"})
    sdk.assistants.delete(pirate)

    another = sdk.assistants.create("echo")["assistant_id"]
    assert status_of(sdk.runs.wait, thread, another, command=resume) == 409
    assert status_of(sdk.runs.wait, thread, pirate, input=GO) == 404
    saw = sdk.runs.wait(thread, "echo" if by_name else pirate, command=resume, context={"tone": "warm"})["saw"]

    assert saw["context"] == {"prompt": "pirate", "tone": "warm"}
    assert [one["assistant_id"] for one in sdk.runs.list(thread)] == [pirate, pirate]


def test_a_run_from_an_earlier_checkpoint_takes_the_current_version(backend, pirate):
    sdk, thread = backend.sdk, backend.thread()
    sdk.runs.wait(thread, pirate, input=GO)
    earlier = sdk.threads.get_state(thread)["checkpoint"]
    sdk.runs.wait(thread, pirate, input={"do": "ask"})
    sdk.assistants.update(pirate, context={"prompt": "poet"})

    sdk.runs.wait(thread, pirate, checkpoint=earlier)

    assert [run.assistant_version for run in backend.grpc.runs(session=thread)] == [2, 1, 1]


def test_an_agent_and_its_system_assistant_run_with_no_table_of_assistants(backend, stepwell):
    def rename(old, new):
        with connected(stepwell.database_url) as connection:
            connection.execute(text(f"ALTER TABLE {old} RENAME TO {new}"))

    rename("stepwell_state_assistants", "away")
    try:
        seen = [backend.sdk.runs.wait(None, name, input=GO) for name in ("echo", ECHO, ECHO.upper())]
        seen += [backend.grpc.submit(name, GO).wait(60).output for name in ("echo", ECHO)]
    finally:
        rename("away", "stepwell_state_assistants")

    assert [one["saw"]["configurable"]["assistant_id"] for one in seen] == 5 * [ECHO]


def test_threads_are_found_by_an_assistants_id_or_its_agents_name(backend, pirate):
    sdk, plain, custom = backend.sdk, backend.thread(), backend.thread()
    sdk.runs.wait(plain, pirate, input=GO)
    sdk.runs.wait(plain, "echo", input=GO)
    sdk.runs.wait(custom, pirate, input=GO)
    copy = sdk.threads.copy(custom)["thread_id"]
    unused = sdk.threads.create(metadata={"assistant_id": "echo"})["thread_id"]
    edited = sdk.threads.create(graph_id="echo", metadata={"assistant_id": pirate})["thread_id"]
    sdk.threads.update_state(edited, GO, as_node="report")

    def found(**metadata):
        return {one["thread_id"] for one in sdk.threads.search(metadata=metadata)}

    assert found(assistant_id="echo") == found(assistant_id=ECHO) == {plain, unused}
    assert found(assistant_id=pirate) == {custom, copy, edited}
    assert found(graph_id="echo") == {plain, custom, copy, edited}
    assert [sdk.threads.get(one)["metadata"]["assistant_id"] for one in (plain, unused)] == [ECHO, "echo"]
    by_name, by_id = (sdk.threads.get_history(plain, metadata={"assistant_id": one}) for one in ("echo", ECHO))
    assert by_name == by_id != []

    sdk.assistants.delete(pirate, delete_threads=True)

    assert found() == {plain, unused}


def test_a_factory_gets_an_assistants_context_for_its_drawing_and_its_threads(backend):
    sdk, thread = backend.sdk, backend.thread()
    id = sdk.assistants.create("shaped", context={"node": "special"})["assistant_id"]
    sdk.runs.wait(thread, id, input={"do": "ask"})

    assert [sdk.assistants.get_graph(one)["nodes"][1]["id"] for one in (id, "shaped")] == ["special", "plain"]
    assert (sdk.assistants.get_schemas(id)["graph_id"], sdk.threads.get_state(thread)["next"]) == (
        "shaped",
        ["special"],
    )


def test_a_system_assistant_cannot_be_changed(backend):
    sdk = backend.sdk.assistants

    assert sdk.get("echo") == sdk.get(ECHO) == sdk.create("other", assistant_id=ECHO, if_exists="do_nothing")
    assert [one["version"] for one in sdk.get_versions("echo")] == [1]
    assert [status_of(sdk.update, ECHO, name="x"), status_of(sdk.delete, "echo")] == [403, 403]


def test_a_request_cannot_name_an_agent_and_an_assistant_of_another(backend, stepwell, pirate):
    with Dialer().blocking_channel(stepwell.address) as channel:

        def submit(agent):
            request = SubmitRunRequest(agent=agent, assistant_id=pirate, input_json="{}")
            return SchedulerServiceStub(channel).SubmitRun(
                request, metadata=[("authorization", f"Bearer {backend.key}")]
            )

        assert submit("echo").run.assistant_id == pirate
        with pytest.raises(grpc.RpcError, match="is of the agent 'echo'"):
            submit("other")


@pytest.mark.parametrize(
    ("body", "status", "named"),
    [
        ({"graph_id": None}, 422, "graph_id"),
        ({"graph_id": ""}, 422, "graph_id"),
        ({"graph_id": "nobody"}, 404, "nobody"),
        ({"assistant_id": "pirate"}, 422, "assistant_id"),
        ({"if_exists": "update"}, 422, "if_exists"),
        ({"name": "x" * 257}, 422, "name"),
        ({"description": "x" * 4097}, 422, "description"),
        ({"config": {"model": "small"}}, 422, "'model'"),
        ({"config": {"recursion_limit": 0}}, 422, "recursion_limit"),
        ({"config": {"configurable": {"thread_id": "1"}}}, 422, "thread_id"),
        ({"config": {"configurable": {"a": 1}}, "context": {"a": 2}}, 422, "config.configurable"),
        ({"context": ["a"]}, 422, "context"),
        ({"context": {"langgraph_auth_user_id": "ann"}}, 422, "langgraph_auth_user_id"),
        ({"context": {"prompt": "x" * 2**18}}, 413, "context"),
        ({"metadata": {"notes": "x" * 2**14}}, 413, "metadata"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_by_name_and_stores_nothing(backend, body, status, named):
    answer = backend.http.post("/assistants", json={"graph_id": "echo"} | body)

    assert (answer.status_code, named in answer.json()["detail"]) == (status, True)
    assert backend.sdk.assistants.count() == 4


def test_metadata_cannot_grow_past_its_limit_by_merging(backend, pirate):
    backend.grpc.update_assistant(pirate, metadata={"a": "x" * 10_000})

    with pytest.raises(errors.InputTooLarge, match="metadata"):
        backend.grpc.update_assistant(pirate, metadata={"b": "x" * 10_000})
    assert backend.grpc.assistant(pirate).version == 2


def test_the_commands_take_an_assistant_through_its_life(backend, stepwell, monkeypatch, capsys):
    monkeypatch.setenv("STEPWELL_ADDRESS", stepwell.address)
    monkeypatch.setenv("STEPWELL_API_KEY", backend.key)

    def cli(*words):
        assert execute(list(words)) == 0, capsys.readouterr().err
        return capsys.readouterr().out

    id = cli("assistants", "create", "echo", "--name", "Pirate", "--context", json.dumps(PIRATE)).strip()
    assert '{"prompt": "poet"}' in cli("assistants", "update", id, "--context", '{"prompt": "poet"}')
    assert [line.split()[0] for line in cli("assistants", "versions", id).splitlines()] == ["VERSION", "2", "1"]
    cli("assistants", "set-version", id, "1")
    assert json.loads(cli("assistants", "show", id, "--json"))["context"] == PIRATE
    assert "pirate" in cli("run", id, "--input", json.dumps(GO))
    assert cli("assistants", "--name", "pira").splitlines()[1].split()[:4] == [id, "Pirate", "echo", "1"]
    cli("assistants", "delete", id, "--sessions")

    assert (cli("assistants", "--count"), backend.grpc.count_sessions()) == ("4\n", 0)
