"""Finds the programs that graphcoder runs for itself, outside any sandbox."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

_distrusted: set[str] = set()


def distrust(places: Iterable[Path]) -> None:
    """Never again take a program from `places`. A sandboxed command could escape by writing one."""
    _distrusted.update(map(os.path.realpath, places))


def find_program(name: str) -> str | None:
    for folder in os.get_exec_path():
        # A relative entry in PATH would run a program from whatever folder is being looked at.
        if folder.startswith("/") and (program := shutil.which(name, path=folder)):
            steps = (Path(folder), Path(folder).resolve(), Path(program).resolve())
            if _distrusted.isdisjoint(str(at) for step in steps for at in (step, *step.parents)):
                return program
    return None
