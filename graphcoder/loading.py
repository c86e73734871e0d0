"""Makes the large imports cheaper. They take most of the time before the first request."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module


@contextmanager
def loading_the_agent() -> Iterator[None]:
    """For a process that is graphcoder's own. A program that imports us keeps its settings."""
    with uncollected(freeze=True):
        _import_tracing()
        yield


@contextmanager
def uncollected(*, freeze: bool = False) -> Iterator[None]:
    """Imports make a million objects that live for ever. Collecting among them is wasted time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if freeze or gc.get_freeze_count():
            gc.freeze()
        if was_enabled:
            gc.enable()


def _import_tracing() -> None:
    """LangGraph imports hundreds of LangSmith's models, and with tracing off none is ever built."""
    from pydantic import BaseModel

    BaseModel.model_config["defer_build"] = True
    try:
        import_module("langsmith.run_trees")
    finally:
        del BaseModel.model_config["defer_build"]
