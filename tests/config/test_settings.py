import json
import os

import pytest

from stepwell._config import load_settings
from stepwell.errors import ConfigError

TOML = '[agents.support]\ngraph = "support.py:graph"\n\n[tools.refund]\neffect = "write"\n'
GRAPHS = {"graphs": {"one": "./one.py:graph", "two": {"path": "./two.py:graph", "description": "Second"}}}


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("STEPWELL_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def load(tmp_path):
    def load(content, name="stepwell.toml"):
        content = json.dumps(content) if isinstance(content, dict | list) else content
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_settings()

    return load


@pytest.fixture
def refusal(load):
    def refusal(*arguments):
        with pytest.raises(ConfigError) as error:
            load(*arguments)
        assert "\n" not in str(error.value)
        return str(error.value)

    return refusal


@pytest.mark.parametrize(("name", "text"), [("stepwell.toml", TOML), ("langgraph.json", json.dumps(GRAPHS, indent=2))])
def test_a_file_saved_on_windows_reads_the_same(load, name, text):
    assert load(text.replace("\n", "\r\n").encode("utf-8-sig"), name) == load(text, name)


def test_choices_are_read_in_any_letter_case_and_names_keep_theirs(load):
    settings = load('log_level = "DEBUG"\n[tools.sendEmail]\neffect = "Read"\non_unknown = "TELL_MODEL"')

    assert settings.log_level == "debug"
    assert (settings.tools["sendEmail"].effect, settings.tools["sendEmail"].on_unknown) == ("read", "tell_model")


@pytest.mark.parametrize(
    ("written", "seconds"),
    [("10", 10), ("0.5", 0.5), ('"250ms"', 0.25), ('"5 M"', 300), ('"1.5h"', 5400), ('"2d"', 172_800)],
)
def test_durations(load, written, seconds):
    assert load(f"scheduler.lease = {written}").scheduler.lease == seconds


def test_sizes(load):
    settings = load('scheduler.cache_size = "2 MiB"\nretention.session_size = "5mb"')

    assert (settings.scheduler.cache_size, settings.retention.session_size) == (2 * 2**20, 5_000_000)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("stepwell.toml", '[agents.a]\ngraph =\u00a0"a"', "line 2 has U+00A0 (NO-BREAK SPACE); type an ordinary space"),
        ("stepwell.toml", "[agents.a]\r\n\r\ngraph = \u201ca\u201d", "line 3 has U+201C (LEFT DOUBLE QUOTATION MARK)"),
        ("stepwell.toml", '[agents.a]\ngraph = "a\u201d\n', "line 2 has U+201D"),
        ("stepwell.toml", '[agents.a]\ngraph = "a\u201d', "line 2 has U+201D"),
        ("stepwell.toml", '[agents.a]\ngraph \uff1d "a"', "line 2 has U+FF1D (FULLWIDTH EQUALS SIGN); type '='"),
        ("stepwell.toml", "[tools.a]\npriority = \u22121", "line 2 has U+2212 (MINUS SIGN)"),
        ("stepwell.toml", "[tools.p\u0430y]", "line 1 has U+0430 (CYRILLIC SMALL LETTER A)"),
        ("stepwell.toml", '\n[tools."pay\u200b"]\napproval = true', "line 2 has U+200B (ZERO WIDTH SPACE); delete it"),
        ("langgraph.json", '{\n\u00a0"graphs": {}}', "line 2 has U+00A0"),
        ("langgraph.json", '{\n"graphs": {\n\u201ca\u201d: "a.py:graph"}}', "line 3 has U+201C"),
        ("langgraph.json", '{"graphs": {\n"a": "a.py:graph\u00a0"}}', "line 2 has U+00A0"),
    ],
)
def test_a_pasted_character_is_named_with_its_line(refusal, name, text, message):
    assert message in refusal(text, name)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("stepwell.toml", "```toml\n[tools.a]\n```", "line 1 is a Markdown fence"),
        ("langgraph.json", '{"graphs": {}}\n```', "line 2 is a Markdown fence"),
        ("langgraph.json", '{\n  // Ours.\n  "graphs": {}}', "JSON has no comments, so delete the one on line 2"),
        ("langgraph.json", '{\n"graphs": {},\n}', "trailing comma"),
        ("langgraph.json", '{"dependencies": [".",]}', "trailing comma"),
        ("langgraph.json", "\n", "it is empty"),
    ],
)
def test_a_slip_of_syntax_is_named(refusal, name, text, message):
    assert message in refusal(text, name)


def test_prose_comments_and_escapes_may_hold_any_character(load):
    prompt = "Say \u201c10\u00a0km\u201d."
    text = f'# "c\u00a0d"\nenv.GAP = "a\\u00a0b"\n[agents.a]\nkind = "react"\nprompt = "{prompt}"'

    assert (load(text).agents["a"].prompt, load(text).env) == (prompt, {"GAP": "a\u00a0b"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[agent.a]\ngraph = "a"', "unknown key 'agent'; did you mean 'agents'?"),
        ('[agents.a]\ngrpah = "a"', "unknown key 'agents.a.grpah'; did you mean 'graph'?"),
        ('[tools.a]\nEffect = "read"', "unknown key 'tools.a.Effect'; did you mean 'effect'?"),
        ("[scheduler]\nslot = 1", "unknown key 'scheduler.slot'; did you mean 'slots'?"),
        ('_env_file = "x"', "unknown key '_env_file'"),
        ("[agents.a]\nmax_steps = 5", "agents.a: give either a `graph` or a `kind`"),
        ('[agents.a]\ngraph = "a"\nkind = "react"', "agents.a: give either a `graph` or a `kind`"),
        ('[agents.a]\nkind = "reakt"', "'react', 'orchestrator' or 'pipeline', not 'reakt'"),
        ('[agents.a]\ngraph = "a"\ntools = ["b"]', '`tools` has no effect unless kind = "react" or "pipeline"'),
        ('[agents.a]\nkind = "react"\naudit_rate = 1', '`audit_rate` has no effect unless kind = "pipeline"'),
        ('[agents.a]\nkind = "orchestrator"', "an orchestrator needs `workers`"),
        ('[agents.a]\nkind = "orchestrator"\nworkers = ["b"]', "'a' has the worker 'b', which is no agent"),
        ('[agents.a]\nkind = "pipeline"', "a pipeline needs `tools`"),
        ('[agents.a]\nkind = "pipeline"\nroutes.b.tool = []', "'agents.a.routes.b.tool'; did you mean 'tools'?"),
        ('[agents.a]\nkind = "pipeline"\nroutes.b.tools = []', "agents.a.routes.b.description is missing"),
        ('[agents.a]\ngraph = "a"\nmax_steps = 0', "agents.a.max_steps: it should be greater than 0, not 0"),
        ("[tools.a]\npriority = 101", "less than or equal to 100, not 101"),
        ('[tools.a]\neffect = "reads"', "'read', 'idempotent', 'write' or 'local', not 'reads'"),
        ('[agents]\na = "a.py:graph"', "agents.a: it should be a table"),
        (r'root = "a\u0000"', "root: a path cannot hold a NUL character"),
        (r'import_paths = [".", "a\u0000"]', "import_paths.1: a path cannot hold a NUL character"),
        (r'dependencies = ["a\u0000"]', "dependencies.0: a path cannot hold a NUL character"),
        (r'tls.ca = "a\u0000"', "tls.ca: a path cannot hold a NUL character"),
        (r'agents.a.graph = "a\u0000.py:graph"', "agents.a.graph: a path cannot hold a NUL character"),
        ("env = 5", "env: it should be"),
        ('scheduler.lease = "soon"', "scheduler.lease: 'soon' is not a duration"),
        ("scheduler.lease = 0", "greater than 0"),
        ("[agents.a", "is malformed"),
        (TOML + TOML, "line 6"),
        (TOML.encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_wrong_file_gets_one_line_with_its_name_and_the_cause(refusal, text, message):
    assert "stepwell.toml" in refusal(text)
    assert message in refusal(text)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"graph": {}}, "did you mean 'graphs'?"),
        ({"graphs": ["a.py:graph"]}, "'graphs' must be an object"),
        (GRAPHS | {"dependencies": "."}, "'dependencies' must be a list"),
        (GRAPHS | {"auth": {"path": "a.py:a", "allow_langsmith_api_keys": True}}, "auth.allow_langsmith_api_keys"),
        ([], "must hold an object"),
        ("", "is malformed"),
    ],
)
def test_a_wrong_langgraph_json_gets_one_line(refusal, content, message):
    assert message in refusal(content, "langgraph.json")


def test_langgraph_json_gives_agents_env_and_local_dependencies(load, tmp_path):
    (tmp_path / "lib").mkdir()
    settings = load(GRAPHS | {"env": ".env", "dependencies": ["./lib", "httpx"], "$schema": ""}, "langgraph.json")

    assert [agent.graph for agent in settings.agents.values()] == ["./one.py:graph", "./two.py:graph"]
    assert (settings.env, settings.import_paths, settings.dependencies) == (".env", [], [".", "./lib"])


def test_policies_lie_over_langgraph_json_until_they_name_a_graph(load):
    load(GRAPHS, "langgraph.json")

    agents = load("[agents.two]\nmax_steps = 7").agents
    assert {name: agent.max_steps for name, agent in agents.items()} == {"one": 1000, "two": 7}
    assert list(load(TOML).agents) == ["support"]


def test_a_ready_made_agent_can_have_the_graphs_of_langgraph_json_as_workers(load):
    load(GRAPHS, "langgraph.json")

    assert list(load('[agents.boss]\nkind = "Orchestrator"\nworkers = ["one"]').agents) == ["one", "two", "boss"]


def test_paths_are_relative_to_the_file(tmp_path):
    (tmp_path / "my project").mkdir()
    (config := tmp_path / "my project" / "other.toml").write_text(TOML)

    assert load_settings(config.relative_to(tmp_path)).root == config.parent
    with pytest.raises(ConfigError, match=r"cannot read .*absent\.toml: No such file"):
        load_settings(tmp_path / "absent.toml")


def test_a_variable_overrides_one_key_of_the_file(load, monkeypatch):
    monkeypatch.setenv("STEPWELL_SCHEDULER__LEASE", "2s")
    monkeypatch.setenv("STEPWELL_LOG_LEVEL", "")
    monkeypatch.setenv("STEPWELL_ADDRESS", "not a setting")
    settings = load("[scheduler]\nlease = 9\nslots = 3")

    assert (settings.scheduler.lease, settings.scheduler.slots, settings.log_level) == (2, 3, "info")


@pytest.mark.parametrize(("name", "value"), [("STEPWELL_TOOLS", "{"), ("STEPWELL_SCHEDULER__SLOTS", "many")])
def test_a_wrong_variable_is_blamed_and_not_the_file(refusal, monkeypatch, name, value):
    monkeypatch.setenv(name, value)

    assert refusal(TOML).startswith("the environment: ")
