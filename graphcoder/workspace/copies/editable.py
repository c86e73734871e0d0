"""Has Python import a checkout's code, where an editable install names the folder it came from.

PYTHONPATH comes before `.pth` files and setuptools's finders, and it holds in the sandbox and in
an attempt's copy too. The folders are noted on disk, so that `resume` finds them.
Every function blocks.
"""

import ast
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

_TABLE = re.compile(r"^MAPPING\b[^=\n]*= (\{.*\})$", re.MULTILINE)


def note_imports(source: Path, root: Path) -> None:
    """`root` is a checkout of `source`."""
    source = source.resolve()
    named = (Path(os.path.realpath(name)) for name in _imported(source) if name.startswith("/"))
    inside = [folder.relative_to(source) for folder in named if folder.is_relative_to(source)]
    if inside:
        _note(root).write_bytes(b"\n".join(dict.fromkeys(map(os.fsencode, inside))))


def with_own_imports(root: Path, environment: dict[str, str]) -> dict[str, str]:
    try:
        noted = _note(root).read_bytes().split(b"\n")
    except OSError:
        return environment
    own = [str(root / os.fsdecode(name)) for name in noted]
    usual = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    return environment | {"PYTHONPATH": os.pathsep.join(dict.fromkeys([*own, *usual]))}


def _note(root: Path) -> Path:
    """With a checkout's spare `.git`, where no sandboxed command can write."""
    return root.parent / "base.git" / f"{root.name}.python-path"


def _imported(source: Path) -> Iterator[str]:
    """Folders that the environments on PATH, and the source's own, add to Python's path."""
    yield from os.environ.get("PYTHONPATH", "").split(os.pathsep)
    prefixes = [Path(programs).parent for programs in os.get_exec_path()]
    for prefix in dict.fromkeys([*prefixes, source / ".venv", source / "venv"]):
        with suppress(OSError):
            for packages in prefix.glob("lib/python*/site-packages"):
                yield from _added_when(packages, packages.stat().st_mtime_ns)


@lru_cache(maxsize=64)
def _added_when(packages: Path, changed: int) -> list[str]:
    """Every task of a batch asks, and these folders are large."""
    return list(_added_by(packages))


def _added_by(packages: Path) -> Iterator[str]:
    for file in sorted(packages.glob("*.pth")):
        with suppress(OSError):
            yield from map(str.rstrip, os.fsdecode(file.read_bytes()).splitlines())
    for file in sorted(packages.glob("__editable__*_finder.py")):
        with suppress(OSError, ValueError, SyntaxError):
            if table := _TABLE.search(file.read_text(encoding="utf-8")):
                for module, path in ast.literal_eval(table[1]).items():
                    if path.endswith(ending := "/" + module.replace(".", "/")):
                        yield path.removesuffix(ending)
