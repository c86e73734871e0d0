"""Takes what the user types, a line at a time, and acts on it."""

import asyncio
import shlex
import traceback
from collections import deque
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from graphcoder.environment import redact
from graphcoder.errors import GraphcoderError
from graphcoder.graph.hooking import detached
from graphcoder.graph.starting.slash_commands import COMMAND
from graphcoder.models.client import close_connections
from graphcoder.models.routes import NoModelError
from graphcoder.text import attach, clip
from graphcoder.ui.shell import mentions, offer
from graphcoder.ui.shell.commands import COMMANDS, find_command, info, show_help, switches, threads
from graphcoder.ui.shell.commands.written import is_written
from graphcoder.ui.shell.completion import ShellCompleter
from graphcoder.ui.shell.launch import Opening
from graphcoder.ui.shell.own_command import run_own_command
from graphcoder.ui.shell.session import Session
from graphcoder.ui.shell.terminal import Terminal
from graphcoder.workspace.commands import background

_LEAVING = ("exit", "quit", "q", "/exit", "/quit")
_LONGEST_ECHO = 2000


async def converse(terminal: Terminal, opening: Opening, drawing: asyncio.Task[None]) -> str:
    """Until the user leaves, or `drawing` ends. Returns the command that resumes the thread."""
    session = Session(terminal, opening)
    loop = _Loop(session)
    drawing.add_done_callback(lambda _: loop.take("exit"))
    try:
        await loop.run()
    finally:
        await asyncio.to_thread(detached.wind_up)
        await background.stop_all()
        await close_connections()
    if (card := await asyncio.to_thread(session.store.card, session.thread)) is None:
        return ""
    # Without the dashes, a turn that the user cancelled would be carried on.
    verb = "resume" if card.is_finished else "--resume"
    return shlex.join(["graphcoder", verb, session.thread, *session.store_setting.flags])


class _Loop:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._terminal = terminal = session.terminal
        self._lines: deque[str] = deque()
        self._has_line = asyncio.Event()
        self._acting: asyncio.Task[None] | None = None
        self._asides: set[asyncio.Task[None]] = set()
        self._as_typed: dict[str, str] = {}
        terminal.picture.waiting = lambda: [*terminal.actions.typed, *session.inbox, *self._lines]
        terminal.completer = ShellCompleter(session, COMMANDS)

    async def run(self) -> None:
        await self._guarded(self._greet())
        actions = self._terminal.actions
        for _ in range(actions.mode_presses):
            self._session.next_mode()
        self._lines.extendleft(reversed(actions.typed))
        actions.typed.clear()
        actions.on_line, actions.act = self.take, self._on_key
        while True:
            while not self._lines:
                self._has_line.clear()
                await self._has_line.wait()
            line = self._lines.popleft()
            if line.lower() in _LEAVING:
                return
            self._echo(line)
            await self._act(self._obey(line))
            # What was typed too late for the turn becomes the next one.
            while inbox := self._session.inbox:
                task = "\n\n".join(inbox)
                inbox.clear()
                await self._act(self._turn(task))

    def take(self, line: str) -> None:
        if line.lower() in _LEAVING:
            self._lines.append(line)
            self._cancel(keep_lines=True)
        elif self._session.control and _is_message(line):
            self._echo(line)
            self._aside(self._steer(line))
        else:
            self._lines.append(line)
        self._has_line.set()

    async def _act(self, action: Coroutine[Any, Any, None]) -> None:
        self._acting = asyncio.create_task(self._guarded(action))
        await asyncio.wait([self._acting])
        self._acting = None
        self._terminal.show("")

    async def _greet(self) -> None:
        session = self._session
        session.say("graphcoder · /help lists commands and keys", "dim")
        try:
            await session.refresh()
        except NoModelError as error:
            offer.mention(session, error)
        if session.state:
            threads.show_where_it_stands(session)

    async def _obey(self, line: str) -> None:
        session = self._session
        if line.startswith("!"):
            await run_own_command(session, line[1:].strip())
        elif line.lower() == "help":
            await show_help(session, "")
        elif _is_command(line) and not await self._is_written(line):
            name, _, argument = line.partition(" ")
            await find_command(name).run(session, argument.strip())
        else:
            if line.endswith("\\"):
                await switches.open_menu(session)
            if task := line.removesuffix("\\").strip():
                await self._turn(await self._with_attachments(task))

    async def _is_written(self, line: str) -> bool:
        """A Markdown command is a task, which the graph expands."""
        is_built_in = any(command.name == line.split()[0].lower() for command in COMMANDS)
        return not is_built_in and await asyncio.to_thread(is_written, self._session, line)

    async def _turn(self, task: str) -> None:
        await offer.if_no_model(self._session)
        await self._session.run(task)

    async def _steer(self, line: str) -> None:
        message = await self._with_attachments(line)
        # The turn may have ended while the files were read.
        if self._acting:
            self._as_typed[message] = line
            self._session.inbox.append(message)
        else:
            self.take(line)

    async def _with_attachments(self, text: str) -> str:
        session = self._session
        attached = [*session.attachments, *await mentions.attachments(session, text)]
        session.attachments.clear()
        return attach(text, "\n\n".join(attached))

    def _on_key(self, name: str) -> bool:
        session = self._session
        if name == "cancel":
            return self._cancel()
        if name == "mode":
            session.next_mode()
        elif name == "pager":
            self._aside(info.page_conversation(session, ""))
        elif session.control:
            session.control.skip()
        return True

    def _cancel(self, *, keep_lines: bool = False) -> bool:
        """What was waiting goes back to the input line, so that nothing starts by itself."""
        session, buffer = self._session, self._terminal.buffer
        is_running = session.control or session.can_interrupt or self._lines or session.inbox
        if self._acting is None or not is_running:
            return False
        typed = [self._as_typed.pop(message, message) for message in session.inbox]
        if unsent := [*typed, *([] if keep_lines else self._lines)]:
            buffer.text = "\n".join(filter(None, [*unsent, buffer.text]))
            buffer.cursor_position = len(buffer.text)
        session.inbox.clear()
        if not keep_lines:
            self._lines.clear()
        if session.control:
            session.control.cancel()
        elif session.can_interrupt:
            self._acting.cancel()
        return True

    def _aside(self, action: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(self._guarded(action))
        self._asides.add(task)
        task.add_done_callback(self._asides.discard)

    async def _guarded(self, action: Coroutine[Any, Any, None]) -> None:
        """No failure ends the shell."""
        try:
            with suppress(asyncio.CancelledError):
                await action
        except GraphcoderError as error:
            self._session.say(str(error), "red")
        except Exception as error:
            detail = traceback.format_exc() if self._session.verbose == "on" else ""
            cause = f"Unexpected {type(error).__name__}: {error}"
            remedy = "The thread is kept. With verbose on, the traceback is shown."
            self._session.say(redact(detail or f"{cause}\n{remedy}"), "red")

    def _echo(self, line: str) -> None:
        self._terminal.print()
        self._session.say("▸ " + clip(line, _LONGEST_ECHO).replace("\n", "\n  "), "bold")


def _is_command(line: str) -> bool:
    """`/etc/hosts is wrong` is a task."""
    return COMMAND.match(line) is not None


def _is_message(line: str) -> bool:
    is_special = line.startswith("!") or line.endswith("\\") or line.lower() == "help"
    return not (is_special or _is_command(line))
