"""Renders a model's Markdown, a finished block at a time."""

import re
from functools import cache
from typing import TYPE_CHECKING

from rich.console import Console, ConsoleOptions, RenderableType, RenderResult

from graphcoder.ui.text import readable, visible

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token
    from rich.markdown import Markdown

_FENCE = re.compile(r"(`{3,}|~{3,})")


def markdown(text: str) -> RenderableType:
    rendered = _renderer()(
        "", code_theme="ansi_dark", inline_code_theme="ansi_dark", hyperlinks=False
    )
    rendered.parsed = _parser().parse(readable(text))
    for block in rendered.parsed:
        _keep_literal(block.children or [])
    return rendered


def _keep_literal(tokens: "list[Token]") -> None:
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


@cache
def _renderer() -> "type[Markdown]":
    """Return Rich's Markdown, without the margin that would be copied along with code."""
    # These take long to import, and a run may never show a reply.
    from rich.markdown import CodeBlock, Markdown
    from rich.syntax import Syntax

    class BareCode(CodeBlock):
        def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
            yield Syntax(str(self.text).rstrip(), self.lexer_name, theme=self.theme, word_wrap=True)

    class CopyableMarkdown(Markdown):
        elements = Markdown.elements | {"fence": BareCode, "code_block": BareCode}

    return CopyableMarkdown


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    # As HTML, `List<int>` would vanish; as a reference, so would `[key]: value`.
    parser = MarkdownIt("commonmark", {"html": False})
    return parser.enable(["strikethrough", "table"]).disable("reference")


class Blocks:
    """Cuts streamed text into blocks that later text cannot change.

    Each is rendered once, so the cost of a chunk does not grow with the reply.
    """

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._line = ""
        self._fence = ""

    def feed(self, chunk: str) -> list[str]:
        """Add a chunk, and return the blocks that it completes."""
        *lines, self._line = (self._line + chunk).split("\n")
        return [block for line in lines if (block := self._add(line))]

    def tail(self, lines: int) -> str:
        """Return the end of the unfinished block."""
        return "\n".join([*self._lines[-lines:], self._line[-2000:]]).strip("\n")

    def finish(self) -> str:
        rest = "\n".join([*self._lines, self._line]).strip("\n")
        self._lines, self._line, self._fence = [], "", ""
        return rest

    def _add(self, line: str) -> str:
        # An unindented line after a blank one begins a new block.
        begins = (
            not self._fence and line[:1].strip() and self._lines and not self._lines[-1].strip()
        )
        block = "\n".join(self._lines).strip("\n") if begins else ""
        if begins:
            self._lines = []
        self._lines.append(line)
        if mark := _FENCE.match(line.strip()):
            if not self._fence:
                self._fence = "" if "`" in line.strip()[mark.end() :] else mark[1]
            elif mark[1].startswith(self._fence) and mark[1] == line.strip():
                self._fence = ""
        return block
