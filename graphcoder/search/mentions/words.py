"""Which words of a task, or of some code, may name a file or a definition."""

import builtins
import keyword
import re
from collections.abc import Iterator

WORD = re.compile(r"[A-Za-z_]\w+")

LONGEST_TASK = 4000
"""The patterns take quadratic time over one long word."""
_MOST_NAMES = 20
_PATH = re.compile(r"[`\"']([^`\"'\n]{1,200})[`\"']|([\w@+~./-]+)")
_FILE_NAME = re.compile(
    r"[\w/-]+\.(py|[jt]sx?|go|rs|rb|java|cp{0,2}|h|json|toml|ya?ml|md|txt)\b(?!\()"
)
_QUOTED = re.compile(r"`([^`\n]+)`")
_CODE_LIKE = re.compile(
    r"\b\w+(?=\()|\b\w+_\w*|\b[A-Za-z]*[a-z][A-Z]\w*|\b[A-Z]{2,}[a-z]\w+"
    r"|(?<=\w\.)[A-Za-z_]\w+|(?<=[a-z] )[A-Z][a-z]\w+"
)
_PROSE = re.compile(r'""".*?"""|/\*.*?\*/|(#|//)[^\n]*', re.DOTALL)
_USED = re.compile(r"\b\w+(?=\()|\b_*[A-Z][A-Z0-9_]{2,}\b")
_COMMON = frozenset([*dir(builtins), *keyword.kwlist])


def paths_in(task: str) -> Iterator[str]:
    for quoted, bare in _PATH.findall(task):
        for word in filter(None, [quoted, *quoted.split(), bare]):
            yield word.lstrip("@").rstrip(".").removeprefix("./")


def names_in(task: str) -> list[str]:
    text = _FILE_NAME.sub(" ", task[:LONGEST_TASK])
    quoted = [word for span in _QUOTED.findall(text) for word in WORD.findall(span)]
    return _own([*_CODE_LIKE.findall(text), *quoted])


def used_by(code: str) -> list[str]:
    """The functions that it calls, and its constants."""
    return _own(_USED.findall(_PROSE.sub(" ", code)))


def _own(words: list[str]) -> list[str]:
    names = (word for word in dict.fromkeys(words) if word not in _COMMON and WORD.fullmatch(word))
    return list(names)[:_MOST_NAMES]
