"""Commands that act on the thread's turns."""

import asyncio
import re

from graphcoder.errors import UsageError
from graphcoder.threads import undo as undoing
from graphcoder.threads.attempts import attempt_diff
from graphcoder.threads.elsewhere import not_shown
from graphcoder.threads.opening import recovered_state
from graphcoder.threads.turn_files import diff_of
from graphcoder.ui.pieces import diff_text
from graphcoder.ui.shell.session import Session
from graphcoder.ui.undo import described

_LONGEST_INLINE = 300
_ATTEMPT = re.compile(r"-*attempt[ =]+(\d{1,3})")


async def diff(session: Session, argument: str) -> None:
    last = session.require_turn()["turn"]["number"]
    if attempt := _ATTEMPT.fullmatch(argument):
        shown = (session.state, session.thread, last, int(attempt[1]))
        await _show(session, await asyncio.to_thread(attempt_diff, *shown), "No changes.")
        return
    numbers = range(1 if _options(argument, "--all") else last, last + 1)
    state = await recovered_state(session.thread)
    text = await asyncio.to_thread(diff_of, state, session.thread, numbers)
    if notice := not_shown(state, numbers):
        session.say(notice, "yellow")
    is_all = argument or last == 1
    await _show(session, text, "No changes." if is_all else "None in this turn. Try /diff --all.")


async def _show(session: Session, text: str, otherwise: str) -> None:
    if not text:
        session.say(otherwise)
    elif text.count("\n") > _LONGEST_INLINE:
        await session.terminal.page(session.terminal.rendered(diff_text(text)))
    else:
        session.terminal.print(diff_text(text))


async def undo(session: Session, argument: str) -> None:
    given = _options(argument, "--files-only", "--force")
    session.require_turn()
    files_only, force = "--files-only" in given, "--force" in given
    report = await undoing.undo(session.thread, files_only=files_only, force=force)
    session.say(described(report, "Undid"))
    await session.refresh()


async def redo(session: Session, argument: str) -> None:
    force = bool(_options(argument, "--force"))
    if not session.state:
        raise UsageError("There is nothing to redo.", "Redo takes back an undo.")
    session.say(described(await undoing.redo(session.thread, force=force), "Redid"))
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
