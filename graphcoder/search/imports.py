"""Which modules a file imports, roughly: a module is known by its folder's name and its own."""

import posixpath
import re
from collections.abc import Iterator
from pathlib import PurePosixPath

Module = tuple[str, str]

_DOTTED = re.compile(
    r"^[ \t]*(?:from +(?P<source>[\w.]+) +import +(?P<names>\([^)]{0,2000}\)|.*)"
    r"|(?:import(?: static)?|(?:pub\S* )?use) +(?P<module>[\w.:]+)(?P<group>\{[^;]{0,2000}|.*))",
    re.M,
)
_QUOTED = re.compile(r"""(?:\bfrom|\bimport|\brequire\w*|#include)[ (]+["']([\w@./-]+)["']""")
_STANDS_FOR_FOLDER = ("__init__", "index", "mod")


def module_of(path: str) -> Module:
    file = PurePosixPath(path)
    if file.stem in _STANDS_FOR_FOLDER:
        return file.parent.parent.name, file.parent.name
    return file.parent.name, file.stem


def imported(path: str, text: str) -> set[Module]:
    return {module_of(posixpath.normpath(target)) for target in _targets(path, text)}


def _targets(path: str, text: str) -> Iterator[str]:
    folder = posixpath.dirname(path) or "."
    for target in _QUOTED.findall(text):
        yield f"{folder}/{target}" if target.startswith(".") or "/" not in target else target
    for match in _DOTTED.finditer(text):
        dotted = match["source"] or match["module"]
        if match["module"] and _QUOTED.search(match[0]):
            continue
        dots = len(dotted) - len(dotted.lstrip("."))
        start = f"{folder}/{'../' * (dots - 1)}" if dots else ""
        target = start + "/".join(re.findall(r"\w+", dotted))
        yield target
        # The last name may be a member of the module, and each imported name may be a module.
        if match["module"]:
            yield posixpath.dirname(target)
        for name in re.findall(r"\b[a-z]\w*", match["names"] or match["group"] or ""):
            yield f"{target}/{name}"
