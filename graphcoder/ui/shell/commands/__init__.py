"""The slash commands. A new one is a function and a line in `COMMANDS`."""

import asyncio
import difflib
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass

from graphcoder.errors import UsageError
from graphcoder.ui.shell.commands import changes, info, mcp, switches, threads, written
from graphcoder.ui.shell.keys import KEYS
from graphcoder.ui.shell.session import Session


@dataclass(frozen=True)
class Command:
    usage: str
    help: str
    run: Callable[[Session, str], Awaitable[None]]
    choices: Callable[[Session], Iterable[str]] = lambda session: ()
    """Completions of its argument. May block."""

    @property
    def name(self) -> str:
        return self.usage.split()[0]


INPUTS = {
    "@file": "Attach a file, a folder's listing or a picture.",
    "!command": "Run a command yourself. Its output goes with your next message.",
    "\\": "Alone or after a task: switch search, planning and verbose.",
    "exit, quit, q": "Leave.",
}


async def show_help(session: Session, argument: str) -> None:
    built_in = {command.usage: command.help for command in COMMANDS}
    own = await asyncio.to_thread(written.rows, session, [command.name for command in COMMANDS])
    for rows in filter(None, (built_in, own, INPUTS | KEYS)):
        session.terminal.print()
        session.show_table(rows.items())


def _fixed(*choices: str) -> Callable[[Session], Iterable[str]]:
    return lambda session: choices


COMMANDS = (
    Command("/help", "List commands and keys.", show_help),
    Command("/clear", "Start a new thread.", threads.clear),
    Command("/resume [ID]", "Pick a thread, and carry on its turn.", threads.resume, threads.ids),
    Command("/save NAME", "Keep a copy of this conversation.", threads.save, threads.saved_names),
    Command("/load [NAME]", "Go on from a saved copy.", threads.load, threads.saved_names),
    Command("/list", "List the saved copies.", threads.list_saved),
    Command("/conversation", "Open the conversation in a pager.", info.page_conversation),
    Command("/compact [KEEP]", "Summarise it, keeping what you name.", changes.compact),
    Command("/context", "Show what fills the window, and the summary.", info.context),
    Command(
        "/diff [OPTION]",
        "Show the last turn's changes. Also --all, --attempt K.",
        changes.diff,
        _fixed("--all", "--attempt"),
    ),
    Command(
        "/undo [OPTION]",
        "Take back the last turn. Also --files-only, --force.",
        changes.undo,
        _fixed("--files-only", "--force"),
    ),
    Command("/redo [--force]", "Take back the last undo.", changes.redo, _fixed("--force")),
    Command("/review", "Have the latest changes reviewed.", changes.review),
    Command("/plan [TASK]", "Plan first; /plan off ends that.", switches.plan, _fixed("off")),
    Command("/attempts [N]", "Show or set how many attempts a task gets.", switches.attempts),
    Command("/check [COMMAND]", "Choose this project's check.", switches.check),
    Command(
        "/model [NAME [PROVIDER]]",
        "Show or switch the model.",
        switches.model,
        switches.model_choices,
    ),
    Command(
        "/provider [NAME]",
        "Show or switch the provider. Also: refresh.",
        switches.provider,
        switches.provider_choices,
    ),
    Command("/models [PROVIDER]", "List the models.", switches.models, switches.provider_names),
    Command(
        "/prompt [ACTION]",
        "Your own prompt: list, set NAME, clear, show.",
        switches.prompt,
        switches.prompt_choices,
    ),
    Command(
        "/permissions [MODE]",
        "Show the rules, or switch the mode.",
        switches.permissions,
        _fixed(*switches.MODES),
    ),
    Command("/tools", "List the tools, and which ask.", info.tools),
    Command("/mcp [restart] [NAME]", "Show or restart MCP servers.", mcp.show, mcp.choices),
    Command("/tokens", "Show total, last and peak tokens.", info.token_use),
    Command("/cost [USD]", "Show the cost by role and model, or set its cap.", info.cost),
    Command("/config", "Show the settings in force.", info.config),
)


def find_command(name: str) -> Command:
    commands = {command.name: command for command in COMMANDS}
    if name.lower() in commands:
        return commands[name.lower()]
    close = difflib.get_close_matches(name.lower(), commands, n=1)
    remedy = f"Did you mean {close[0]}?" if close else "/help lists them."
    raise UsageError(f"There is no command {name}.", remedy)
