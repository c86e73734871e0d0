"""The secret values that this process knows: those of its environment, and those it has read."""

import json
import os
import re
import threading
from collections.abc import Iterable, Iterator
from functools import lru_cache

from graphcoder import environment
from graphcoder.redaction.values import DISTINCT, Secret, in_variables, spellings

MOST_LEARNED = 2000

_lock = threading.Lock()
_learned: dict[Secret, bool] = {}
"""Oldest first, each with whether it is a project's. One that has left its file is still secret."""


def learn(secrets: Iterable[Secret], *, of_project: bool) -> None:
    with _lock:
        for secret in secrets:
            _learned[secret] = _learned.pop(secret, True) and of_project
        for oldest in list(_learned)[:-MOST_LEARNED]:
            del _learned[oldest]


def forget() -> None:
    with _lock:
        _learned.clear()


def everything() -> list[Secret]:
    with _lock:
        return [*_of_environment()[1], *_learned]


def of_machine() -> list[Secret]:
    """Return the secrets that no project's files have brought along."""
    with _lock:
        return [*_of_environment()[1], *(each for each in _learned if not _learned[each])]


def in_environment() -> list[Secret]:
    """Return the variables' secrets, but for those that may be a common word."""
    return [each for each in _of_environment()[1] if len(each.value) >= DISTINCT]


def our_own() -> list[Secret]:
    """Return the models' keys, and the passwords of graphcoder's stores."""
    return _of_environment()[0]


def _of_environment() -> tuple[list[Secret], list[Secret]]:
    return _sorted_out(tuple(os.environb.items()), *environment.registered())


@lru_cache(maxsize=2)
def _sorted_out(
    raw: tuple[tuple[bytes, bytes], ...],
    keys: frozenset[str],
    passwords: frozenset[environment.Password],
) -> tuple[list[Secret], list[Secret]]:
    """Return our own secrets, and all. It is cached, because each step redacts many texts."""
    variables = {os.fsdecode(name): os.fsdecode(value) for name, value in raw}
    outer = json.loads(variables.pop(environment.OUTER_ENVIRONMENT, "") or "{}")
    own = [secret for password in sorted(passwords) for secret in _password(*password)]
    for name, value in sorted(variables.items()):
        if environment.is_key(name) and len(value.strip()) >= DISTINCT:
            own += spellings(name, value.strip())
    return own, list(dict.fromkeys([*own, *in_variables(variables), *in_variables(outer)]))


def _password(name: str, before: str, password: str, after: str) -> Iterator[Secret]:
    if len(password) >= DISTINCT:
        yield from spellings(name, password)
    else:
        yield Secret(name, password, re.escape(before), after)
