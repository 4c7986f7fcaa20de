"""Renders a model's Markdown as HTML in which its text stays text."""

from collections.abc import Sequence
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token
from markupsafe import Markup, escape

# Some texts take the parser far longer than their length suggests, and it runs on the observer's loop.
_LONGEST = 30_000
_SCHEMES = ("http://", "https://", "mailto:")
_LINK = {"target": "_blank", "rel": "noopener noreferrer nofollow"}


def render_markdown(text: str) -> Markup:
    """Raw HTML is escaped, an image becomes a link, and a link leads only to a web page or a mailbox.

    What follows the first 30,000 characters is shown as it was written.
    """
    cut = len(text) if len(text) <= _LONGEST else text.rfind("\n", 0, _LONGEST) + 1
    rest = Markup('<p class="verbatim">{}</p>').format(text[cut:]) if cut < len(text) else ""
    return Markup('<div class="markdown" dir="auto">{}{}</div>').format(Markup(_parser.render(text[:cut])), rest)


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
