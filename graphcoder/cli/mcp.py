"""`mcp`. It needs no model."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from graphcoder.cli.flags import Config, OutputDir, Verbose, existing_folder
from graphcoder.cli.output import warn

if TYPE_CHECKING:
    from graphcoder.config.settings import RunSettings


def mcp(
    bash: Annotated[bool, Option("--bash", help="Also let the client run commands.")] = False,
    output_dir: OutputDir = None,
    config: Config = None,
    verbose: Verbose = False,
) -> None:
    """Serve the file tools and code search to an MCP client, on stdin and stdout."""
    root = existing_folder(output_dir)
    settings = _settings(root, config)

    import asyncio

    from graphcoder.tools.mcp import server

    asyncio.run(server.serve(server.build(root, settings, bash=bash)))


def _settings(root: Path, config: Path | None) -> "RunSettings":
    from graphcoder.config import layers, sources
    from graphcoder.config.settings import RunSettings
    from graphcoder.graph.starting.setup import resolve_folders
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
