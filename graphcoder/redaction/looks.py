"""Judges a name or a value by its looks: whether it is that of a secret, or an ordinary one."""

import math
import re
from collections import Counter
from functools import lru_cache
from typing import Literal

Secrecy = Literal["secret", "likely", "unknown", "public"]
"""What a name says of its value. A `likely` one is secret only if it looks random."""

_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_WORD = re.compile(r"(?=.*[aeiouy])(?!.*[^aeiouy]{5})[a-z]{3,14}")
_SECRET_WORD = re.compile(
    r"\w*(password|passwd|passphrase|secret|token|apikey)|pass|pwd|pw|credentials?|pat|salt"
)
_SECRET_KEY = re.compile(
    r"(api|secret|access|private|signing|encryption|master|license|app|auth|account|role) key$"
)
_LIKELY_WORDS = {"key", "keys", "auth", "authorization", "cookie", "dsn", "webhook", "tokens"}
_VARIANT = re.compile(r"( (\d+|prod|production|dev|test|staging|live|old|new|base|value))+$")
_DESCRIBES = re.compile(
    r"\b(public|publishable)\b|\b(ids?|name|user|username|file|path|dir|sock|env|host|hostname"
    r"|domain|region|bucket|arn|version|release|revision|commit|sha\d*( \d+)?|hash|digest|checksum"
    r"|integrity|fingerprint|uuid|tag|image|address|email|model|project|account)$"
)
_STAND_IN = re.compile(
    r"\$\{\w[^}]*\}|\$\([\w-]+( .*)?\)|\{\{.*\}\}|^\$[A-Za-z_]+$|^%\w+%$|^%\(?\w*\)?s$"
    r"|^\{\w*\}$|^<.*>$|^\[.*\]$|^(.)\1*$"
    r"|^(?i:true|false|none|null|yes|no|on|off)$"
)
_SAMPLE_WORD = re.compile(
    r"secret|token|key|api|password|pass|access|session|auth|jwt|app|your|my|the|a|an|this|here"
    r"|goes|change|changeme|replace|me|it|in|for|to|with|not|so|very|super|insecure|some|random"
    r"|string|value|default|dummy|fake|example|sample|placeholder|dev|development|local|test"
    r"|testing|prod|production|only"
)


@lru_cache(maxsize=4096)
def secrecy_of(name: str) -> Secrecy:
    phrase = _VARIANT.sub("", " ".join(_PIECE.findall(name)).lower())
    words = phrase.split()
    if not words or _DESCRIBES.search(phrase):
        return "public"
    if _SECRET_WORD.fullmatch(words[-1]) or _SECRET_KEY.search(phrase):
        return "secret"
    is_likely = any(word in _LIKELY_WORDS or _SECRET_WORD.fullmatch(word) for word in words)
    return "likely" if is_likely else "unknown"


def is_stand_in(value: str) -> bool:
    """Return whether it is a switch, or takes the place of a value, as `${TOKEN}` and `xxx` do."""
    return _STAND_IN.search(value) is not None


def is_sample(value: str, name: str) -> bool:
    """Return whether it only says what belongs there, as `your-api-key` does. Code says so too."""
    own = [piece.lower() for piece in _PIECE.findall(name)]
    words = (piece.lower() for piece in _PIECE.findall(value))
    is_plain = re.fullmatch(r"[A-Za-z][A-Za-z_ -]*", value) is not None
    return is_plain and all(word in own or _SAMPLE_WORD.fullmatch(word) for word in words)


def is_wordy(value: str) -> bool:
    """Return whether it reads like something that a person has named: `sha256WithRsa`, `my-db`."""
    pieces = [piece.lower() for piece in _PIECE.findall(value)]
    letters = "".join(filter(_WORD.fullmatch, pieces))
    numbers = [piece for piece in pieces if piece.isdigit()]
    if len(numbers) > 2 or sum(map(letters.count, "aeiouy")) < 0.22 * len(letters):
        return False
    # A name may have a letter or two on their own, as in `is_a_key` and `v2`.
    loose = min(sum(len(piece) == 1 for piece in pieces), 2)
    return len(letters) >= 0.7 * (sum(map(len, pieces)) - loose)


def is_random(value: str, shortest: int) -> bool:
    if len(value) < shortest or " " in value or is_stand_in(value):
        return False
    return entropy(value) >= 2.75 and not value.isdigit() and not is_wordy(value)


def entropy(value: str) -> float:
    """Return the bits in each character, going by how often it occurs in the value."""
    shares = (times / len(value) for times in Counter(value).values())
    return -sum(share * math.log2(share) for share in shares)
