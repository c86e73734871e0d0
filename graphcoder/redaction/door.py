"""Puts markers in the place of secrets, and keeps a marker from taking a secret's place for good.

A marker names the variable, as in `[DB_PASSWORD hidden]`, or else the kind of secret, as in
`[github-pat 5c1e hidden]`. Lines keep their numbers, and redacting twice changes nothing more.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from os.path import commonprefix
from typing import Any, NamedTuple

from graphcoder.errors import ActionError
from graphcoder.redaction import known
from graphcoder.redaction.looks import is_random, secrecy_of
from graphcoder.redaction.values import Secret
from graphcoder.text import storable_data

_MARKER = re.compile(r"\[([\w.-]+)( [0-9a-f]{4})? hidden\]")
_SHORTEST_TEXT = 7
# A digest of anything shorter would help to guess it.
_SHORTEST_TAGGED = 20
_LAST_WORD = re.compile(r"[\w+/=.-]*\Z")


class _Hidden(NamedTuple):
    start: int
    end: int
    marker: str


def redact(text: str) -> str:
    """Hide every secret, whether it is known by its value or by its shape."""
    return _replaced(text, _hidden_in(text)) if len(text) >= _SHORTEST_TEXT else text


def redact_data(value: Any) -> Any:
    """Hide every secret in JSON-like data. A key can hold one too, as the name of a test can."""
    return storable_data(value, redact, rename=redact)


def redact_values(text: str, secrets: Sequence[Secret] | None = None) -> str:
    """Hide only known values. This is for text that must still work, and may hold made-up ones."""
    found = _by_value(text, known.everything() if secrets is None else secrets)
    return _replaced(text, _merged(text, found))


def unfinished(text: str) -> str:
    """Return the end of a stream's text so far, if it may be the beginning of a secret."""
    line = text[-4096:].rpartition("\n")[2]
    starts = [match.start() for match in re.finditer(r"(?<![^\W_])\S", line)]
    values = [secret.value for secret in known.everything() if not secret.before]
    for start in starts[-100:]:
        if any(value.startswith(line[start:]) and value != line[start:] for value in values):
            return line[start:]
    word = _LAST_WORD.search(line[-200:])
    return word[0] if word and is_random(word[0], 12) and re.search("[A-Za-z]", word[0]) else ""


def restore(given: str, original: str) -> str:
    """Put back into the model's text those secrets of `original` whose markers it repeats.

    Raises ActionError if a marker could mean either of two.
    """
    if not _MARKER.search(given):
        return given
    meanings: dict[str, list[tuple[str, str, str]]] = {}
    hidden = _hidden_in(original)
    shown, shift, values = _replaced(original, hidden), 0, {}
    for start, end, marker in hidden:
        values[start + shift] = original[start:end]
        shift += len(marker) - (end - start)
    for match in _MARKER.finditer(shown):
        value = values.get(match.start(), match[0])
        meanings.setdefault(match[0], []).append((value, *_around(match)))
    return _MARKER.sub(lambda match: _meant(match, meanings.get(match[0], [])), given)


def restore_data(given: Any, original: Any) -> Any:
    """Do as `restore` for JSON, such as the model's arguments once a hook has rewritten them."""
    texts: list[str] = []

    def collect(text: str) -> str:
        texts.append(text)
        return text

    storable_data(original, collect)
    return storable_data(given, partial(restore, original="\n".join(texts)))


def added_marker(old: str, new: str) -> str | None:
    """Return a marker that `new` has more of than `old`, if there is one."""
    added = (m for m in _MARKER.finditer(new) if new.count(m[0]) > old.count(m[0]))
    return next((match[0] for match in added if _is_ours(match)), None)


def refuse_markers(old: str, new: str) -> None:
    """Raise ActionError if writing `new` in place of `old` would store a marker for its secret."""
    if marker := added_marker(old, new):
        raise ActionError(
            f"{marker} stands for a secret that you cannot see, and writing it here would lose the "
            "real one. Only Edit or Write on a file that has the secret puts it back. Elsewhere, "
            "read it from its variable at run time, or leave that part to the user."
        )


def _is_ours(marker: re.Match[str]) -> bool:
    """A marker may come from another process, as in an imported thread, so its looks count too."""
    from graphcoder.redaction import shapes

    name = marker[1]
    if marker[2] or name == "storage_url" or shapes.is_kind(name):
        return True
    # A program may well print `[password hidden]` itself.
    is_name = name.isupper() or not re.fullmatch("[A-Za-z][a-z]*", name)
    is_variable = is_name and (secrecy_of(name) == "secret" or name.endswith("_URL"))
    return is_variable or any(_marker(each.name) == marker[0] for each in known.everything())


def _meant(marker: re.Match[str], meanings: Sequence[tuple[str, str, str]]) -> str:
    """Return the value whose surroundings in the file are most like those of this marker."""
    around = _around(marker)
    scores: dict[str, int] = {}
    for value, *sides in meanings:
        shared = [commonprefix(pair) for pair in zip(around, sides, strict=True)]  # noqa: RUF071
        scores[value] = max(scores.get(value, 0), sum(map(len, shared)))
    best = [value for value, score in scores.items() if score == max(scores.values())]
    if len(best) > 1:
        raise ActionError(
            f"{marker[0]} stands for several secrets in this file, and it is unclear which one you "
            "mean. Keep the text around it as it is, or use Edit on other text only."
        )
    return best[0] if best else marker[0]


def _around(marker: re.Match[str]) -> tuple[str, str]:
    before = marker.string[max(marker.start() - 200, 0) : marker.start()]
    return before[::-1], marker.string[marker.end() : marker.end() + 200]


def _hidden_in(text: str) -> list[_Hidden]:
    # Its patterns take a while to compile, and some commands never show outside text.
    from graphcoder.redaction import shapes

    found = shapes.find(text)
    by_shape = (_Hidden(start, end, _marker(kind, text[start:end])) for start, end, kind in found)
    return _merged(text, [*_by_value(text, known.everything()), *by_shape])


def _by_value(text: str, secrets: Iterable[Secret]) -> Iterator[_Hidden]:
    for secret in secrets:
        for start, end in secret.places(text):
            for line in re.finditer(r"[^\r\n]+", text[start:end]):
                yield _Hidden(start + line.start(), start + line.end(), _marker(secret.name))


def _marker(name: str, value: str = "") -> str:
    name = re.sub(r"[^\w.-]", "_", name)
    if len(value) < _SHORTEST_TAGGED:
        return f"[{name} hidden]"
    return f"[{name} {hashlib.sha256(value.encode(errors='replace')).hexdigest()[:4]} hidden]"


def _merged(text: str, found: Iterable[_Hidden]) -> list[_Hidden]:
    """Join the places that overlap. Of two that start together, the one found first names both."""
    ordered = sorted(found, key=lambda hidden: hidden.start)
    in_markers = {at for m in _MARKER.finditer(text) for at in range(*m.span())} if ordered else ()
    merged: list[_Hidden] = []
    for hidden in ordered:
        if hidden.start in in_markers and hidden.end - 1 in in_markers:
            continue
        if merged and hidden.start < merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(hidden.end, merged[-1].end))
        else:
            merged.append(hidden)
    return merged


def _replaced(text: str, hidden: Iterable[_Hidden]) -> str:
    pieces, done = [], 0
    for start, end, marker in hidden:
        pieces += [text[done:start], marker]
        done = end
    return "".join([*pieces, text[done:]])
