"""The built-in tools. A new one is registered here."""

from typing import Any

from graphcoder.tools.base import Tool
from graphcoder.tools.edit import EDIT, MULTI_EDIT, NOTEBOOK_EDIT, REPLACE_LINES, WRITE
from graphcoder.tools.find import GLOB, GREP, LS
from graphcoder.tools.read import READ
from graphcoder.tools.search import SEARCH_CODE
from graphcoder.tools.shell import BASH, BASH_OUTPUT, KILL_SHELL
from graphcoder.tools.web_fetch import WEB_FETCH

READING_TOOLS: tuple[Tool[Any], ...] = (READ, GLOB, GREP, LS)
WRITING_TOOLS: tuple[Tool[Any], ...] = (WRITE, EDIT, MULTI_EDIT, REPLACE_LINES, NOTEBOOK_EDIT)
SHELL_TOOLS: tuple[Tool[Any], ...] = (BASH, BASH_OUTPUT, KILL_SHELL)
ALL_TOOLS: tuple[Tool[Any], ...] = (
    *READING_TOOLS,
    SEARCH_CODE,
    *WRITING_TOOLS,
    *SHELL_TOOLS,
    WEB_FETCH,
)
