"""Writes what the reviewer is shown: the task, the executor's report, the checks and the diff."""

from graphcoder.graph import history
from graphcoder.graph.checking.changes import changed_files, effects_in_scope, snapshots_of
from graphcoder.graph.checking.verdicts import is_test_path, weakened_tests
from graphcoder.graph.context.size import chars_for
from graphcoder.graph.starting.setup import workspace_of
from graphcoder.graph.state import State
from graphcoder.text import clip, clip_middle

_LONGEST_DIFF = 120_000
_MOST_FILES = 200
_EARLIER_MESSAGES = 3


def review_brief(state: State, tiny_lines: int) -> str | None:
    """None if there is no diff, or only a tiny one. Blocks."""
    snapshots = snapshots_of(state)
    files = changed_files(snapshots, effects_in_scope(state))
    if not files:
        return None
    # Tests come first, so that they are among the files shown.
    files.sort(key=lambda file: not is_test_path(file.path))
    workspace = workspace_of(state)
    diffs = {
        file.path: f"{file.path} changed. Reading it is denied.\n"
        if workspace.hidden(workspace.root / file.path)
        else snapshots.diff([file])
        for file in files[:_MOST_FILES]
    }
    if tiny_lines and not is_test_path(files[0].path) and _is_tiny(diffs, tiny_lines):
        return None
    parts = _conversation(state)
    if checks := state["turn"]["checks"]:
        lines = [f"{check['command']}: {check['outcome']}" for check in checks]
        parts.append("Checks:\n" + "\n".join(lines))
    losses = {path: weakened_tests(path, diff) for path, diff in diffs.items()}
    if warnings := [f"{path}: {loss}" for path, loss in losses.items() if loss]:
        parts.append("Look closely at these tests:\n" + clip("\n".join(warnings), 2000))
    parts.append(f"The diff:\n{_fitted(diffs, min(chars_for(state, 0.3), _LONGEST_DIFF))}")
    if len(files) > len(diffs):
        parts.append(f"{len(files) - len(diffs):,} more changed files are not shown.")
    return "\n\n".join(parts)


def _is_tiny(diffs: dict[str, str], most_lines: int) -> bool:
    hunks = [diff.partition("\n@@")[2] for diff in diffs.values()]
    changed = sum(hunk.count("\n+") + hunk.count("\n-") for hunk in hunks)
    return all(hunks) and changed <= most_lines


def _conversation(state: State) -> list[str]:
    messages, first = state["messages"], state["turn"]["scope_start"]
    limit = chars_for(state, 0.12)
    parts = []
    if earlier := [m for m in messages[:first] if history.is_from_user(m)][-_EARLIER_MESSAGES:]:
        said = [f"User: {clip(history.text_of(message), 500)}" for message in earlier]
        said.append(f"Agent: {clip_middle(history.last_words(messages[:first]), 1500)}")
        parts.append("Earlier, for background:\n" + clip_middle("\n".join(said), limit // 2))
    tasks = [history.text_of(m) for m in messages[first:] if history.is_from_user(m)]
    parts.append("The task:\n" + clip_middle("\n\n".join(tasks), limit))
    parts.append(f"The agent's report:\n{clip(history.last_words(messages), limit // 3)}")
    return parts


def _fitted(diffs: dict[str, str], limit: int) -> str:
    """Small diffs stay whole, and large ones share the room that is left."""
    fitted = {}
    for number, path in enumerate(sorted(diffs, key=lambda path: len(diffs[path]))):
        share = limit // (len(diffs) - number)
        text = diffs[path]
        fitted[path] = text if len(text) <= share else f"{text[:share]}\n[Cut: read {path}]\n"
        limit = max(limit - len(fitted[path]), 0)
    return "".join(fitted[path] for path in diffs)
