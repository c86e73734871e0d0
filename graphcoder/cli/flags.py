"""The options that several commands share, and the decorators that add them."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property, wraps
from pathlib import Path
from typing import Annotated, Any, get_args

from typer import Option

from graphcoder.cli.output import OutputFormat, warn
from graphcoder.config.options import MOST_ATTEMPTS, ModeName, Options, Profile, Switch
from graphcoder.errors import UsageError
from graphcoder.storage.settings import StoreSetting, read_store_setting
from graphcoder.storage.store import ThreadStore


def _option(panel: str, text: str, *names: str, **details: Any) -> Any:
    return Option(*names, help=text, rich_help_panel=panel, show_default=False, **details)


Model = Annotated[
    str | None,
    _option("Model", "A LiteLLM name (anthropic/…), local, or the provider's.", metavar="NAME"),
]
Provider = Annotated[
    str | None, _option("Model", "A configured provider, or openrouter.", metavar="NAME")
]
BaseUrl = Annotated[
    str | None,
    _option("Model", "An OpenAI-compatible endpoint. Its key is LLM_API_KEY.", metavar="URL"),
]
Config = Annotated[Path | None, _option("Work", "A settings file, TOML or JSON.", metavar="FILE")]
OutputDir = Annotated[
    Path | None, _option("Work", "The project's folder. Default: the current one.", metavar="DIR")
]
RagEmbedder = Annotated[
    str | None,
    _option("Search", "A LiteLLM embedding model. Default: a local one.", metavar="NAME"),
]
RagIndexPattern = Annotated[
    list[str] | None, _option("Search", "Index only these files. Repeatable.", metavar="GLOB")
]
Format = Annotated[OutputFormat, _option("Output", "How to print the result.", "--output-format")]
Verbose = Annotated[bool, _option("Output", "Show tracebacks.", "--verbose")]
StoreConfig = Annotated[
    Path | None,
    Option(help="A settings file, for its `storage_url`.", metavar="FILE", show_default=False),
]
_KEYWORD = inspect.Parameter.KEYWORD_ONLY
_STORE_OPTIONS = (
    inspect.Parameter("config", _KEYWORD, default=None, annotation=StoreConfig),
    inspect.Parameter("verbose", _KEYWORD, default=False, annotation=Verbose),
)


@dataclass(frozen=True, kw_only=True)
class RunFlags:
    model: Model = None
    provider: Provider = None
    base_url: BaseUrl = None
    context_window: Annotated[
        int | None, _option("Model", "The model's window, in tokens.", min=1000, metavar="N")
    ] = None
    profile: Annotated[
        Profile | None,
        _option("Model", "compact (for small models), full or auto.", metavar="NAME"),
    ] = None
    output_dir: Annotated[
        Path | None, _option("Work", "The folder to work in, created if missing.", metavar="DIR")
    ] = None
    check: Annotated[
        list[str] | None,
        _option("Work", "A command that must pass. Repeatable.", metavar="COMMAND"),
    ] = None
    review: Annotated[
        bool | None,
        _option("Work", "Review the diff, and run detected tests.", "--review/--no-review"),
    ] = None
    attempts: Annotated[
        int | None,
        _option(
            "Work", "Try N times, in copies; apply the best.", min=1, max=MOST_ATTEMPTS, metavar="N"
        ),
    ] = None
    planning: Annotated[
        bool | None,
        _option("Work", "Always or never plan. Default: auto.", "--use-planning/--no-planning"),
    ] = None
    search: Annotated[
        bool | None,
        _option("Search", "Always or never search the code. Default: auto.", "--use-rag/--no-rag"),
    ] = None
    rag_embedder: RagEmbedder = None
    rag_index_pattern: RagIndexPattern = None
    config: Config = None
    mcp: Annotated[
        list[str] | None,
        _option("Work", "An MCP server: a command or a URL. Repeatable.", metavar="SERVER"),
    ] = None
    mini_agent: Annotated[
        list[str] | None,
        _option("Work", "Follow Mini-Agent's conventions for this server.", metavar="NAME"),
    ] = None
    max_iterations: Annotated[
        int | None, _option("Bounds", "The most model calls. Default: 100.", min=1, metavar="N")
    ] = None
    max_cost: Annotated[
        float | None, _option("Bounds", "Stop once the thread has cost this much.", metavar="USD")
    ] = None
    yes: Annotated[bool, _option("Bounds", "Approve all that would ask.", "--yes", "-y")] = False
    permission_mode: Annotated[
        ModeName | None,
        _option("Bounds", f"One of: {', '.join(get_args(ModeName))}.", metavar="MODE"),
    ] = None
    sandbox: Annotated[
        bool | None,
        _option("Bounds", "Run commands in a sandbox, unasked.", "--sandbox/--no-sandbox"),
    ] = None
    output_format: Format = OutputFormat.TEXT
    verbose: Annotated[
        bool, _option("Output", "Show reasoning, full results and tracebacks.", "--verbose")
    ] = False
    interactive: Annotated[
        bool | None,
        _option(
            "Output",
            "Stay in the shell after the task; or never ask, even at a terminal.",
            "--interactive/--no-interactive",
        ),
    ] = None

    @cached_property
    def store_setting(self) -> StoreSetting:
        """The setting is read when it is first needed, so the shell's prompt need not wait."""
        return read_store_setting(self.output_dir, self.config)

    @cached_property
    def store(self) -> ThreadStore:
        return self.store_setting.store()

    def options(self) -> Options:
        """Return the flags as Options. A flag with the name of an option is passed as it is."""
        names = (field.name for field in fields(Options))
        same = {name: getattr(self, name) for name in names if hasattr(self, name)}
        same |= {"planning": _switch(self.planning), "search": _switch(self.search)}
        return Options(workspace=self.output_dir, checks=self.check, **same)


def with_run_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of RunFlags as options, and pass them to `command` as `flags`."""
    shared = inspect.signature(RunFlags).parameters
    own = [p for p in inspect.signature(command).parameters.values() if p.name != "flags"]

    @wraps(command)
    def wrapper(**given: Any) -> None:
        flags = RunFlags(**{name: given.pop(name) for name in shared})
        command(flags=flags, **given)

    return _with_signature([*own, *shared.values()], wrapper)


def _with_signature(
    parameters: list[inspect.Parameter], command: Callable[..., None]
) -> Callable[..., None]:
    """Give the command a signature, from which typer makes its options."""
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def folder(output_dir: Path | None) -> Path:
    return (output_dir or Path()).expanduser().resolve()


def existing_folder(output_dir: Path | None) -> Path:
    if not (root := folder(output_dir)).is_dir():
        raise UsageError(f"{root} is not a folder.", "Name one with --output-dir.")
    return root


def _switch(flag: bool | None) -> Switch | None:
    return None if flag is None else "on" if flag else "off"


def with_store(command: Callable[..., None]) -> Callable[..., None]:
    """Pass `command` the store that its `--output-dir` and an added `--config` lead to."""
    own = dict(inspect.signature(command).parameters)
    del own["store"]
    added = {one.name: one for one in _STORE_OPTIONS if one.name not in own}

    @wraps(command)
    def wrapper(*arguments: Any, **given: Any) -> None:
        setting = read_store_setting(given.get("output_dir"), given.get("config"))
        for notice in setting.notices:
            warn(notice)
        rest = {name: value for name, value in given.items() if name not in added}
        command(setting.store(), *arguments, **rest)

    return _with_signature([*own.values(), *added.values()], wrapper)
