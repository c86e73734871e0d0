"""Programs that run another command, such as `timeout`, `sudo` and `bash -c`."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from graphcoder.policy.shell.words import Word

SHELLS = ("bash", "sh", "dash", "zsh", "ksh")
ASSIGNMENT = re.compile(r"[A-Za-z_]\w*\+?=")
# Setting one of these for a command leaves what the command does as it is.
_SAFE_VARIABLE = re.compile(
    r"LANG|LANGUAGE|LC_[A-Z]+|TZ|TERM|COLUMNS|CI|NO_COLOR|FORCE_COLOR|NODE_ENV|RUST_BACKTRACE"
    r"|RUST_LOG|CGO_ENABLED|GOOS|GOARCH|PYTHON(UNBUFFERED|DONTWRITEBYTECODE|HASHSEED|UTF8)"
)


@dataclass(frozen=True)
class _Wrapper:
    valued: str = ""
    """The options that take the next word."""
    harmless: str | None = None
    """A regex for the options with which it adds nothing to the command. None: it always does."""
    operands: int = 0


_WRAPPERS = {
    "timeout": _Wrapper("-s -k --signal --kill-after", r"-[skv]\w*|--(signal|kill-after).*", 1),
    "time": _Wrapper("-o -f --output --format", "-p"),
    "nice": _Wrapper("-n --adjustment", r"-n?-?\d*|--adjustment.*"),
    "stdbuf": _Wrapper("-i -o -e", r"-[ioe]\w*"),
    "nohup": _Wrapper(harmless=""),
    "command": _Wrapper(harmless="-p"),
    "builtin": _Wrapper(harmless=""),
    "noglob": _Wrapper(harmless=""),
    "xargs": _Wrapper("-a -d -E -I -L -n -P -s", ""),
    "env": _Wrapper("-u -C --unset --chdir"),
    "sudo": _Wrapper("-u -g -C -D -h -p -R -T -U --user --group"),
    "doas": _Wrapper("-u -C"),
    "exec": _Wrapper("-a"),
    "setsid": _Wrapper(),
    "busybox": _Wrapper(),
    "coproc": _Wrapper(),
    "ionice": _Wrapper("-c -n"),
    "watch": _Wrapper("-n --interval"),
    "flock": _Wrapper("-w -E", operands=1),
    "npx": _Wrapper("-p --package"),
    "uvx": _Wrapper("--from --with -p --python"),
    "uv run": _Wrapper("--with -p --python --extra --group --project --package"),
    "poetry run": _Wrapper(),
}
FIND_COMMANDS = ("-exec", "-execdir", "-ok", "-okdir")


def is_transparent(program: str) -> bool:
    """Return whether the gate may judge the command that this program runs, in its place."""
    return program in SHELLS or (program in _WRAPPERS and _WRAPPERS[program].harmless is not None)


def program_of(words: Sequence[Word]) -> str:
    return words[0].text.rpartition("/")[2] if words else ""


def is_own_variable(name: str) -> bool:
    """Return whether only the script itself would notice that this variable has been set."""
    return bool(_SAFE_VARIABLE.fullmatch(name)) or (name.islower() and name not in os.environ)


def unwrap(words: Sequence[Word]) -> tuple[Sequence[Word], bool]:
    """Return the command inside a wrapper, and whether allowing it may allow the whole."""
    if not words:
        return (), False
    if ASSIGNMENT.match(words[0].source):
        is_safe = _SAFE_VARIABLE.fullmatch(words[0].text.partition("=")[0]) is not None
        return words[1:], words[0].certain and is_safe
    name, index = program_of(words), 1
    if len(words) > 1 and f"{name} {words[1].text}" in _WRAPPERS:
        name, index = f"{name} {words[1].text}", 2
    if (wrapper := _WRAPPERS.get(name)) is None:
        return (), False
    is_harmless = wrapper.harmless is not None and "/" not in words[0].text
    while index < len(words) and (option := words[index].text).startswith("-"):
        if name == "command" and option in ("-v", "-V"):
            return (), False
        is_harmless = is_harmless and re.fullmatch(wrapper.harmless or "", option) is not None
        index += 2 if option in wrapper.valued.split() else 1
    index += wrapper.operands
    is_settled = all(re.fullmatch(r"[\w.=+-]+", word.source) for word in words[:index])
    return words[index:], is_harmless and is_settled


def scripts_in(words: Sequence[Word], given_input: Sequence[str]) -> list[str]:
    """Return the shell code that a command runs, where it is spelled out."""
    name, arguments = program_of(words), [word.guess for word in words[1:]]
    if name == "eval":
        return [" ".join(arguments)]
    if name == "trap":
        return arguments[:1]
    if name not in (*SHELLS, "su"):
        return []
    for index, argument in enumerate(arguments):
        if re.fullmatch(r"-[a-zA-Z]*c[a-zA-Z]*", argument):
            return [text for text in arguments[index + 1 :] if not text.startswith("-")][:1]
    return list(given_input)


def run_by_find(words: Sequence[Word]) -> list[Sequence[Word]]:
    if program_of(words) != "find":
        return []
    texts = [word.text for word in words]
    ends = [index for index, text in enumerate(texts) if text in (";", "+")] + [len(texts)]
    starts = [index + 1 for index, text in enumerate(texts) if text in FIND_COMMANDS]
    return [words[start : next(end for end in ends if end >= start)] for start in starts]
