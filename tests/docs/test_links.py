"""Every link of the manual, and every page that the rest of the repository cites, leads somewhere."""

import functools
import re
import subprocess
from collections import Counter

import pytest
from markdown_it import MarkdownIt

from tests.docs.pages import ROOT

FILES = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True).split("\0")[:-1]
_CITATION = re.compile(r"(?<![\w/-])docs/[\w/-]+\.md(?:#[\w-]+)?")


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


@functools.cache
def anchors(page):
    """As GitHub makes them from the headings."""
    parsed, seen, found = tokens(page), Counter(), set()
    for heading in (parsed[at + 1] for at, token in enumerate(parsed) if token.type == "heading_open"):
        text = "".join(part.content for part in heading.children)
        slug = re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
        found.add(f"{slug}-{seen[slug]}" if seen[slug] else slug)
        seen[slug] += 1
    return found


def links(page):
    parts = (part for token in tokens(page) for part in token.children or ())
    targets = (part.attrGet("href") or part.attrGet("src") for part in parts)
    return [target for target in targets if target and not re.match(r"\w+:", target)]


def exists(target, folder, page=None):
    path, _, anchor = target.partition("#")
    file = (folder / path).resolve() if path else page
    return file.exists() and (not anchor or anchor in anchors(file))


def test_a_missing_page_or_anchor_is_noticed(tmp_path):
    (page := tmp_path / "page.md").write_text("## The `[queue]` table\n[a](#the-queue-table) [b](#gone) ![c](gone.png)")

    assert [link for link in links(page) if not exists(link, tmp_path, page)] == ["#gone", "gone.png"]


@pytest.mark.parametrize("name", [name for name in FILES if name.endswith(".md")])
def test_a_pages_links_lead_somewhere(name):
    page = ROOT / name

    assert [link for link in links(page) if not exists(link, page.parent, page)] == []


def test_every_page_that_is_cited_exists():
    texts = {name: (ROOT / name).read_text(errors="replace") for name in FILES if (ROOT / name).is_file()}
    cited = {(name, citation) for name, text in texts.items() for citation in _CITATION.findall(text)}

    assert cited
    assert sorted(f"{name} cites {citation}" for name, citation in cited if not exists(citation, ROOT)) == []


def test_the_index_lists_every_page():
    listed = {(ROOT / "docs" / link).resolve() for link in links(ROOT / "docs/README.md")}

    assert {page.resolve() for page in ROOT.glob("docs/*/*.md")} - listed == set()
