"""The programs that the gate knows. One that is not here is never taken for read-only."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise, takewhile
from pathlib import Path

from graphcoder.policy.shell.options import Arguments, Grammar, split
from graphcoder.policy.shell.usage import Sweep, Usage

_DIGITS = "0123456789"
_NO_FILES = (
    *("echo", "true", "false", ":", "pwd", "whoami", "id", "uname", "nproc", "seq", "tr"),
    *("basename", "dirname", "which", "type"),
)
_ENDS = Grammar(f"qvz{_DIGITS}", "nc", "lines= bytes= quiet verbose")
_SUMS = Grammar("bt", "", "tag")
_PLAIN_READERS = {
    "cat": Grammar("AbeEnstTuv", "", "number show-all show-ends squeeze-blank"),
    "head": _ENDS,
    "tail": _ENDS,
    "tac": Grammar(),
    "rev": Grammar(),
    "nl": Grammar("p", "bnwsvi"),
    "wc": Grammar("clmwL", "", "lines words bytes chars"),
    "cut": Grammar("snz", "bcdf", "delimiter= fields= characters= complement"),
    "sort": Grammar("bdfghinMrRsuVz", "kt", "reverse unique numeric-sort key="),
    "comm": Grammar("123"),
    "cmp": Grammar("bls", "n"),
    "paste": Grammar("s", "d"),
    "od": Grammar("abcdovx", "AjNt"),
    "file": Grammar("bi", "", "mime mime-type brief"),
    "md5sum": _SUMS,
    "sha1sum": _SUMS,
    "sha256sum": _SUMS,
}
_OTHER_READERS = (
    *("less", "more", "bat", "batcat", "xxd", "hexdump", "hd", "strings", "base64", "base32"),
    *("fold", "fmt", "pr", "column", "expand", "join", "shuf", "split", "iconv", "look"),
    *("zcat", "zgrep", "gzip", "tar", "zip", "source", ".", "vi", "vim", "view", "nano", "sdiff"),
)
_TAKE_A_PROGRAM = ("awk", "gawk", "mawk", "jq", "yq")
_LISTERS = {
    "ls": Grammar("1aAbBcCdfFgGhiklmnopqQrRsStuUvxX", "", "all almost-all color classify"),
    "tree": Grammar("adfFhiCnps", "LIP", "dirsfirst gitignore noreport prune"),
    "du": Grammar("abchkmsx", "d", "max-depth= summarize human-readable"),
    "stat": Grammar("t", "c", "format="),
    "readlink": Grammar("efm"),
    "realpath": Grammar("ems"),
    "cd": Grammar(),
}
_COPIERS = ("cp", "mv", "ln", "install", "rsync", "scp")
_WRITERS = ("tee", "rm", "rmdir", "unlink", "touch", "mkdir", "truncate", "chmod", "chown", "shred")

_GREP = Grammar(
    f"abcEFGhHiIlLnoPqrRsTUvwxzZ{_DIGITS}",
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
_FIND_FLAGS = re.compile(r"[!(),]|-(a|o|and|or|not|print0?|prune|empty|depth|quit|ls|executable)")
_FIND_VALUED = re.compile(r"-(i?(name|path|regex)|type|m(ax|in)depth|size|m(time|min)|perm|printf)")

# A slash inside brackets does not end a regex, so such brackets are left out.
_SED_REGEX = r"(?:[^/\\[\n]|\\.|\[\^?+[^]/\\[\n]+\])*+"
_SED_PLACE = rf"(?:\+?\d+|\$|/{_SED_REGEX}/)"
_SED_ACTION = rf"(?:[pdq=]|s/{_SED_REGEX}/(?:[^/\\\n]|\\.)*+/[gipI\d]*)"
_PLAIN_SED = re.compile(rf"(?: *(?:{_SED_PLACE}(?:,{_SED_PLACE})?)?!? *{_SED_ACTION} *(?:;|\Z))++")


def usage_of(program: str, words: Sequence[str]) -> Usage:
    if special := _SPECIAL.get(program):
        return special(words)
    if program in _NO_FILES:
        return Usage(plain=True)
    if grammar := _PLAIN_READERS.get(program):
        given = split(words, grammar)
        return _reader(given, given.operands)
    if grammar := _LISTERS.get(program):
        given = split(words, grammar)
        default = str(Path.home()) if program == "cd" else "."
        return Usage(plain=not given.unlisted, looks=given.operands or [default])
    given = split(words, Grammar())
    if program in _COPIERS:
        return _copier(program, given)
    if program in _WRITERS:
        return Usage(writes=given.operands)
    if program in _OTHER_READERS or program in _TAKE_A_PROGRAM:
        skipped = int(program in _TAKE_A_PROGRAM and not given.has("f"))
        return replace(_reader(given, given.operands[skipped:]), plain=False)
    return Usage()


def _reader(given: Arguments, files: list[str], sweep: Sweep | None = None) -> Usage:
    reads = [*files, *filter(None, given.unlisted)]
    return Usage(plain=not given.unlisted, is_reader=True, reads=reads, sweep=sweep)


def _copier(program: str, given: Arguments) -> Usage:
    if given.has("t", "target-directory"):
        paths = [*given.operands, *given.values("target-directory")]
        return Usage(is_reader=True, reads=given.operands, writes=paths)
    sources, targets = given.operands[:-1], given.operands[-1:]
    inside = [
        f"{target}/{path.rstrip('/').rpartition('/')[2]}" for target in targets for path in sources
    ]
    moved = sources if program == "mv" else []
    return Usage(is_reader=True, reads=sources, writes=[*targets, *inside, *moved])


def _after_pattern(given: Arguments) -> list[str]:
    is_in_option = given.has("e", "regexp", "expression", "f", "file")
    return given.operands if is_in_option else given.operands[1:]


def _grep(words: Sequence[str]) -> Usage:
    given = split(words, _GREP)
    files = _after_pattern(given)
    recurses = given.has("r", "R", "recursive", "dereference-recursive", "d", "directories")
    if not recurses:
        return _reader(given, files)
    # Once both are given, their order decides, and a file that matches neither may be read.
    is_mixed = given.has("include") and given.has("exclude")
    sweep = Sweep(
        files or ["."],
        only=[] if is_mixed else _simple(given.values("include")),
        skipped_files=[] if is_mixed else _simple(given.values("exclude")),
        skipped_folders=_simple(given.values("exclude-dir")),
        follows_links=given.has("R", "dereference-recursive"),
    )
    return _reader(given, sweep.starts, sweep)


def _rg(words: Sequence[str]) -> Usage:
    given = split(words, _RG)
    is_usual = not given.unlisted and not os.environ.get("RIPGREP_CONFIG_PATH")
    if given.has("files"):
        return Usage(plain=is_usual and not given.has("L"), looks=given.operands or ["."])
    globs = given.values("g", "glob") if is_usual else []
    wanted = [glob for glob in globs if not glob.startswith("!")]
    # A later glob wins, so only exclusions at the end are sure to hold.
    skipped = [glob[1:] for glob in takewhile(lambda glob: glob.startswith("!"), reversed(globs))]
    is_picky = is_usual and not wanted and not given.has("u")
    # The shell type has names with a leading dot in it, such as .env.
    shows_dots = given.has(".", "hidden") or {"sh", "all"} & set(given.values("t", "type"))
    sweep = Sweep(
        _after_pattern(given) or ["."],
        only=_simple(wanted),
        skipped_files=_simple(skipped),
        skipped_folders=_simple(skipped),
        skips_dot_files=is_picky and not shows_dots,
        skips_ignored=is_picky and not given.has("no-ignore"),
        follows_links=given.has("L", "follow"),
    )
    return replace(_reader(given, sweep.starts, sweep), plain=is_usual)


def _other_search(words: Sequence[str]) -> Usage:
    given = split(words, Grammar())
    sweep = Sweep(given.operands[1:] or ["."])
    return replace(_reader(given, sweep.starts, sweep), plain=False)


def _simple(globs: list[str]) -> list[str]:
    """The globs, if every program reads them as we do. Otherwise none, which filters nothing."""
    globs = [glob.removeprefix("**/") for glob in globs]
    return [] if any(re.search(r"[/{[\\]", glob) for glob in globs) else globs


def _diff(words: Sequence[str]) -> Usage:
    given = split(words, Grammar("abBciNqrsuwy", "UC", "brief recursive unified color"))
    return _reader(given, given.operands, Sweep(given.operands, follows_links=True))


def _uniq(words: Sequence[str]) -> Usage:
    given = split(words, Grammar("cdiu", "fsw", "count"))
    usage = _reader(given, given.operands[:1])
    return replace(usage, plain=False, writes=given.operands[1:]) if given.operands[1:] else usage


def _sed(words: Sequence[str]) -> Usage:
    given = split(words, Grammar("nErsuz", "e", "quiet regexp-extended expression="))
    usage = _reader(given, _after_pattern(given))
    if given.has("i", "in-place"):
        return replace(usage, writes=usage.reads)
    scripts = given.values("e", "expression") or given.operands[:1]
    return replace(usage, plain=usage.plain and all(map(_PLAIN_SED.fullmatch, scripts)))


def _find(words: Sequence[str]) -> Usage:
    starts = list(takewhile(lambda word: not word.startswith(("-", "(", "!")), words))
    tests = iter(words[len(starts) :])
    for word in tests:
        if _FIND_VALUED.fullmatch(word):
            next(tests, "")
        elif not _FIND_FLAGS.fullmatch(word):
            return Usage(looks=starts or ["."])
    return Usage(plain=True, looks=starts or ["."])


def found_by(words: Sequence[str]) -> Sweep:
    """The files that `find` may hand to a reader."""
    names = [value for test, value in pairwise(words) if test == "-name"]
    is_narrowed = not {"!", "-not", "-prune", "-iname", "-path", "-regex"} & set(words)
    return Sweep(_find(words).looks, only=_simple(names) if is_narrowed else [])


def _test(words: Sequence[str]) -> Usage:
    # `-v` evaluates a subscript, which can run a command.
    paths = [word for word in words if not word.startswith("-")]
    return Usage(plain=not {"-v", "-R"} & set(words), looks=paths)


def _printf(words: Sequence[str]) -> Usage:
    # Both `-v` and `%n` set a variable.
    return Usage(plain=bool(words) and not re.search(r"^-|%[^a-zA-Z%]*[hjlLtz]*n", words[0]))


def _dd(words: Sequence[str]) -> Usage:
    reads = [word[3:] for word in words if word.startswith("if=")]
    return Usage(is_reader=True, reads=reads, writes=[w[3:] for w in words if w.startswith("of=")])


def _download(words: Sequence[str]) -> Usage:
    outputs = ("-o", "-O", "--output", "--output-document")
    sent = [word.partition("@")[2] for word in words if re.match(r"(-\w|[\w-]+=)?@", word)]
    sent += [value for option, value in pairwise(words) if option in ("-T", "--upload-file")]
    return Usage(
        reads=sent, writes=[value for option, value in pairwise(words) if option in outputs]
    )


def _sort(words: Sequence[str]) -> Usage:
    grammar = _PLAIN_READERS["sort"]
    given = split(
        words, replace(grammar, valued=f"{grammar.valued}o", long=f"{grammar.long} output=")
    )
    usage = _reader(given, given.operands)
    writes = given.values("o", "output")
    return replace(usage, plain=False, writes=writes) if writes else usage


_SPECIAL: dict[str, Callable[[Sequence[str]], Usage]] = {
    "grep": _grep,
    "egrep": _grep,
    "fgrep": _grep,
    "rg": _rg,
    "ag": _other_search,
    "ack": _other_search,
    "diff": _diff,
    "uniq": _uniq,
    "sort": _sort,
    "sed": _sed,
    "find": _find,
    "test": _test,
    "[": _test,
    "printf": _printf,
    "dd": _dd,
    "curl": _download,
    "wget": _download,
    "command": lambda words: Usage(plain=list(words[:1]) in (["-v"], ["-V"])),
    "date": lambda words: Usage(plain=all(word == "-u" or word[:1] == "+" for word in words)),
}
