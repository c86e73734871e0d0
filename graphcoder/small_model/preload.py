"""Chooses the code to read before the first step: what the task names, and what that code uses."""

import builtins
import keyword
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice, takewhile
from typing import Any

from graphcoder.errors import ActionError
from graphcoder.graph import history
from graphcoder.graph.profile import Trace
from graphcoder.search.syntax import Definition, definitions, grammar_for
from graphcoder.small_model import record
from graphcoder.text import ATTACHMENT, storable
from graphcoder.workspace import files
from graphcoder.workspace.paths import Workspace
from graphcoder.workspace.walk import Deadline, walk

_WINDOW_SHARE = 0.2
_MOST_CHARS = 12_000
_MOST_PASSAGES = 6
_SMALL_FILE = 1500
"""In characters. Such a file is shown whole, and what the task did not name fills no more."""
_SECONDS = 2
_MOST_FILES = 3000
_MOST_NAMES = 12
_LONGEST_TASK = 4000
"""The patterns take quadratic time over one long word."""
_WORD = re.compile(r"[A-Za-z_]\w+")
_PATH = re.compile(r"[`\"']([^`\"'\n]{1,200})[`\"']|([\w@+~./-]+)")
_FILE_NAME = re.compile(r"[\w/-]+\.(py|[jt]sx?|go|rs|rb|java|c|cpp|h|json|toml|ya?ml|md)\b(?!\()")
_CODE_LIKE = re.compile(
    r"\b\w+(?=[(`])|\b\w+_\w*|\b[A-Za-z]*[a-z][A-Z]\w*|\b[A-Z]{2,}[a-z]\w+"
    r"|(?<=\w\.)[A-Za-z_]\w+|(?<=[a-z] )[A-Z][a-z]\w+"
)
_CALL_OR_CONSTANT = re.compile(r"\b\w+(?=\()|\b_*[A-Z][A-Z0-9_]{2,}\b")
_COMMON = frozenset([*dir(builtins), *keyword.kwlist])
_TEST_OR_DOC = re.compile(
    r"(^|/)((tests?|specs?|docs?|examples?)/|test_|\.|[A-Z-]+$)|[._](test|spec)\.|\.(md|rst|txt|lock)$"
)


@dataclass(frozen=True)
class Source:
    path: str
    text: str

    @property
    def is_small(self) -> bool:
        return len(self.text) <= _SMALL_FILE

    @cached_property
    def lines(self) -> list[str]:
        return self.text.removesuffix("\n").split("\n")

    @cached_property
    def definitions(self) -> list[Definition]:
        grammar = grammar_for(self.path, self.text)
        return definitions(grammar, self.text) if grammar else []

    def passage(self, start: int = 0, end: int | None = None) -> "Passage":
        every = range(len(self.lines))
        return Passage(self, every if self.is_small else every[start:end])


@dataclass(frozen=True)
class Passage:
    source: Source
    lines: range

    @property
    def text(self) -> str:
        return "\n".join(self.source.lines[self.lines.start : self.lines.stop])

    def overlaps(self, other: "Passage") -> bool:
        return self.source is other.source and not set(self.lines).isdisjoint(other.lines)

    def read_arguments(self) -> dict[str, Any]:
        is_whole = len(self.lines) == len(self.source.lines)
        part = {} if is_whole else {"offset": self.lines.start + 1, "limit": len(self.lines)}
        return {"file_path": self.source.path, **part}


def reads(trace: Trace) -> list[dict[str, Any]]:
    """Return the arguments of the Reads, the most likely last. Takes a few seconds at most."""
    task = history.text_of(trace.messages[trace.turn["start"]]).partition(ATTACHMENT)[0]
    task, room = task[:_LONGEST_TASK], min(trace.window_chars * _WINDOW_SHARE, _MOST_CHARS)
    paths = [word.lstrip("@").rstrip(".") for found in _PATH.findall(task) for word in found]
    # In a later round, the files that the model has changed count as named.
    changes = (call for call, _ in record.exchanges(trace) if call["name"] in ("Edit", "Write"))
    paths += [str(call["args"].get("file_path")) for call in changes]
    named, every = _sources(trace.policy.workspace, [path for path in paths if path])
    own = [source for source in every if not _TEST_OR_DOC.search(source.path)]
    # In `parse(text).total()`, the last name is usually the subject.
    names = _names(_CODE_LIKE, _FILE_NAME.sub(" ", task))[::-1]
    chosen: list[Passage] = []

    def take(passages: Iterable[Passage], limit: float) -> None:
        for passage in passages:
            fits = sum(len(each.text) for each in [*chosen, passage]) <= min(limit, room)
            is_new = len(chosen) < _MOST_PASSAGES and not any(map(passage.overlaps, chosen))
            if fits and is_new and record.may_read(trace, passage.source.path):
                chosen.append(passage)

    for source in named:
        take(_of_named_file(source, names), room)
    defined = [each for name in names for each in _defining(name, named) or _defining(name, own)]
    take(defined[:1], room)
    take(defined, _SMALL_FILE if named else 2 * _SMALL_FILE)
    for name in names:
        users = [s for s in every if name in s.text and re.search(rf"\b{name}\b", s.text)]
        # A name that many or long files use says little.
        if len(users) <= _MOST_PASSAGES and all(source.is_small for source in users):
            take((source.passage() for source in users), 2 * _SMALL_FILE)
    if not (chosen or _FILE_NAME.search(task)):
        take(_by_words(task, [source for source in own if source.is_small]), room)
    used = _names(_CALL_OR_CONSTANT, "\n".join(passage.text for passage in chosen))
    take((found[0] for name in used if len(found := _defining(name, own)) == 1), _SMALL_FILE)
    return [passage.read_arguments() for passage in reversed(chosen)]


def _names(pattern: re.Pattern[str], text: str) -> list[str]:
    words = dict.fromkeys(pattern.findall(text))
    return [word for word in words if word not in _COMMON and _WORD.fullmatch(word)][:_MOST_NAMES]


def _sources(workspace: Workspace, words: list[str]) -> tuple[list[Source], list[Source]]:
    """Return the files that the words name, and all that could be read in time."""
    deadline = Deadline(_SECONDS)
    paths = islice(walk(workspace, deadline=deadline), _MOST_FILES)
    listed = [name for name in map(workspace.name, paths) if storable(name) == name]
    named = [word for word in words if word in listed]
    for word in (word for word in words if "." in word):
        with suppress(ActionError, OSError):
            # An ignored file is not listed.
            exact = [workspace.name(path)] if (path := workspace.resolve(word)).is_file() else []
            named += exact or [name for name in listed if name.endswith(f"/{word}")][:2]
    every = []
    for name in chain(named, takewhile(lambda _: not deadline.passed(), listed)):
        with suppress(ActionError, OSError):
            if 0 < (path := workspace.resolve(name)).stat().st_size <= record.LARGEST_FILE:
                every.append(Source(name, files.read_text(path, record.LARGEST_FILE)))
    every = list(dict.fromkeys(every))
    return [source for source in every if source.path in named], every


def _of_named_file(source: Source, names: list[str]) -> list[Passage]:
    """Return the code of a name in the file, or all of it, or the lines around the names."""
    if defined := [passage for name in names for passage in _defining(name, [source])]:
        return defined[:1]
    whole = [source.passage()] if len(source.text) <= 3 * _SMALL_FILE else []
    having = [n for n, line in enumerate(source.lines) if any(name in line for name in names)]
    around = [source.passage(max(n - 4, 0), n + 5) for n in having[:3]]
    return whole + (around or [source.passage(0, 40)])


def _defining(name: str, sources: list[Source]) -> list[Passage]:
    """Return the functions and short classes of that name, or else the top-level assignments."""
    defined, assigned = [], []
    assignment = (
        rf"^(?:(?:\w+ +){{0,3}}{name}\b[^=\n(]*=(?!=)|#define +{name}\b).*(\n[ \t)\]}}].*)*"
    )
    for source in [source for source in sources if name in source.text][:_MOST_NAMES]:
        own = (each for each in source.definitions if each.name.rpartition(".")[2] == name)
        defined += [source.passage(each.start, each.end) for each in own]
        if found := re.search(assignment, source.text, re.M):
            start, last = (source.text.count("\n", 0, at) for at in found.span())
            assigned.append(source.passage(start, last + 1))
    return [passage for passage in defined if len(passage.text) <= 2 * _SMALL_FILE] or assigned


def _by_words(task: str, sources: list[Source]) -> Iterator[Passage]:
    """Yield the two files that have most of the task's rarer words."""
    texts = {source: f"{source.path} {source.text}".lower() for source in sources}
    scores = dict.fromkeys(sources, 0.0)
    for stem in {word[:6] for word in _WORD.findall(task.lower()) if len(word) > 3}:
        having = [source for source, text in texts.items() if stem in text]
        for source in having:
            scores[source] += math.log(1 + len(sources) / len(having))
    best = sorted(scores, key=lambda source: -scores[source])[:2]
    yield from (source.passage() for source in best if scores[source] > scores[best[0]] / 2)
