"""Has a command work on the store of threads that the settings name."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from graphcoder.cli.flags import Verbose, taking
from graphcoder.cli.output import warn
from graphcoder.storage.choice import choosing

StoreConfig = Annotated[
    Path | None,
    Option(help="A settings file, for its `storage_url`.", metavar="FILE", show_default=False),
]
_KEYWORD = inspect.Parameter.KEYWORD_ONLY
_SHARED = (
    inspect.Parameter("config", _KEYWORD, default=None, annotation=StoreConfig),
    inspect.Parameter("verbose", _KEYWORD, default=False, annotation=Verbose),
)


def with_store(command: Callable[..., None]) -> Callable[..., None]:
    """Adds `--config` and `--verbose` to a command that has `--output-dir`."""
    own = inspect.signature(command).parameters
    added = {one.name: one for one in _SHARED if one.name not in own}

    @wraps(command)
    def wrapper(*arguments: Any, **given: Any) -> None:
        with choosing(given.get("output_dir"), given.get("config")) as chosen:
            for notice in chosen.setting.notices:
                warn(notice)
            command(*arguments, **{name: given[name] for name in given.keys() - added.keys()})

    return taking([*own.values(), *added.values()], wrapper)
