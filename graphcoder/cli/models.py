"""`models`."""

from dataclasses import asdict
from typing import Annotated

import typer
from typer import Option

from graphcoder.cli.flags import Config, Format, OutputDir, OutputFormat, Provider, Verbose, folder
from graphcoder.cli.output import print_json, say, warn


def models(
    provider: Provider = None,
    refresh: Annotated[bool, Option("--refresh", help="Ignore the cached lists.")] = False,
    config: Config = None,
    output_dir: OutputDir = None,
    output_format: Format = OutputFormat.TEXT,
    verbose: Verbose = False,
) -> None:
    """List the providers' models, with their windows and prices."""
    import asyncio

    from graphcoder.config import layers
    from graphcoder.config.settings import RunSettings
    from graphcoder.models.connections import close_http_client
    from graphcoder.models.routes import overlay_routes
    from graphcoder.ui.models import Listing, as_text, listings

    standing, notices = layers.command_layers(folder(output_dir), config)
    for notice in notices:
        warn(notice)
    settings = RunSettings.model_validate(overlay_routes(standing))

    async def ask() -> list[Listing]:
        try:
            return await listings(settings, provider=provider, refresh=refresh)
        finally:
            await close_http_client()

    found = asyncio.run(ask())
    if output_format == OutputFormat.TEXT:
        say(as_text(found, settings))
    else:
        print_json(
            [
                {
                    "provider": each.name,
                    "kind": each.provider.kind,
                    "url": each.provider.url,
                    "models": [*map(asdict, each.models)],
                    "error": each.error and each.error.cause,
                }
                for each in found
            ]
        )
    if any(each.error for each in found):
        raise typer.Exit(1)
