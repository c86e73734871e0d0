"""A terminal coding agent.

The names here and in `graphcoder.events` are the public API. All else is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from graphcoder.verify import verify

if TYPE_CHECKING:
    from graphcoder.api import astream, run, stream
    from graphcoder.config.options import Options
    from graphcoder.errors import GraphcoderError, UsageError
    from graphcoder.events import Event, Result

__all__ = [
    "Event",
    "GraphcoderError",
    "Options",
    "Result",
    "UsageError",
    "astream",
    "run",
    "stream",
    "verify",
]

# Imported on first use, so that `graphcoder --help` does not wait for LangGraph.
_HOMES = ("errors", "events", "config.options", "api")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'graphcoder' has no attribute {name!r}")
        modules = (import_module(f"graphcoder.{home}") for home in _HOMES)
        return next(getattr(module, name) for module in modules if hasattr(module, name))
