"""Picks the secret values out of variables and credential files, and finds them in text."""

import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from os.path import commonprefix
from urllib.parse import quote, unquote

from graphcoder.redaction.looks import (
    Secrecy,
    is_random,
    is_sample,
    is_stand_in,
    is_wordy,
    secrecy_of,
)

DISTINCT = 12
"""A value of this length is no common word, so it can be hidden wherever it stands."""
_LONG_PIECE = 20
_SHORT_PIECE = 6
_CUT_AFTER = ("…", "\n[… ", "\n[Cut ")
_CUT_BEFORE = ("…", "…]\n")

_NAME = r"(?<![\w.-])(?P<name>[A-Za-z_][\w.-]{0,100}+)"
_VALUE = r"""(?="(?P<quoted>(?:\\.|[^"\\\n])*+)"|'(?P<single>[^'\n]*+)'|(?P<bare>[^\n]{1,4096}))"""
_PAIRS = (
    rf"""{_NAME}["']?[ \t]*[=:][ \t]*{_VALUE}""",
    # .netrc and .yarnrc have no sign between the two.
    rf"""\b(?P<name>password|_authToken)"?[ \t]+(?![=:\s]){_VALUE}""",
    r"<(?P<name>\w+)>(?P<bare>[^<\n]+)</",
    r'key="(?P<name>\w+)"\s+value="(?P<bare>[^"\n]+)"',
)
_PASSWORD_IN = {
    ".pgpass": r"(?m)^(?:[^:#\n]*:){4}(.+)$",
    ".htpasswd": r"(?m)^[^:#\n]+:(.+)$",
    ".netrc": r"(?m)^[^#\n]*\bpassword\r?\n\s*(\S+)",
}
_COMMENT = re.compile(r"(?:^|\s)#")
_ARMOUR = re.compile(r"-----BEGIN [^-]*-----.*?(?:-----END [^-]*-----|\Z)", re.DOTALL)
_LOGIN = re.compile(r"://(?P<user>[^\s/:@]*)(?::(?P<password>[^\s/]+))?@(?P<host>[\w.-]*)")
_PARAMETER = re.compile(r"[?&;](\w+)=([^\s&;]+)")
_PATH = re.compile(r"(?:~|\.{0,2})/[\w.@ /-]*")
_FILE = re.compile(r"(?:[\w.@~ -]*/)*[\w.@ -]+\.(?:json|pem|key|p12|pfx|txt|ya?ml|toml|ini|conf)")
_HOST = re.compile(r"[\w.+@-]+\.[a-z]{2,10}(?::\d+)?")


@dataclass(frozen=True)
class Secret:
    name: str
    value: str
    before: str = ""
    """If the value may be a common word: a regular expression for what must come before it."""
    after: str = ""
    """The text that must follow it."""

    def places(self, text: str) -> Iterator[tuple[int, int]]:
        """Yield where the value stands, or a piece of it that was left by a cut."""
        if self.before or len(self.value) < DISTINCT:
            yield from self._as_a_word(text)
        else:
            yield from self._beginnings(text)
            yield from self._endings(text)

    def _as_a_word(self, text: str) -> Iterator[tuple[int, int]]:
        for start in _each(text, self.value):
            end, before = start + len(self.value), self.before or r"(?<![^\W_])"
            if text[end : end + 1].isalnum() or not text.startswith(self.after, end):
                continue
            if re.search(rf"{before}\Z", text[max(start - 120, 0) : start]):
                yield start, end

    def _beginnings(self, text: str) -> Iterator[tuple[int, int]]:
        value = self.value
        for start in _each(text, value[:_SHORT_PIECE]):
            size = len(commonprefix([value, text[start : start + len(value)]]))  # noqa: RUF071
            if size >= min(len(value), _LONG_PIECE) or text.startswith(_CUT_AFTER, start + size):
                yield start, start + size

    def _endings(self, text: str) -> Iterator[tuple[int, int]]:
        value = self.value
        for found in _each(text, value[-_SHORT_PIECE:]):
            end = found + _SHORT_PIECE
            backwards = [value[::-1], text[max(end - len(value), 0) : end][::-1]]
            size = len(commonprefix(backwards))  # noqa: RUF071
            if size >= min(len(value), _LONG_PIECE) or text.endswith(_CUT_BEFORE, 0, end - size):
                yield end - size, end


def in_variables(variables: Mapping[str, str]) -> Iterator[Secret]:
    for name, value in variables.items():
        # The shell keeps its folder in a variable that is named like a password.
        if name == "PWD" and value.startswith("/"):
            continue
        secrecy = secrecy_of(name)
        yield from _judged(name, value, "public" if secrecy == "unknown" else secrecy)
        # A connection string, or a list of headers, has names of its own.
        if "=" in value or '":' in value:
            inner = (pair for pair in _pairs(value) if secrecy_of(pair[0]) == "secret")
            yield from (secret for pair in inner for secret in _judged(*pair, "secret"))


def in_file(file_name: str, text: str, *, is_for_secrets: bool = True) -> list[Secret]:
    """Return the secrets in a file of settings, whatever its format.

    A file that is not meant for secrets may hold code or hashes, so less counts in it. Private
    keys are left out, since their shape gives them away.
    """
    text = _ARMOUR.sub("", text)
    pairs = list(_pairs(text))
    if is_dotenv(file_name):
        pairs += _dotenv_pairs(text)
    if field := _PASSWORD_IN.get(file_name):
        pairs += [("password", value) for value in re.findall(field, text)]
    # The user `shop_backend` often has that password too, and the name is all over the project.
    ordinary = {value for name, value in pairs if secrecy_of(name) in ("public", "unknown")}
    found = list(_in_addresses("password", text))
    for name, value in dict.fromkeys(pairs):
        secrecy = secrecy_of(name)
        if not is_for_secrets:
            secrecy = "likely" if secrecy == "secret" else "public"
        found += _judged(name, value, secrecy, is_common=value in ordinary and is_wordy(value))
    for line in re.findall(r"(?m)^[\w+/-]{16,4096}={0,2}$", text):
        found += _judged(file_name, line, "likely")
    # Of two names for one secret, the later one is the better.
    return list({(each.value, each.before): each for each in found}.values())


def is_dotenv(file_name: str) -> bool:
    return ".env" in file_name or file_name.endswith(".vars")


def spellings(name: str, value: str) -> Iterator[Secret]:
    """Yield a value as it is, and as it would stand in a URL, in JSON and in Python's `repr`."""
    forms = (value, quote(value, safe="", errors="replace"), json.dumps(value)[1:-1])
    return (Secret(name, form) for form in dict.fromkeys([*forms, repr(value)[1:-1]]))


def _judged(name: str, value: str, secrecy: Secrecy, is_common: bool = False) -> Iterable[Secret]:
    value = value.strip()
    if "://" in value:
        return _in_addresses(name, value, has_secret_path=secrecy in ("secret", "likely"))
    if secrecy == "public" or len(value) < 4 or is_stand_in(value) or _is_place(value, secrecy):
        return ()
    if secrecy == "secret":
        before = rf"""{re.escape(name)}["']?(?:\s*[=:>]\s*|\s+)["']?"""
        is_distinct = _is_distinct(value) and not is_common and not is_sample(value, name)
        return spellings(name, value) if is_distinct else [Secret(name, value, before)]
    if secrecy == "unknown":
        is_secret = any(is_random(run, 16) for run in re.findall(r"[^\W_]+", value))
        return spellings(name, value) if is_secret and " " not in value else ()
    return spellings(name, value) if is_random(value, DISTINCT) else ()


def _is_place(value: str, secrecy: Secrecy) -> bool:
    """Return whether it says where something is. A secret may begin with a slash by chance."""
    if secrecy == "secret":
        is_deep = value.startswith(("~/", "./", "../")) or value.count("/") > 2
        is_named = is_deep and not any(is_random(part, DISTINCT) for part in value.split("/"))
        is_path = _PATH.fullmatch(value) and (is_named or is_wordy(value))
        return bool(is_path or _FILE.fullmatch(value))
    return any(kind.fullmatch(value) for kind in (_PATH, _FILE, _HOST))


def _in_addresses(name: str, text: str, has_secret_path: bool = False) -> Iterator[Secret]:
    for login in _LOGIN.finditer(text):
        if is_random(login["user"], 20):
            yield Secret(name, login["user"])
        password = login["password"]
        if not password or is_stand_in(password):
            continue
        if _is_distinct(password) and password != login["user"]:
            yield from (Secret(name, password), *spellings(name, unquote(password)))
        else:
            yield Secret(name, password, ":", f"@{login['host']}")
    for parameter, value in _PARAMETER.findall(text):
        if secrecy_of(parameter) in ("secret", "likely") and is_random(value, DISTINCT):
            yield Secret(name, value)
    if has_secret_path:
        path = text.partition("://")[2].partition("/")[2]
        yield from (Secret(name, run) for run in re.findall(r"[\w-]+", path) if is_random(run, 20))


def _is_distinct(value: str) -> bool:
    """Return whether ordinary text is unlikely to hold the value by chance."""
    if value.isalpha() and value.islower():
        return len(value) > DISTINCT + 2
    if re.fullmatch(r"[A-Z_]+", value) and is_wordy(value):
        return False
    is_mixed = re.search(r"[^\W\d_]", value) and re.search(r"[^A-Za-z_ .-]", value)
    return len(value) >= DISTINCT or (len(value) >= 7 and bool(is_mixed)) or is_random(value, 8)


def _pairs(text: str) -> Iterator[tuple[str, str]]:
    for pattern in _PAIRS:
        for match in re.finditer(pattern, text):
            name, given = match["name"], match.groupdict()
            if (bare := given["bare"]) and _is_prose(match):
                word = bare.split()[0].rstrip(".,") if bare.strip() else ""
                if is_random(word, 7) or re.search(r"\d", word):
                    yield name, word
            elif bare:
                # Programs disagree on where a value without quotes ends.
                yield name, re.split(r"\s+#", bare)[0].strip()
                yield name, re.split(r"[\s;,#]", bare)[0]
            elif quoted := given.get("quoted"):
                yield name, quoted
                yield name, re.sub(r"""\\([\\"/$])""", r"\1", quoted)
            elif single := given.get("single"):
                yield name, single


def _is_prose(pair: re.Match[str]) -> bool:
    """Return whether it is part of a comment, and no setting that has been switched off."""
    before = pair.string[max(pair.start() - 200, 0) : pair.start()].rpartition("\n")[2]
    return "=" not in pair[0] and _COMMENT.search(before) is not None


def _dotenv_pairs(text: str) -> Iterator[tuple[str, str]]:
    from dotenv.parser import parse_stream

    for binding in parse_stream(io.StringIO(text)):
        if binding.key and binding.value:
            yield from ((binding.key, line) for line in binding.value.split("\n"))


def _each(text: str, part: str) -> Iterator[int]:
    start = text.find(part)
    while start >= 0:
        yield start
        start = text.find(part, start + 1)
