"""`mcp`, `studio` and `worker`: the commands that start a server."""

import asyncio
import signal
import webbrowser
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from graphcoder.cli.batch import MOST_JOBS
from graphcoder.cli.flags import (
    Config,
    OutputDir,
    RunFlags,
    StoreConfig,
    Verbose,
    existing_folder,
    folder,
    with_run_flags,
)
from graphcoder.cli.output import OutputFormat, say, warn
from graphcoder.errors import UsageError
from graphcoder.storage.settings import choose_store
from graphcoder.storage.store import find_thread

if TYPE_CHECKING:
    from graphcoder.config.settings import RunSettings
_PLACE_EXAMPLES = "Name a folder, or the start of a URL such as https://github.com/acme."


def mcp(
    bash: Annotated[bool, Option("--bash", help="Also let the client run commands.")] = False,
    output_dir: OutputDir = None,
    config: Config = None,
    verbose: Verbose = False,
) -> None:
    """Serve the file tools and code search to an MCP client, on stdin and stdout."""
    root = existing_folder(output_dir)
    settings = _mcp_settings(root, config)

    from graphcoder.tools.mcp import server

    asyncio.run(server.serve(server.build(root, settings, bash=bash)))


def _mcp_settings(root: Path, config: Path | None) -> "RunSettings":
    from graphcoder.config import layers, sources
    from graphcoder.config.settings import RunSettings
    from graphcoder.graph.setup import resolve_folders
    from graphcoder.models.routes import hide_keys

    standing, notices = layers.command_layers(root, config)
    merged = sources.overlay(standing)
    resolve_folders(merged.get("permissions", {}), "additionalDirectories", root)
    resolve_folders(merged, "sandbox_writable", root)
    settings = RunSettings.model_validate(merged)
    hide_keys(settings)
    for notice in notices:
        warn(notice)
    return settings


def studio(
    thread: Annotated[
        str | None, Option(help="Open a copy of this thread.", metavar="ID", show_default=False)
    ] = None,
    output_dir: OutputDir = None,
    port: Annotated[
        int | None, Option(help="Default: 2024, or a free one.", min=1, max=65535, metavar="N")
    ] = None,
    browser: Annotated[bool, Option(help="Open Studio in the browser.")] = True,
    config: StoreConfig = None,
    verbose: Verbose = False,
) -> None:
    """Debug the graph in LangGraph Studio, on the current folder."""
    if not (find_spec("langgraph_cli") and find_spec("langgraph_api")):
        raise UsageError(
            "Studio needs the `studio` extra.",
            'In a clone: uv run --extra studio graphcoder studio, or pip install ".[studio]"',
        )
    from graphcoder.studio.server import copy_thread, read_original, serving

    workspace = folder(output_dir)
    # The server keeps its own threads, so the store is only read from.
    original = None
    if thread is not None:
        store = choose_store(workspace, config)
        original = read_original(store, find_thread(store, thread, workspace))
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with serving(workspace, port) as server:
        copy = copy_thread(server.url, original) if original else None
        say(f"API: {server.url}")
        if original:
            copied = f"Thread {original.id} is copied as {copy}."
            say(f"{copied} Runs of the copy change the real files.")
        say(f"Studio: {server.page(copy)}")
        say(f"Working in {workspace}. Ctrl-C stops the server and discards its threads.")
        if browser:
            webbrowser.open(server.page(copy))
        server.wait()


@with_run_flags
def worker(
    flags: RunFlags,
    repositories: Annotated[
        list[str],
        Option(
            help="A folder or URL under which tasks' repositories lie. Repeatable.", metavar="PLACE"
        ),
    ],
    host: Annotated[
        str,
        Option(
            help="Default: 127.0.0.1. Beyond loopback, a token is needed.",
            metavar="ADDRESS",
            show_default=False,
        ),
    ] = "127.0.0.1",
    port: Annotated[
        int, Option(help="Default: 2026.", min=0, max=65535, metavar="N", show_default=False)
    ] = 2026,
    jobs: Annotated[
        int,
        Option(
            "--jobs",
            "-j",
            help="Tasks at a time. Default: 4.",
            min=1,
            max=MOST_JOBS,
            metavar="N",
            show_default=False,
        ),
    ] = 4,
) -> None:
    """Do the tasks of `batch --server`. The options given here hold for every task."""
    if flags.output_dir or flags.interactive or flags.output_format != OutputFormat.TEXT:
        raise UsageError(
            "--output-dir, --output-format and --interactive do not apply to a worker.",
            "Leave them out. Its checkouts are temporary, and go under TMPDIR.",
        )
    from graphcoder.batch.server import serve
    from graphcoder.batch.worker import Terms

    options = replace(flags.options(), config=flags.config and flags.config.absolute())
    with suppress(KeyboardInterrupt):
        serve(Terms(options, tuple(map(_repository_place, repositories))), host, port, jobs, warn)


def _repository_place(name: str) -> str:
    from graphcoder.workspace.copies.origins import is_local, origin_of

    if name and (folder := Path(name).expanduser()).is_dir():
        return str(folder.resolve())
    try:
        place = origin_of(name)
    except ValueError as error:
        raise UsageError(f"A value of --repositories {error}.", _PLACE_EXAMPLES) from None
    if ":" not in name or (is_local(place) and not Path(place).is_dir()):
        raise UsageError(f"--repositories: there is no folder {name}.", _PLACE_EXAMPLES)
    return place
