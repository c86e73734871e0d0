"""Commands that act on the thread's turns."""

import re

from graphcoder.errors import UsageError
from graphcoder.threads import turns
from graphcoder.threads import undo as undoing
from graphcoder.ui.pieces import diff_text
from graphcoder.ui.shell.session import Session
from graphcoder.ui.undo import described

_LONGEST_INLINE = 300
_ATTEMPT = re.compile(r"-*attempt[ =]+(\d{1,3})")


async def diff(session: Session, argument: str) -> None:
    session.require_turn()
    attempt = int(match[1]) if (match := _ATTEMPT.fullmatch(argument)) else None
    every = attempt is None and bool(_options(argument, "--all"))
    shown = await turns.diff(session.store, session.thread, every=every, attempt=attempt)
    if shown.notice:
        session.say(shown.notice, "yellow")
    if not shown.text:
        hint = "None in this turn. Try /diff --all."
        session.say(hint if shown.has_earlier_turns else "No changes.")
    elif shown.text.count("\n") > _LONGEST_INLINE:
        await session.terminal.page(session.terminal.rendered(diff_text(shown.text)))
    else:
        session.terminal.print(diff_text(shown.text))


async def undo(session: Session, argument: str) -> None:
    given = _options(argument, "--files-only", "--force")
    session.require_turn()
    files_only, force = "--files-only" in given, "--force" in given
    report = await undoing.undo(session.store, session.thread, files_only=files_only, force=force)
    session.say(described(report))
    await session.refresh()


async def redo(session: Session, argument: str) -> None:
    force = bool(_options(argument, "--force"))
    if not session.state:
        raise UsageError("There is nothing to redo.", "Redo takes back an undo.")
    session.say(described(await undoing.redo(session.store, session.thread, force=force)))
    await session.refresh()


async def review(session: Session, argument: str) -> None:
    session.require_turn()
    await session.run(demand={"name": "review", "text": ""})


async def compact(session: Session, keep: str) -> None:
    session.require_turn()
    await session.run(demand={"name": "compact", "text": keep})


def _options(argument: str, *known: str) -> set[str]:
    given = {"--" + word.lstrip("-") for word in argument.split()}
    if not given <= set(known):
        raise UsageError(f"{argument!r} is not an option here.", f"There is: {', '.join(known)}")
    return given
