"""The programs that the gate knows. One that is not here is never taken for read-only."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise, product, takewhile
from pathlib import Path
from string import digits

from graphcoder.policy.shell.usage import Arguments, Grammar, Usage, reader, split

_NO_FILES = (
    *("echo", "true", "false", ":", "pwd", "whoami", "id", "uname", "nproc", "seq", "tr"),
    *("basename", "dirname", "which", "type", "sleep"),
)
_ENDS = Grammar(f"qvz{digits}", "nc", "lines= bytes= quiet verbose")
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
    *("zcat", "zgrep", "gzip", "tar", "vi", "vim", "view", "nano", "sdiff"),
)
_LOADERS = ("source", ".")
_TAKE_A_PROGRAM = ("awk", "gawk", "mawk", "yq")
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
    f"abcEFGhHiIlLnoPqrRsTUvwxzZ{digits}",
    "eABCm",
    "regexp= include= exclude= exclude-dir= context= after-context= before-context= max-count= "
    "color colour recursive line-number ignore-case count files-with-matches only-matching "
    "word-regexp invert-match fixed-strings extended-regexp quiet no-messages binary-files=",
)
_RG = Grammar(
    "abcFHiIlnNopPqsSuUvwx0.",
    "eABCgmMtTrdj",
    "regexp= glob= type= type-not= context= after-context= before-context= max-count= max-depth= "
    "max-columns= color= sort= replace= files hidden no-ignore line-number no-line-number count "
    "ignore-case smart-case files-with-matches only-matching word-regexp invert-match json "
    "fixed-strings no-heading heading multiline pcre2 quiet no-messages with-filename vimgrep",
)
_SORT = Grammar("bdfghinMrRsuVz", "kto", "reverse unique numeric-sort key= output=")
_DIFF = Grammar("abBciNqrsuwy", "UCx", "brief recursive unified color exclude=")
_RG_UNLABELLED = ("I", "p", "0", "heading", "json")
_FILTERS = Grammar(long="exclude= include= filter=")
_JQ = Grammar(
    "acCejMnrRsS", "", "raw-output compact-output sort-keys slurp exit-status tab indent="
)
_JQ_REACHES_OUT = re.compile(r"(?<![.\w])(env|ENV|import|include|modulemeta)\b")
_FIND_FLAGS = re.compile(r"[!(),]|-(a|o|and|or|not|print0?|prune|empty|depth|quit|ls|executable)")
_FIND_VALUED = re.compile(r"-(i?(name|path|regex)|type|m(ax|in)depth|size|m(time|min)|perm|printf)")

# A slash inside brackets does not end a regex, so such brackets are left out.
_SED_REGEX = r"(?:[^/\\[\n]|\\.|\[\^?+[^]/\\[\n]+\])*+"
_SED_PLACE = rf"(?:\+?\d+|\$|/{_SED_REGEX}/)"
_SED_ACTION = rf"(?:[pdq=]|s/{_SED_REGEX}/(?:[^/\\\n]|\\.)*+/[gipI\d]*)"
_PLAIN_SED = re.compile(rf"(?: *(?:{_SED_PLACE}(?:,{_SED_PLACE})?)?!? *{_SED_ACTION} *(?:;|\Z))++")


def is_known(program: str) -> bool:
    """Return whether some uses of the program count as mere reading."""
    return any(program in table for table in (_SPECIAL, _NO_FILES, _PLAIN_READERS, _LISTERS))


def usage_of(program: str, words: Sequence[str]) -> Usage:
    if special := _SPECIAL.get(program):
        return special(words)
    if program in _NO_FILES:
        return Usage(plain=True)
    if grammar := _PLAIN_READERS.get(program):
        given = split(words, grammar)
        return reader(given, given.operands)
    if grammar := _LISTERS.get(program):
        given = split(words, grammar)
        default = str(Path.home()) if program == "cd" else "."
        return Usage(plain=not given.unlisted, looks=given.operands or [default])
    given = split(words, _FILTERS if program in ("tar", "rsync") else Grammar())
    if program in _COPIERS:
        return _copier(program, given)
    if program in _WRITERS:
        recurses = given.has("r", "R", "recursive")
        return Usage(writes=given.operands, trees=given.operands if recurses else [])
    if program in _LOADERS:
        return Usage(loads=given.operands[:1], reads=given.operands[1:])
    if program in _OTHER_READERS or program in _TAKE_A_PROGRAM:
        skipped = int(program in _TAKE_A_PROGRAM and not given.has("f"))
        return reader(given, given.operands[skipped:], plain=False)
    return Usage()


def _copier(program: str, given: Arguments) -> Usage:
    moves = program == "mv"
    if given.has("t", "target-directory"):
        paths = [*given.operands, *given.values("target-directory")]
        return Usage(reads=given.operands, writes=paths, trees=paths if moves else [])
    sources, targets = given.operands[:-1], given.operands[-1:]
    inside = [
        f"{target}/{path.rstrip('/').rpartition('/')[2]}" for target in targets for path in sources
    ]
    moved = sources if moves else []
    # To rsync, `a/` means what is in the folder, as `a/.` does to all of them.
    contents = [re.sub(r"/$", "/.", path) for path in sources] if program == "rsync" else sources
    return Usage(
        reads=sources,
        writes=[*targets, *inside, *moved],
        trees=moved,
        copies=[] if given.has("exclude") else list(product(contents, targets)),
    )


def _jq(words: Sequence[str]) -> Usage:
    kept, rest = [], iter(words)
    for word in rest:
        if word in ("--arg", "--argjson"):
            _name, _value = next(rest, ""), next(rest, "")
        else:
            kept.append(word)
    given = split(kept, _JQ)
    files = given.operands if given.has("f", "from-file") else given.operands[1:]
    return reader(given, files, plain=not _JQ_REACHES_OUT.search(" ".join(given.operands[:1])))


def _zip(words: Sequence[str]) -> Usage:
    given = split(list(takewhile(lambda word: word not in ("-x", "--exclude"), words)), Grammar())
    return reader(given, given.operands, plain=False)


def _uniq(words: Sequence[str]) -> Usage:
    given = split(words, Grammar("cdiu", "fsw", "count"))
    writes = given.operands[1:]
    return replace(reader(given, given.operands[:1], plain=not writes), writes=writes)


def _sed(words: Sequence[str]) -> Usage:
    given = split(words, Grammar("nErsuz", "e", "quiet regexp-extended expression="))
    scripts = given.values("e", "expression") or given.operands[:1]
    usage = reader(given, _after_pattern(given), plain=all(map(_PLAIN_SED.fullmatch, scripts)))
    return replace(usage, writes=usage.reads) if given.has("i", "in-place") else usage


def _find(words: Sequence[str]) -> Usage:
    starts = _starts_in(words)
    tests = iter(words[len(starts) :])
    for word in tests:
        if _FIND_VALUED.fullmatch(word):
            next(tests, "")
        elif not _FIND_FLAGS.fullmatch(word):
            return Usage(looks=starts or ["."])
    return Usage(plain=True, looks=starts or ["."])


def _starts_in(words: Sequence[str]) -> list[str]:
    """Return the paths that come before the expression of `find`."""
    return list(takewhile(lambda word: not word.startswith(("-", "(", "!")), words))


def _test(words: Sequence[str]) -> Usage:
    # `-v` evaluates a subscript, which can run a command.
    paths = [word for word in words if not word.startswith("-")]
    return Usage(plain=not {"-v", "-R"} & set(words), looks=paths)


def _printf(words: Sequence[str]) -> Usage:
    # Both `-v` and `%n` set a variable.
    return Usage(plain=bool(words) and not re.search(r"^-|%[^a-zA-Z%]*[hjlLtz]*n", words[0]))


def _dd(words: Sequence[str]) -> Usage:
    reads = [word[3:] for word in words if word.startswith("if=")]
    return Usage(reads=reads, writes=[w[3:] for w in words if w.startswith("of=")])


def _download(words: Sequence[str]) -> Usage:
    outputs = ("-o", "-O", "--output", "--output-document")
    sent = [word.partition("@")[2] for word in words if re.match(r"(-\w|[\w-]+=)?@", word)]
    sent += [value for option, value in pairwise(words) if option in ("-T", "--upload-file")]
    return Usage(
        reads=sent, writes=[value for option, value in pairwise(words) if option in outputs]
    )


def _sort(words: Sequence[str]) -> Usage:
    given = split(words, _SORT)
    writes = given.values("o", "output")
    return replace(reader(given, given.operands, plain=not writes), writes=writes)


def _after_pattern(given: Arguments) -> list[str]:
    is_in_option = given.has("e", "regexp", "expression", "f", "file")
    return given.operands if is_in_option else given.operands[1:]


def _grep(words: Sequence[str]) -> Usage:
    given = split(words, _GREP)
    files = _after_pattern(given)
    if not given.has("r", "R", "recursive", "dereference-recursive", "d", "directories"):
        return reader(given, files)
    follows = given.has("R", "dereference-recursive")
    usage = _search(given, files or ["."], follows_links=follows)
    return replace(usage, is_unlabelled=given.has("h", "z", "Z"))


def _rg(words: Sequence[str]) -> Usage:
    given = split(words, _RG)
    is_usual = not given.unlisted and not os.environ.get("RIPGREP_CONFIG_PATH")
    if given.has("files"):
        return Usage(plain=is_usual, looks=given.operands or ["."])
    usage = _search(given, _after_pattern(given) or ["."])
    return replace(usage, plain=is_usual, is_unlabelled=given.has(*_RG_UNLABELLED))


def _other_search(words: Sequence[str]) -> Usage:
    given = split(words, Grammar())
    return replace(_search(given, given.operands[1:] or ["."]), plain=False)


def _diff(words: Sequence[str]) -> Usage:
    given = split(words, _DIFF)
    usage = _search(given, given.operands, follows_links=True)
    return replace(usage, is_unlabelled=given.has("c", "C", "y"))


def _search(given: Arguments, starts: list[str], follows_links: bool = False) -> Usage:
    return replace(reader(given, starts), searched=starts, follows_links=follows_links)


_SPECIAL: dict[str, Callable[[Sequence[str]], Usage]] = {
    "grep": _grep,
    "egrep": _grep,
    "fgrep": _grep,
    "rg": _rg,
    "ag": _other_search,
    "ack": _other_search,
    "diff": _diff,
    "jq": _jq,
    "zip": _zip,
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
