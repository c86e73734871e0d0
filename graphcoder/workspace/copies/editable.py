"""Makes Python import the code of a copy or a checkout, though an editable install names another.

- A copy that is not mounted gets `sitecustomize.py`, which works in any Python environment and
  notices a command that strays into the workspace.
- A checkout gets PYTHONPATH entries, which also work in a sandbox that cannot see the original.
  They are noted on disk, so that `resume` finds them.

Every function blocks.
"""

import ast
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from graphcoder.workspace import cleanup
from graphcoder.workspace.copies import sitecustomize
from graphcoder.workspace.copies.copy import Copy

_TABLE = re.compile(r"^MAPPING\b[^=\n]*= (\{.*\})$", re.MULTILINE)


def install_redirect(copy: Copy) -> None:
    folder = _redirect_folder(copy)
    cleanup.remove_tree(folder)
    folder.mkdir()
    shutil.copyfile(sitecustomize.__file__, folder / "sitecustomize.py")
    (folder / "folders").write_bytes(os.fsencode(f"{copy.root}\0{copy.folder}"))


def with_redirect(copy: Copy, environment: dict[str, str]) -> dict[str, str]:
    return _first_on_path([_redirect_folder(copy)], environment)


def take_strayed(copy: Copy) -> bool:
    """Whether Python has opened one of the workspace's own files since this was last asked."""
    try:
        (_redirect_folder(copy) / "strayed").unlink()
    except FileNotFoundError:
        return False
    return True


def may_have_strayed(copy: Copy, output: str, needs_python: bool) -> bool:
    folder = _redirect_folder(copy)
    if take_strayed(copy) or (needs_python and not (folder / "loaded").exists()):
        return True
    elsewhere = os.fsencode(output.replace(str(copy.folder), ""))
    return copy.relocated(elsewhere) != elsewhere


def _redirect_folder(copy: Copy) -> Path:
    return copy.home / "python"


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
    return _first_on_path([root / os.fsdecode(name) for name in noted], environment)


def _first_on_path(folders: list[Path], environment: dict[str, str]) -> dict[str, str]:
    usual = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    paths = dict.fromkeys([*map(str, folders), *usual])
    return environment | {"PYTHONPATH": os.pathsep.join(paths)}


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
