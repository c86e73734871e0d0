"""`trust`."""

import json
import sys
from typing import Annotated

import typer
from typer import Option

from graphcoder.cli.flags import OutputDir, Verbose, folder
from graphcoder.cli.output import say
from graphcoder.errors import UsageError


def trust(
    yes: Annotated[bool, Option("--yes", "-y", help="Agree without being asked.")] = False,
    revoke: Annotated[bool, Option("--revoke", help="Take the consent back.")] = False,
    output_dir: OutputDir = None,
    verbose: Verbose = False,
) -> None:
    """Show what this project's own settings would enable, and agree to it."""
    from graphcoder.config import storage_url
    from graphcoder.config import trust as consent

    root = folder(output_dir)
    if revoke:
        say(f"{root} is no longer trusted." if consent.revoke(root) else f"{root} was not trusted.")
        return
    project = consent.Project.read(root)
    powers = project.powers()
    if not powers:
        say(f"Nothing in {root} needs trust.")
        return
    for name, settings in powers.items():
        say(f"{root / name} sets:")
        for key, value in settings.items():
            if key == "storage_url" and value:
                value = storage_url.parse(value).url
            # As JSON, a line break in a name or value cannot pass for a line of ours.
            say(f"  {_quoted(key)[1:-1]} = {_quoted(value)}")
    if project.is_trusted():
        say("You trust these already. `graphcoder trust --revoke` takes that back.")
        return
    if not (yes or _agrees()):
        say("Not trusted.")
        raise typer.Exit(1)
    project.trust()
    say("Trusted, until these files change.")


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _agrees() -> bool:
    if not (sys.stdin and sys.stdin.isatty()):
        raise UsageError("Nobody is at a terminal to agree.", "Run `graphcoder trust --yes`.")
    say("Such settings can run code, loosen permissions and send your files to another server.")
    return typer.confirm("Trust them?", default=False)
