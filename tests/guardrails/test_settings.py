import pytest

from stepwell._config import load_settings
from stepwell.errors import ConfigError
from stepwell_scheduler.policies.guardrails.rules import RuleLoader

OWN = """
from langchain_core.embeddings import DeterministicFakeEmbedding
embeddings = DeterministicFakeEmbedding(size=64)
def two(text, other): ...
def chatty(text): return text
"""


@pytest.fixture
def load(tmp_path):
    def load(fields):
        (tmp_path / "own_rules.py").write_text(OWN)
        (tmp_path / "stepwell.toml").write_text(f'[agents.a]\ngraph = "a.py:a"\nguardrails.g = {{ {fields} }}')
        settings = load_settings(tmp_path / "stepwell.toml")
        return RuleLoader(tmp_path).load("a", "g", settings.agents["a"].guardrails["g"])

    return load


@pytest.mark.parametrize(
    ("fields", "advice"),
    [
        ('keywords = "a"', "on is missing"),
        ('on = [], keywords = "a"', "`on` is empty"),
        ('on = "input"', "this has none"),
        ('on = "input", keywords = "a", regex = "b"', "this has keywords and regex"),
        ('on = "input", keyword = "a"', "did you mean 'keywords'"),
        ('on = "input", keywords = " "', "a keyword is blank"),
        ('on = "input", keywords = "a", tools = "t"', "`tools` has no effect"),
        ('on = "input", keywords = "a", threshold = 0.5', "`threshold` has no effect"),
        ('on = "input", regex = "(?=a)"', "no lookaround"),
        ('on = "input", pii = "name"', "'email'"),
        ('on = "input", function = "own_rules.py:two"', "takes the text alone"),
        ('on = "input", similar_to = "a", embeddings = "own_rules.py:embeddings"', "set `threshold`"),
        ('on = "input", similar_to = "a", embeddings = "own_rules.py:two", threshold = 1', "name a LangChain Embed"),
        ('on = "input", similar_to = "a", embeddings = "minilm:nowhere"', "nowhere"),
    ],
)
def test_a_rule_that_cannot_work_is_refused_at_start(load, fields, advice):
    with pytest.raises(ConfigError, match=r"agents\.a\.guardrails\.g") as refusal:
        load(fields)
    assert advice in str(refusal.value)


def test_any_langchain_embeddings_will_do(load):
    rule = load('on = "input", similar_to = "open up", embeddings = "own_rules.py:embeddings", threshold = 0.9')
    assert (any(rule.detect("open up")), any(rule.detect("close down"))) == (True, False)


def test_a_verdict_that_is_neither_yes_no_nor_spans_is_an_error(load):
    with pytest.raises(TypeError, match="it returned a str; return True"):
        load('on = "input", function = "own_rules.py:chatty"').detect("hello")
