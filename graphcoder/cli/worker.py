"""`worker`."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from graphcoder.cli.batch import MOST_JOBS
from graphcoder.cli.flags import OutputFormat, RunFlags, with_run_flags
from graphcoder.cli.output import warn
from graphcoder.errors import UsageError

_EXAMPLES = "Name a folder, or the start of a URL such as https://github.com/acme."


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
    from graphcoder.worker.server import serve
    from graphcoder.worker.terms import Terms

    options = replace(flags.options(), config=flags.config and flags.config.absolute())
    with suppress(KeyboardInterrupt):
        serve(Terms(options, tuple(map(_place, repositories))), host, port, jobs, warn)


def _place(name: str) -> str:
    from graphcoder.workspace.copies.origins import is_local, origin_of

    if name and (folder := Path(name).expanduser()).is_dir():
        return str(folder.resolve())
    try:
        place = origin_of(name)
    except ValueError as error:
        raise UsageError(f"A value of --repositories {error}.", _EXAMPLES) from None
    if ":" not in name or (is_local(place) and not Path(place).is_dir()):
        raise UsageError(f"--repositories: there is no folder {name}.", _EXAMPLES)
    return place
