"""The `graphcoder` command."""

import io
import itertools
import os
import sys
import traceback
from typing import Annotated, Any

import typer
from typer.exceptions import TyperException

from graphcoder.cli import (
    batch,
    doctor,
    mcp,
    models,
    run,
    search,
    studio,
    threads,
    trust,
    undo,
    worker,
)
from graphcoder.cli.output import exit_code, explained, print_event, say, warn
from graphcoder.cli.spelling import meant_command
from graphcoder.environment import redact
from graphcoder.errors import UsageError
from graphcoder.events import Result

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
app.command()(search.search)
app.command()(search.index)
app.command()(models.models)
app.command()(trust.trust)
app.command()(doctor.doctor)
app.command()(studio.studio)
app.command()(mcp.mcp)
app.command()(batch.batch)
app.command()(worker.worker)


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
    _hide_flag_types(command)
    try:
        sys.exit(_invoke(command, sys.argv[1:]))
    except BrokenPipeError:
        os._exit(1)
    except Exception as error:
        if "--verbose" in sys.argv:
            warn(redact(traceback.format_exc()))
        known = explained(error)
        warn(f"Error: {known}")
        sys.exit(exit_code(error))


def _hide_flag_types(command: Any) -> None:
    """Typer's help says `--yes <bool>`, as if a value followed. It would be read as the task."""
    for parameter in command.get_params(typer.Context(command, **app.info.context_settings or {})):
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    for each in getattr(command, "commands", {}).values():
        _hide_flag_types(each)


def _invoke(group: Any, arguments: list[str]) -> int:
    """Returns the exit code."""
    if not _asks_for_json(arguments):
        return group(_with_command_first(arguments, group), prog_name="graphcoder") or 0
    try:
        ordered = _with_command_first(arguments, group)
    except UsageError as error:
        raise _as_result(error) from None
    try:
        return group(ordered, prog_name="graphcoder", standalone_mode=False) or 0
    except TyperException as error:
        refusal = UsageError(error.format_message(), "--help lists the options.")
        raise _as_result(refusal) from error


def _asks_for_json(arguments: list[str]) -> bool:
    options = itertools.takewhile(lambda argument: argument != "--", arguments)
    words = [word for option in options for word in option.split("=", 1)]
    wanted = {("--output-format", "json"), ("--output-format", "stream-json")}
    return not wanted.isdisjoint(itertools.pairwise(words))


def _as_result(error: UsageError) -> UsageError:
    """A script that asked for JSON gets a result object even if no command could begin."""
    print_event(
        Result(thread_id="", status="error", cause=redact(error.cause), remedy=error.remedy)
    )
    return error


def _with_command_first(arguments: list[str], group: Any) -> list[str]:
    """`run` is the default command, and options may come before a command's name."""
    if arguments[:1] in (["-h"], ["--help"], ["--version"]):
        return arguments
    places = _places_of_words(arguments, group.commands["run"])
    words = [arguments[place] for place in places]
    if words and words[0] in group.commands:
        return arguments[places[0] :] + arguments[: places[0]]
    commands = {name: getattr(command, "commands", ()) for name, command in group.commands.items()}
    is_surely_task = any(word.partition("=")[0] in ("-p", "--prompt", "--") for word in arguments)
    if not is_surely_task and (meant := meant_command(words, commands)):
        raise UsageError(
            f"`{words[0]}` is not a command. Did you mean `graphcoder {meant}`?",
            f"If it is a task: graphcoder run {' '.join(words)}",
        )
    return ["run", *arguments]


def _places_of_words(arguments: list[str], command: Any) -> list[int]:
    """Where the arguments are that come before any `--`, and are no option or option's value."""
    options = [option for option in command.params if option.opts[0][0] == "-"]
    take_values = {name for option in options if not option.is_flag for name in option.opts}
    places, index = [], 0
    while index < len(arguments) and arguments[index] != "--":
        if not arguments[index].startswith("-"):
            places.append(index)
        index += 2 if arguments[index] in take_values else 1
    return places
