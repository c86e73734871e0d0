"""Which files grep, rg and their kin would open."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from string import digits

from graphcoder.policy.shell.options import Arguments, Grammar, split
from graphcoder.policy.shell.usage import Sweep, Usage, reader
from graphcoder.policy.shell.words import without_braces

_GREP = Grammar(
    f"abcEFGhHiIlLnoPqrRsTUvwxzZ{digits}",
    "eABCm",
    "regexp= include= exclude= exclude-dir= context= after-context= before-context= max-count= "
    "color colour recursive line-number ignore-case count files-with-matches only-matching "
    "word-regexp invert-match fixed-strings extended-regexp quiet no-messages binary-files=",
)
_RG = Grammar(
    "abcFHiIlLnNopPqsSuUvwx0.",
    "eABCgmMtTrdj",
    "regexp= glob= type= type-not= context= after-context= before-context= max-count= max-depth= "
    "max-columns= color= sort= replace= files hidden no-ignore line-number no-line-number count "
    "ignore-case smart-case files-with-matches only-matching word-regexp invert-match json "
    "fixed-strings no-heading heading multiline pcre2 quiet no-messages with-filename vimgrep",
)
_DIFF = Grammar("abBciNqrsuwy", "UCx", "brief recursive unified color exclude=")
_MOST_GLOBS = 32


def after_pattern(given: Arguments) -> list[str]:
    is_in_option = given.has("e", "regexp", "expression", "f", "file")
    return given.operands if is_in_option else given.operands[1:]


def grep(words: Sequence[str]) -> Usage:
    given = split(words, _GREP)
    files = after_pattern(given)
    recurses = given.has("r", "R", "recursive", "dereference-recursive", "d", "directories")
    if not recurses:
        return reader(given, files)
    # The last one that matches wins. If none does, a file is read unless the first is an include.
    filters = [option for option in given.options if option[0] in ("include", "exclude")]
    last = takewhile(lambda option: option[0] == "exclude", reversed(filters))
    wanted = given.values("include") if filters and filters[0][0] == "include" else []
    sweep = Sweep(
        files or ["."],
        only=wanted if _names(wanted) == wanted else [],
        skipped_files=_names([glob for _, glob in last]),
        skipped_folders=_names(given.values("exclude-dir")),
        follows_links=given.has("R", "dereference-recursive"),
    )
    return reader(given, sweep.starts, sweep)


def rg(words: Sequence[str]) -> Usage:
    given = split(words, _RG)
    if given.has("files"):
        return Usage(plain=_is_usual(given) and not given.has("L"), looks=given.operands or ["."])
    sweep = _rg_sweep(given, after_pattern(given) or ["."])
    return replace(reader(given, sweep.starts, sweep), plain=_is_usual(given))


def listed_by_rg(words: Sequence[str]) -> Sweep | None:
    given = split(words, _RG)
    return _rg_sweep(given, given.operands or ["."]) if given.has("files") else None


def other_search(words: Sequence[str]) -> Usage:
    given = split(words, Grammar())
    sweep = Sweep(given.operands[1:] or ["."])
    return replace(reader(given, sweep.starts, sweep), plain=False)


def diff(words: Sequence[str]) -> Usage:
    given = split(words, _DIFF)
    skipped = _names(given.values("x", "exclude"))
    sweep = Sweep(given.operands, [], skipped, skipped, follows_links=True)
    return reader(given, given.operands, sweep)


def _is_usual(given: Arguments) -> bool:
    return not given.unlisted and not os.environ.get("RIPGREP_CONFIG_PATH")


def _rg_sweep(given: Arguments, starts: list[str]) -> Sweep:
    globs = given.values("g", "glob") if _is_usual(given) else []
    wanted = [_rg_globs(glob, starts) for glob in globs if not glob.startswith("!")]
    # A later glob wins, so only exclusions at the end are sure to hold.
    skipped = [glob[1:] for glob in takewhile(lambda glob: glob.startswith("!"), reversed(globs))]
    is_picky = _is_usual(given) and not wanted and not given.has("u")
    # The shell type has names with a leading dot in it, such as .env.
    shows_dots = given.has(".", "hidden") or {"sh", "all"} & set(given.values("t", "type"))
    return Sweep(
        starts,
        only=[glob for choices in wanted for glob in choices] if all(wanted) else [],
        skipped_files=[each for glob in skipped for each in _rg_globs(glob, starts)],
        skipped_folders=[each for glob in skipped for each in _rg_globs(glob.rstrip("/"), starts)],
        skips_dot_files=is_picky and not shows_dots,
        skips_ignored=is_picky and not given.has("no-ignore"),
        follows_links=given.has("L", "follow"),
    )


def _rg_globs(glob: str, starts: list[str]) -> list[str]:
    """The glob without braces; none if rg may read it otherwise than we do."""
    choices = [re.sub(r"^\*\*/(?=[^/]+$)", "", each) for each in without_braces([glob])]
    is_odd = any(re.search(r"[{[\\]|/$|^$", each) for each in choices)
    if is_odd or len(choices) > _MOST_GLOBS:
        return []
    is_below = not any(start.startswith("/") or ".." in start for start in starts)
    return choices if is_below or _names(choices) == choices else []


def _names(globs: list[str]) -> list[str]:
    """Those for a bare name that every program reads as we do."""
    return [glob for glob in globs if not re.search(r"[/{[\\]", glob)]
