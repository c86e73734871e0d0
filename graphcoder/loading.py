"""Makes the large imports cheaper. They take most of the time before the first request."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module, util
from typing import Any

_ONE_MODULE_NEEDED = ("langsmith.types", "langgraph_sdk")
"""LangGraph uses a small module of each, and their `__init__` imports hundreds more."""


@contextmanager
def loading_the_agent() -> Iterator[None]:
    """For a process that is graphcoder's own. A program that imports us keeps its settings."""
    with uncollected(freeze=True):
        for package in _ONE_MODULE_NEEDED:
            _postpone(package)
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


def _postpone(package: str) -> None:
    """Its modules can then be imported, and its `__init__` runs once a name is asked of it."""
    if package in sys.modules or not ((spec := util.find_spec(package)) and spec.loader):
        return
    module, loader = util.module_from_spec(spec), spec.loader

    def load(name: str) -> Any:
        del vars(module)["__getattr__"]
        loader.exec_module(module)
        return getattr(module, name)

    vars(module)["__getattr__"] = load
    sys.modules[package] = module
    parent, _, name = package.rpartition(".")
    if parent:
        setattr(sys.modules[parent], name, module)


def _import_tracing() -> None:
    """LangGraph imports hundreds of LangSmith's models, and with tracing off none is ever built."""
    from pydantic import BaseModel

    BaseModel.model_config["defer_build"] = True
    try:
        import_module("langsmith.run_trees")
    finally:
        del BaseModel.model_config["defer_build"]
