"""Renders a model's Markdown as HTML in which its text stays text."""

from collections.abc import Sequence
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token
from markupsafe import Markup, escape

# Some texts take the parser far longer than their length suggests, and it runs on the observer's loop.
_LONGEST, _MOST_BRACKETS, _MOST_CELLS = 30_000, 1_000, 10_000
_SCHEMES = ("http://", "https://", "mailto:")
_LINK = {"target": "_blank", "rel": "noopener noreferrer nofollow"}


def render_markdown(text: str) -> Markup:
    """Raw HTML is escaped, an image becomes a link, and a link leads only to a web page or a mailbox.

    From the line at which a text grows too long or too intricate, it is shown as it was written.
    """
    cut = _affordable_length(text)
    rest = Markup('<p class="verbatim">{}</p>').format(text[cut:]) if cut < len(text) else ""
    return Markup('<div class="markdown" dir="auto">{}{}</div>').format(Markup(_parser.render(text[:cut])), rest)


def _affordable_length(text: str) -> int:
    length = brackets = cells = columns = 0
    for line in text[: _LONGEST + 1].splitlines(keepends=True):
        # Each row of a table is filled up to the width of its head.
        columns = max(columns, line.count("|")) if line.strip(" \r\n") else 0
        brackets, cells = brackets + line.count("["), cells + columns
        if length + len(line) > _LONGEST or brackets > _MOST_BRACKETS or cells > _MOST_CELLS:
            break
        length += len(line)
    return length


class _Parser(MarkdownIt):
    """Leaves as text any link that is relative, or has another scheme."""

    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(_SCHEMES)


class _Renderer(RendererHTML):
    """Writes HTML that loads nothing, and that keeps to the console's content policy."""

    def link_open(self, tokens: Sequence[Token], index: int, options: Any, env: Any) -> str:
        tokens[index].attrs |= _LINK
        return self.renderToken(tokens, index, options, env)

    def image(self, tokens: Sequence[Token], index: int, options: Any, env: Any) -> str:
        image = tokens[index]
        link = Token("link_open", "a", 1, attrs={"href": image.attrs["src"], "class": "image"})
        name = self.renderInlineAsText(image.children, options, env) or image.attrs["src"]
        return f"{self.link_open([link], 0, options, env)}{escape(name)}</a>"

    def th_open(self, tokens: Sequence[Token], index: int, options: Any, env: Any) -> str:
        # The policy forbids a `style` attribute.
        if style := tokens[index].attrs.pop("style", None):
            tokens[index].attrs["class"] = str(style).removeprefix("text-align:")
        return self.renderToken(tokens, index, options, env)

    td_open = th_open


_parser = _Parser("js-default", {"html": False, "breaks": True, "maxNesting": 20}, renderer_cls=_Renderer)
# One long definition could be repeated a thousand times.
_parser.disable("reference")
