"""The playground's guide."""

import re

import httpx
import pytest

from tests.docs.pages import snippet


@pytest.mark.slow
def test_the_printed_link_opens_the_playground_and_code_can_follow_the_graph(checkout, capsys):
    (started,) = checkout.run(snippet("docs/guides/playground.md", "stepwell dev").local())

    page = httpx.get(re.search(r"try it +(\S+)", started.out)[1], trust_env=False)
    with checkout.inside():
        exec(snippet("docs/guides/playground.md", "assistant_graph").local(), {})

    assert 'placeholder="Message support"' in page.text
    printed = capsys.readouterr().out
    assert "tools -> model" in printed
    assert "['model', 'tools', 'model']" in printed
