"""Has a command work on the store of threads that the settings name."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from graphcoder.cli.flags import Verbose, taking
from graphcoder.cli.output import warn
from graphcoder.storage.settings import read_store_setting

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
    """Pass `command` the store that its `--output-dir` and an added `--config` lead to."""
    own = dict(inspect.signature(command).parameters)
    del own["store"]
    added = {one.name: one for one in _SHARED if one.name not in own}

    @wraps(command)
    def wrapper(*arguments: Any, **given: Any) -> None:
        setting = read_store_setting(given.get("output_dir"), given.get("config"))
        for notice in setting.notices:
            warn(notice)
        rest = {name: value for name, value in given.items() if name not in added}
        command(setting.store(), *arguments, **rest)

    return taking([*own.values(), *added.values()], wrapper)
