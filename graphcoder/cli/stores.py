"""Has a command work on the store of threads that the settings name."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from graphcoder.cli.output import warn
from graphcoder.storage.choice import choosing

StoreConfig = Annotated[
    Path | None,
    Option(help="A settings file, for its `storage_url`.", metavar="FILE", show_default=False),
]


def with_store(command: Callable[..., None]) -> Callable[..., None]:
    """Adds `--config` to a command that has `--output-dir`."""

    @wraps(command)
    def wrapper(*arguments: Any, config: Path | None = None, **given: Any) -> None:
        with choosing(given.get("output_dir"), config) as chosen:
            for notice in chosen.setting.notices:
                warn(notice)
            command(*arguments, **given)

    added = inspect.Parameter(
        "config", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=StoreConfig
    )
    parameters = [*inspect.signature(command).parameters.values(), added]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper
