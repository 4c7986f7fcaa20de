"""The fenced blocks of the manual. A test takes one with `snippet`, and test_pages.py finds those that none takes."""

import re
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
TUTORIAL = "docs/start/tutorial.md"
# Their blocks are signatures, and `make lint` checks them against the source.
_GENERATED = (ROOT / "docs/reference/python.md", ROOT / "docs/reference/grpc.md")

_NOT_OURS = re.compile(r"https?://[^\s\"']+|\b(?:5005[1-4]|812[34]|9090|6379)\b")


class Block(str):
    page: str
    line: int
    language: str
    file: str
    """The name under which a reader saves it, if the fence gives one after the language."""

    @property
    def place(self):
        return f"{self.page}:{self.line}"

    def local(self, replacements=None):
        """The text to run. Each URL and default port in it must be replaced, by one of the test's own."""
        text = rest = str(self)
        for old, new in (replacements or {}).items():
            assert old in text, f"{self.place} no longer has {old!r}"
            text, rest = text.replace(old, str(new)), rest.replace(old, " ")
        assert not (found := _NOT_OURS.search(rest)), f"{self.place} would reach {found[0]}; replace it in the test"
        return text

    def execute(self, replacements=None, /, **names):
        """Run it as Python, and return its names. A traceback gives the page's own line."""
        exec(compile("\n" * self.line + self.local(replacements), ROOT / self.page, "exec"), names)
        return names


def blocks_in(page, markdown):
    for token in MarkdownIt().parse(markdown):
        if token.type == "fence":
            block = Block(token.content)
            block.page, block.line = page, token.map[0] + 1
            block.language, _, block.file = token.info.strip().partition(" ")
            yield block


BLOCKS = [
    block
    for pattern in ("README.md", "CONTRIBUTING.md", "docs/**/*.md", "examples/**/README.md")
    for path in sorted(ROOT.glob(pattern))
    if "node_modules" not in path.parts and path not in _GENERATED
    for block in blocks_in(path.relative_to(ROOT).as_posix(), path.read_text())
]


def snippet(page, containing):
    """The page's one block that has this text. Write both as literals, since test_pages.py reads the calls."""
    found = [block for block in BLOCKS if block.page == page and containing in block]
    assert len(found) == 1, f"{len(found)} blocks of {page} have {containing!r}: {[block.place for block in found]}"
    return found[0]
