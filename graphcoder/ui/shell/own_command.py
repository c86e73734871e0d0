"""`!command`: the user's own command. It passes no gate, and undo leaves its work alone."""

import asyncio

from graphcoder.errors import ActionError, UsageError
from graphcoder.text import clip_middle
from graphcoder.ui.pieces import subject
from graphcoder.ui.shell.session import Session
from graphcoder.workspace.commands import background
from graphcoder.workspace.commands.process import wait
from graphcoder.workspace.commands.shell import start_command

_OWNER = "the user"
_LONGEST_ATTACHED = 10_000


async def run_own_command(session: Session, command: str) -> None:
    if not command:
        raise UsageError("There is no command after the `!`.", "Try: !git status")
    try:
        name = await start_command(command, session.root, session.settings.pass_env, thread=_OWNER)
    except ActionError as error:
        raise UsageError(str(error)) from error
    process, output = background.find(_OWNER, name), ""
    with session.interruptible(subject({"command": command})):
        try:
            while not process.exited.done():
                await wait(process.exited, 0.2)
                output = clip_middle(
                    output + _shown(session, process.take_output()), _LONGEST_ATTACHED
                )
        except asyncio.CancelledError:
            process.stop()
            await wait(process.gone)
    output += _shown(session, process.take_output())
    ending = "stopped" if process.exit_code is None else f"exit code {process.exit_code}"
    if process.exit_code != 0:
        session.say(f"[{ending}]", "yellow")
    session.attachments.append(f"The user ran `{command}` ({ending}):\n{output}")


def _shown(session: Session, output: str) -> str:
    if output:
        session.say(output)
    return f"{output}\n" if output else ""
