"""Renders a model's Markdown. These imports take long, so `render.markdown` makes them late."""

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import CodeBlock, Markdown
from rich.syntax import Syntax

from graphcoder.ui.text import readable, visible

# As HTML, `List<int>` would vanish; as a reference, so would `[key]: value`.
_PARSER = MarkdownIt("commonmark", {"html": False})
_PARSER.enable(["strikethrough", "table"]).disable("reference")


class _BareCode(CodeBlock):
    """A block of code without the margin that would be copied along with it."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Syntax(str(self.text).rstrip(), self.lexer_name, theme=self.theme, word_wrap=True)


class ModelMarkdown(Markdown):
    elements = Markdown.elements | {"fence": _BareCode, "code_block": _BareCode}

    def __init__(self, text: str) -> None:
        super().__init__("", code_theme="ansi_dark", hyperlinks=False)
        self.parsed = _PARSER.parse(readable(text))
        for block in self.parsed:
            _keep_literal(block.children or [])


def _keep_literal(tokens: list[Token]) -> None:
    """Undo the emphasis in __init__.py and a*b*c, which in a coding agent's words are code."""
    literal: list[bool] = []
    before = ""
    for token in tokens:
        if token.type in ("em_open", "strong_open"):
            literal.append(token.markup.startswith("_") or before.isalnum())
        if token.tag in ("em", "strong") and (literal[-1] if token.nesting > 0 else literal.pop()):
            token.type, token.tag, token.content = "text", "", token.markup
        # An entity such as &#8238; has only now become a character.
        token.content = visible(token.content)
        before = token.content[-1:] if token.type == "text" else ""
