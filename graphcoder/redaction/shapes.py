"""Finds secrets that nobody has named, by their shape.

Vendors' tokens are found by the rules of Betterleaks, in `rules.json`. Those run only around a
word that could be a token, and only if one of their keywords stands there. The rules here are for
what has no vendor: private keys, passwords in URLs, and random text under a secret's name.
"""

import base64
import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import groupby
from pathlib import Path
from urllib.parse import unquote

from graphcoder.redaction.looks import entropy, is_random, is_stand_in, is_wordy, secrecy_of

Found = tuple[int, int, str]
"""Where a secret starts and ends, and the name of its kind."""

_OWN_KINDS = ("private-key", "url-password", "secret-value")
_SHORTEST_TOKEN = 12
_LONGEST_TOKEN = 10_000
_CONTEXT = 100
_LONG_WORD = re.compile(r"""[^\s"'`()<>[\]{},;]{14,}""")
_COULD_BE_RANDOM = re.compile(r"\d|[A-Z]{2}|[A-Z][a-z]?[A-Z]|[a-z]{20}")
_BASE64 = re.compile(r"[A-Za-z0-9+/]*")

_KEY_EDGE = re.compile(r"-----(BEGIN|END) [A-Z0-9 ]{0,40}PRIVATE KEY(?: BLOCK)?-----")
_KEY_LINE = re.compile(r"(?:\\n)?+((?:[A-Za-z0-9+]|\\?/){40,}+={0,2})")
_LAST_KEY_LINE = re.compile(r"""(?:\\n|[\s"':])[-+]?([A-Za-z0-9+/]+={0,2})(?:\\[rn]|\W|\d)*\Z""")
_LONGEST_KEY = 16_000
_BETWEEN_KEY_LINES = 200

_IN_ADDRESS = re.compile(r"""://([^\s/:@"'`]{0,200}+)(?::([^\s/"'`]{1,500}))?@[\w[]""")
_NAME_ENDS = ("key", "token", "secret", "pass", "pwd", "credential", "auth")
_ASSIGNED = re.compile(
    r"""[\w.-]{0,40}+(?P<end>)\\?["']?\]?[ \t]*(?::[ \t]*str[ \t]*=|=>|:=|[=:])[ \t]*"""
    r"""(?:\\?["'`](?P<quoted>[^\s"'`\\]{8,4096}+)\\?["'`]"""
    r"""|(?P<bare>[\w+/~!@#%^*-][\w+/~!@#%^*$.=-]{7,4095}+)(?![^\s"'&;\\]))"""
)
_NAME_START = re.compile(r"[\w.-]*\Z")
_NO_SECRET = re.compile(r"sha\d+[-:]|[~^v]?\d+\.\d|\w+://|[\w.-]+\.[A-Za-z_]+\Z")
_HEADER = re.compile(r"""(?i)authorization["']?\]?[ :=,"']+(bearer|basic|token) ([\w+/.~-]+=*)""")


@dataclass(frozen=True)
class _Rule:
    id: str
    regex: str
    keywords: list[str]
    entropy: float = 0
    harmless: str = ""
    """A regular expression for the examples that the vendor has published."""

    @cached_property
    def _compiled(self) -> re.Pattern[str]:
        return re.compile(self.regex)

    def find(self, text: str, start: int, end: int) -> Iterator[Found]:
        for match in self._compiled.finditer(text, start, end):
            groups = map(match.span, range(1, len(match.groups()) + 1))
            longest = max(groups, key=lambda span: span[1] - span[0], default=(0, 0))
            first, last = longest if longest[1] - longest[0] >= _SHORTEST_TOKEN else match.span()
            secret = text[first:last]
            if entropy(secret) < self.entropy or is_wordy(secret) or _is_in_data(text, first, last):
                continue
            if not (self.harmless and re.search(self.harmless, secret)):
                yield first, last, self.id


def find(text: str) -> Iterator[Found]:
    """Yield the secrets in `text`, in no order. They may overlap, and none spans two lines."""
    # The rules are written for ASCII, and lower case must not move the offsets.
    text = text if text.isascii() else text.encode("ascii", "replace").decode()
    lower = text.lower()
    yield from _tokens(text, lower)
    yield from _private_keys(text)
    yield from _passwords_in_addresses(text)
    yield from _assigned(text, lower)


def is_kind(name: str) -> bool:
    return name in _OWN_KINDS or any(rule.id == name for rule in _rules())


def _tokens(text: str, lower: str) -> Iterator[Found]:
    for start, end in _stretches(text):
        keywords, rules_of = _keywords()
        present = dict.fromkeys(keywords.findall(lower, start, end))
        for rule in {rule.id: rule for word in present for rule in rules_of[word]}.values():
            yield from rule.find(text, start, end)


def _stretches(text: str) -> Iterator[tuple[int, int]]:
    """Yield each word that could be a token, with some of its line before it."""
    start = end = 0
    for word in _LONG_WORD.finditer(text):
        if len(word[0]) > _LONGEST_TOKEN or not _COULD_BE_RANDOM.search(word[0]):
            continue
        near = max(word.start() - _CONTEXT, 0)
        near = max(near, text.rfind("\n", near, word.start()) + 1)
        if near >= end:
            if end:
                yield start, end
            start = near
        end = word.end() + (text[word.end() : word.end() + 1] != "\n")
    if end:
        yield start, end


@cache
def _rules() -> list[_Rule]:
    data = Path(__file__).with_name("rules.json").read_bytes()
    return [_Rule(**rule) for rule in json.loads(data)["rules"]]


@cache
def _keywords() -> tuple[re.Pattern[str], dict[str, list[_Rule]]]:
    """Return what finds the longest keyword at each place, and the rules that each calls for."""
    own: dict[str, list[_Rule]] = {}
    for rule in _rules():
        for word in rule.keywords:
            own.setdefault(word, []).append(rule)
    rules_of = {
        word: [rule for size in range(len(word)) for rule in own.get(word[: size + 1], ())]
        for word in own
    }
    return re.compile(f"(?=({_any_of(sorted(own))}))"), rules_of


def _any_of(words: list[str]) -> str:
    """Return an expression in which sorted words share their beginnings, so that it is quick."""
    if len(words) == 1:
        return re.escape(words[0])
    groups = groupby(filter(None, words), lambda word: word[0])
    branches = [re.escape(first) + _any_of([word[1:] for word in same]) for first, same in groups]
    return f"(?:{'|'.join(branches)}){'' if words[0] else '?'}"


def _is_in_data(text: str, start: int, end: int) -> bool:
    """Return whether it is a mere part of some Base64, in which any few letters turn up."""
    if not _BASE64.fullmatch(text, start, end):
        return False
    before = _BASE64.match(text[max(start - 20, 0) : start][::-1])
    after = _BASE64.match(text, end, end + 20)
    return any(run and is_random(run[0], 6) for run in (before, after))


def _private_keys(text: str) -> Iterator[Found]:
    """Yield the lines of each key. Either end is enough, since the other may have been cut off."""
    done = 0
    for edge in _KEY_EDGE.finditer(text):
        if edge[1] == "BEGIN":
            lines = _chained(list(_key_lines(text, edge.end(), edge.end() + _LONGEST_KEY)), edge)
        else:
            start = max(edge.start() - _LONGEST_KEY, done)
            lines = _chained(list(_key_lines(text, start, edge.start()))[::-1], edge)
            if lines and (last := _LAST_KEY_LINE.search(text, lines[0][1], edge.start())):
                lines.append(last.span(1))
        done = edge.end()
        yield from ((start, end, "private-key") for start, end in lines)


def _key_lines(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    if (edge := text.find("-----", start, end)) >= 0 and text.startswith("-----END", edge):
        end = edge
    return (line.span(1) for line in _KEY_LINE.finditer(text, start, end) if not is_wordy(line[1]))


def _chained(lines: list[tuple[int, int]], edge: re.Match[str]) -> list[tuple[int, int]]:
    """Return the lines that follow one another closely, going away from the edge."""
    chain = [edge.span()]
    for start, end in lines:
        if max(start - chain[-1][1], chain[-1][0] - end) > _BETWEEN_KEY_LINES:
            break
        chain.append((start, end))
    return chain[1:]


def _passwords_in_addresses(text: str) -> Iterator[Found]:
    for match in _IN_ADDRESS.finditer(text):
        if is_random(match[1], 20) and "." not in match[1]:
            yield *match.span(1), "url-password"
        if _is_password(unquote(match[2] or "")):
            yield *match.span(2), "url-password"


def _is_password(text: str) -> bool:
    """Return whether it could be a real one. Examples have `pass`, `password123` or a template."""
    if len(text) < 6 or is_stand_in(text) or re.search(r"[^!-~]|[{}<>]", text):
        return False
    if is_wordy(text) and re.search(r"(?i)pass|secret", text):
        return False
    return bool(re.search(r"\d", text) and re.search(r"[A-Za-z]", text)) or is_random(text, 10)


def _is_credential(scheme: str, text: str) -> bool:
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            user, _, password = base64.b64decode(text).decode().partition(":")
            return _is_password(password) or is_random(user, 20)
    return is_random(text, 16)


def _assigned(text: str, lower: str) -> Iterator[Found]:
    for word in _NAME_ENDS:
        at = lower.find(word)
        while at >= 0:
            if header := _HEADER.match(text, at):
                if _is_credential(header[1], header[2]):
                    yield *header.span(2), "secret-value"
            elif (match := _ASSIGNED.match(text, at)) and _is_secret(match):
                yield *match.span("quoted" if match["quoted"] else "bare"), "secret-value"
            at = lower.find(word, at + len(word))


def _is_secret(assignment: re.Match[str]) -> bool:
    value = unquote(assignment["quoted"] or assignment["bare"])
    is_mixed = re.search(r"\d", value) and re.search(r"[A-Za-z]", value)
    is_jumbled = len(re.findall(r"[a-z][A-Z]", value)) >= 3 and assignment["quoted"]
    if not (is_mixed or is_jumbled) or _NO_SECRET.match(value):
        return False
    end = assignment.end("end")
    name = _NAME_START.search(assignment.string, max(end - 60, 0), end)
    if name is None or secrecy_of(name[0]) != "secret":
        return False
    # To a parser a token is any piece of text, so only a password may be short.
    return is_random(value, 8 if "passw" in name[0].lower() else 16)
