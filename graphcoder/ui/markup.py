"""Writes outside text into a Markdown document, where it must load, run and swallow nothing."""

import re
from typing import TYPE_CHECKING

from graphcoder.ui.text import readable, visible

if TYPE_CHECKING:
    from markdown_it.tree import SyntaxTreeNode

# What could begin HTML, an entity, a link, an image, code, a formula or a table's cell.
_LIVE = re.compile(r"<(?! )|&(?=#?\w+;)|[\\`\[|$]")
_ENTITIES = {"<": "&lt;", "&": "&amp;"}
_BLOCK_START = re.compile(r"^(?:\d+(?=[.)](?: |$))|(?=[-+=#>:~]|[*_](?: |[*_ ]*$)))", re.MULTILINE)
# Some renderers stop counting backticks, so that no fence could be longer than such a run.
_MANY_BACKTICKS = re.compile("`{64}")
_WORD_JOINER = "\u2060"
_LANGUAGE = re.compile(r"[\w+#.-]+", re.ASCII)
_RUN_BY_VIEWERS = re.compile(
    r"mermaid|(geo|topo)json|stl|math|p(lant)?uml|vega.*|dataview.*", re.IGNORECASE
)
_DEEPEST = 16
"""The parser leaves out what is nested much deeper."""


def plain(text: str) -> str:
    """Return one line in which nothing is markup."""
    # A word joiner keeps a name with @ in it from mentioning anyone.
    line = _inert(visible(text).replace("\n", " ").replace("@", f"@{_WORD_JOINER}"))
    return re.sub(r"([*_#~])", r"\\\1", line)


def code(text: str) -> str:
    """Return one line as a span of code."""
    if not text.strip():
        return " "
    text, fence = _with_fence(visible(text).replace("\n", " "), 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def fenced(text: str, language: str = "") -> str:
    """Return a block of code that the text cannot close."""
    text, fence = _with_fence(readable(text), 3)
    is_safe = _LANGUAGE.fullmatch(language) and not _RUN_BY_VIEWERS.fullmatch(language)
    return f"{fence}{language if is_safe else ''}\n{text}\n{fence}"


def prose(text: str) -> str:
    """Keep the lists, tables, emphasis and code of some Markdown. The rest becomes its own source.

    The text is parsed and written anew, so that renderers cannot differ on where its code ends.
    """
    from markdown_it import MarkdownIt
    from markdown_it.tree import SyntaxTreeNode

    parser = MarkdownIt("zero").enable(
        ["blockquote", "code", "fence", "heading", "hr", "lheading", "list", "table"]
    )
    parser.enable(["backticks", "escape", "newline"]).disable("text_join")
    tokens = parser.parse(readable(text))
    if any(token.level > _DEEPEST for token in tokens):
        return fenced(text)
    return _blocks(SyntaxTreeNode(tokens))


def quoted(markdown: str) -> str:
    return _indented(markdown, "> ", "> ")


def _blocks(parent: "SyntaxTreeNode") -> str:
    return "\n\n".join(filter(None, map(_block, parent.children)))


def _block(node: "SyntaxTreeNode") -> str:
    match node.type:
        case "fence" | "code_block":
            return fenced(node.content.removesuffix("\n"), next(iter(node.info.split()), ""))
        case "heading":
            return "#" * int(node.tag[1]) + " " + _inline(node).replace("\n", " ")
        case "blockquote":
            return quoted(_blocks(node))
        case "bullet_list" | "ordered_list":
            return "\n".join(map(_item, node.children))
        case "table":
            head, *rows = (_row(row) for part in node.children for row in part.children)
            columns = len(node.children[0].children[0].children)
            return "\n".join([head, "|---" * columns + "|", *rows])
        case "hr":
            return "___"
        case _:
            lines = (line.strip() for line in _inline(node).split("\n"))
            return _BLOCK_START.sub(r"\g<0>\\", "\n".join(filter(None, lines)))


def _item(item: "SyntaxTreeNode") -> str:
    marker = f"{item.info}{item.markup} "
    return _indented(_blocks(item), marker, " " * len(marker))


def _row(row: "SyntaxTreeNode") -> str:
    return "| " + " | ".join(_inline(cell, in_table=True) for cell in row.children) + " |"


def _inline(block: "SyntaxTreeNode", *, in_table: bool = False) -> str:
    pieces = []
    for node in block.children[0].children:
        if node.type == "code_inline" and not (in_table and "|" in node.content):
            pieces.append(code(node.content))
        elif node.type == "code_inline":
            pieces.append(plain(node.content))  # Renderers differ on a bar in a cell's code.
        elif node.type == "text_special" and node.content in ("*", "_"):
            pieces.append(node.markup)
        else:
            pieces.append("\n" if node.type.endswith("break") else _inert(node.content))
    return "".join(pieces)


def _inert(text: str) -> str:
    return _LIVE.sub(lambda found: _ENTITIES.get(found[0], f"\\{found[0]}"), text)


def _indented(text: str, first: str, others: str) -> str:
    head, *rest = text.split("\n")
    return "\n".join([first + head, *(others + line if line else others.rstrip() for line in rest)])


def _with_fence(text: str, shortest: int) -> tuple[str, str]:
    text = _MANY_BACKTICKS.sub(rf"\g<0>{_WORD_JOINER}", text)
    return text, "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])
