"""Makes Python import a copy of the workspace where its environment names the workspace itself.

This file is run as `sitecustomize` by the project's own Python, which may be an old one. It leaves
a file `strayed` beside itself if the workspace was used all the same.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys
from pathlib import Path
from typing import Any


def _redirect(here: Path) -> None:
    root, copy = os.fsdecode((here / "folders").read_bytes()).split("\0")

    def is_original(path: str) -> bool:
        real = os.path.realpath(path) + "/"
        return real.startswith(root + "/") and not real.startswith(f"{here.parent}/")

    def moved(path: str) -> str:
        return copy + os.path.realpath(path)[len(root) :] if is_original(path) else path

    def watch(event: str, arguments: tuple[Any, ...]) -> None:
        is_by_name = event == "open" and not isinstance(arguments[0], int)
        if is_by_name and is_original(os.fsdecode(arguments[0])):
            (here / "strayed").touch()

    sys.path[:] = map(moved, sys.path)
    for name, module in list(sys.modules.items()):
        # Setuptools's editable installs keep a table instead of adding to the path.
        if name.startswith("__editable__") and hasattr(module, "MAPPING"):
            module.MAPPING.update({key: moved(path) for key, path in module.MAPPING.items()})
    sys.addaudithook(watch)


def _run_the_shadowed(here: Path) -> None:
    others = [folder for folder in sys.path if Path(folder) != here]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if __name__ == "sitecustomize":
    _redirect(Path(__file__).parent)
    _run_the_shadowed(Path(__file__).parent)
