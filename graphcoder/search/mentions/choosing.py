"""Chooses what to show for a task: its files, the code of its names, and what that code uses."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice, takewhile

from graphcoder.errors import ActionError
from graphcoder.search.mentions import words
from graphcoder.search.mentions.passages import SMALL_FILE, Passage, Source
from graphcoder.text import storable
from graphcoder.workspace import files
from graphcoder.workspace.paths import Workspace
from graphcoder.workspace.walk import Deadline, walk

MOST_PASSAGES = 6
_SECONDS = 2
_MOST_FILES = 3000
_LARGEST_FILE = 300_000
_MOST_HAVING = 6
"""A name that more files use says little."""
_MOST_PARSED = 12
_EXTRA_CHARS = 1500
"""What the task did not name is added only up to this total. A small model is easily misled."""
_ASIDE = re.compile(
    r"(^|/)(tests?|specs?|docs?|examples?)/|(^|/)(test_|\.|[A-Z-]+$)|[._](test|spec)\."
    r"|\.(md|rst|txt|lock)$"
)


def passages_for(
    task: str, workspace: Workspace, room: int, is_allowed: Callable[[str], bool]
) -> list[Passage]:
    """At most `room` characters in all, the most likely last. Blocks, for a few seconds at most."""
    task = task[: words.LONGEST_TASK]
    named, every = _sources(task, workspace)
    own = [source for source in every if not _ASIDE.search(source.path)]
    names = words.names_in(task)
    chosen: list[Passage] = []

    def take(passages: Iterable[Passage], limit: int) -> None:
        for passage in passages:
            fits = sum(len(each.text) for each in [*chosen, passage]) <= min(limit, room)
            is_new = len(chosen) < MOST_PASSAGES and not any(map(passage.overlaps, chosen))
            if fits and is_new and is_allowed(passage.path):
                chosen.append(passage)

    for source in named:
        take(_of_named(source, task, names), room)
    # In `parse(text).total()`, the last name is usually the subject.
    found = (_definitions(name, named) or _definitions(name, own) for name in reversed(names))
    defined = list(chain.from_iterable(found))
    take(defined[:1], room)
    take(defined, _EXTRA_CHARS if named else 2 * _EXTRA_CHARS)
    take(_users(names, every), 2 * _EXTRA_CHARS)
    if not (chosen or any("." in word for word in words.paths_in(task))):
        take(_by_words(task, own), room)
    used = [name for passage in chosen for name in words.used_by(passage.text)]
    take(_only_definitions(used, own), _EXTRA_CHARS)
    return chosen[::-1]


def _sources(task: str, workspace: Workspace) -> tuple[list[Source], list[Source]]:
    """The files that the task names, and all that could be read in time."""
    deadline = Deadline(_SECONDS)
    paths = islice(walk(workspace, deadline=deadline), _MOST_FILES)
    listed = [name for name in map(workspace.name, paths) if storable(name) == name]
    named = [path for word in words.paths_in(task) for path in _meant(word, workspace, listed)]
    in_time = takewhile(lambda _: not deadline.passed(), listed)
    read = {path: Source(path, _text(workspace, path)) for path in chain(named, in_time)}
    every = [source for source in read.values() if source.text]
    return [source for source in every if source.path in named], every


def _meant(word: str, workspace: Workspace, listed: Sequence[str]) -> list[str]:
    if "." not in word:
        return [word] if word in listed else []
    with suppress(ActionError, OSError):
        # It may be ignored, and so not listed.
        if (path := workspace.resolve(word)).is_file():
            return [workspace.name(path)]
    return [name for name in listed if name.endswith(f"/{word}")][:2]


def _text(workspace: Workspace, name: str) -> str:
    with suppress(ActionError, OSError):
        if (path := workspace.resolve(name)).stat().st_size <= _LARGEST_FILE:
            return files.read_text(path, _LARGEST_FILE)
    return ""


def _of_named(source: Source, task: str, names: Sequence[str]) -> Iterator[Passage]:
    if defined := [each for name in reversed(names) for each in _definitions(name, [source])]:
        yield defined[0]
        return
    if len(source.text) <= 3 * SMALL_FILE:
        yield source.whole()
    lower, plain = source.text.lower(), words.WORD.findall(task.lower())
    rare = [word for word in plain if len(word) > 4 and 0 < lower.count(word) < 4]
    yield from source.around([name for name in names if name in source.text] or rare)


def _definitions(name: str, sources: Sequence[Source]) -> list[Passage]:
    having = [source for source in sources if name in source.text][:_MOST_PARSED]
    defined = [passage for source in having for passage in source.defining(name)]
    return defined or [passage for source in having for passage in source.assigning(name)]


def _only_definitions(names: Sequence[str], sources: Sequence[Source]) -> Iterator[Passage]:
    for name in list(dict.fromkeys(names))[:_MOST_PARSED]:
        if len(found := _definitions(name, sources)) == 1:
            yield from found


def _users(names: Sequence[str], sources: Sequence[Source]) -> Iterator[Passage]:
    for name in names:
        word = re.compile(rf"\b{name}\b")
        having = [source for source in sources if name in source.text and word.search(source.text)]
        if len(having) <= _MOST_HAVING and all(source.is_small for source in having):
            yield from (source.whole() for source in having)


def _by_words(task: str, sources: Sequence[Source]) -> Iterator[Passage]:
    """The two small files that have most of the task's rarer words."""
    small = {each: f"{each.path} {each.text}".lower() for each in sources if each.is_small}
    scores = dict.fromkeys(small, 0.0)
    for stem in {word[:6] for word in words.WORD.findall(task.lower()) if len(word) > 3}:
        having = [source for source, text in small.items() if stem in text]
        for source in having:
            scores[source] += math.log(1 + len(small) / len(having))
    best = sorted(scores, key=lambda source: -scores[source])[:2]
    yield from (source.whole() for source in best if scores[source] > scores[best[0]] / 2)
