"""The `graphcoder` command."""

import io
import os
import sys
import traceback
from typing import Annotated, Any

import typer

from graphcoder.cli import run, studio, threads, trust, undo
from graphcoder.cli.output import exit_code, explained, say, warn
from graphcoder.environment import redact

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(run.run)
app.command()(run.resume)
app.command()(undo.diff)
app.command()(undo.undo)
app.command()(undo.redo)
app.add_typer(threads.app, name="threads")
app.command()(trust.trust)
app.command()(studio.studio)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        say(f"graphcoder {version('graphcoder')}")
        raise typer.Exit


@app.callback()
def graphcoder(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """A coding agent that checks its work.

    `graphcoder TASK` is short for `graphcoder run TASK`. `graphcoder run --help` lists the options.
    """


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    command = typer.main.get_command(app)
    try:
        command(_with_command_first(sys.argv[1:], command), prog_name="graphcoder")
    except BrokenPipeError:
        os._exit(1)
    except Exception as error:
        if "--verbose" in sys.argv:
            warn(redact(traceback.format_exc()))
        known = explained(error)
        warn(f"Error: {known}")
        sys.exit(exit_code(error))


def _with_command_first(arguments: list[str], group: Any) -> list[str]:
    """`run` is the default command, and options may come before a command's name."""
    if arguments[:1] in (["-h"], ["--help"], ["--version"]):
        return arguments
    options = [option for option in group.commands["run"].params if option.opts[0][0] == "-"]
    take_values = {name for option in options if not option.is_flag for name in option.opts}
    index = 0
    while index < len(arguments) and arguments[index].startswith("-") and arguments[index] != "--":
        index += 2 if arguments[index] in take_values else 1
    if index < len(arguments) and arguments[index] in group.commands:
        return arguments[index:] + arguments[:index]
    return ["run", *arguments]
