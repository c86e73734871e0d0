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
from graphcoder.storage import catalog
from graphcoder.storage.choice import choosing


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
    from graphcoder.studio.copying import copy_thread, stored_state
    from graphcoder.studio.server import serving

    workspace = folder(output_dir)
    # The server keeps its own threads, so the store is only read from.
    with choosing(workspace, config):
        found = None if thread is None else catalog.find(thread, workspace)
        state = stored_state(found) if found else None
        local_name = catalog.local_name(found) if found else ""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with serving(workspace, port) as server:
        copy = copy_thread(server.url, found, state, local_name) if found and state else None
        say(f"API: {server.url}")
        if copy:
            say(f"Thread {found} is copied as {copy}. Runs of the copy change the real files.")
        say(f"Studio: {server.page(copy)}")
        say(f"Working in {workspace}. Ctrl-C stops the server and discards its threads.")
        if browser:
            webbrowser.open(server.page(copy))
        server.wait()
