"""`studio`."""

import signal
import webbrowser
from importlib.util import find_spec
from typing import Annotated

from typer import Option

from graphcoder.cli.flags import OutputDir, Verbose, folder
from graphcoder.cli.output import say
from graphcoder.cli.stores import StoreConfig
from graphcoder.errors import UsageError
from graphcoder.storage.settings import choose_store
from graphcoder.storage.store import find_thread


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
