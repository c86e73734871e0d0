"""Names that the strictest provider accepts, for whatever a server calls things."""

import hashlib
import re
from collections.abc import Callable, Iterable

LONGEST = 64
_LONGEST_SERVER = 32
_DIGEST = 6


def for_servers(names: Iterable[str]) -> dict[str, str]:
    """Without `__`, or a rule for the server `a` would cover the server `a__b` too."""
    return _unique(names, lambda name: re.sub("_+", "_", _plain(name)).strip("_"), _LONGEST_SERVER)


def for_tools(server: str, names: Iterable[str]) -> dict[str, str]:
    prefix = f"mcp__{server}__"
    unique = _unique(names, _plain, LONGEST - len(prefix))
    return {name: prefix + safe for name, safe in unique.items()}


def for_properties(names: Iterable[str]) -> dict[str, str]:
    return _unique(names, _identifier, LONGEST)


def _plain(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def _identifier(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]|^(?=[0-9])", "_", name)


def _unique(names: Iterable[str], spell: Callable[[str], str], room: int) -> dict[str, str]:
    """A name that needs no change keeps itself. The order of `names` makes no difference."""
    given = list(dict.fromkeys(names))
    chosen = {name: name for name in given if 0 < len(name) <= room and spell(name) == name}
    taken = set(chosen)
    for name in sorted(set(given) - taken):
        safe, seed = spell(name), name
        while safe in taken or not 0 < len(safe) <= room:
            seed = hashlib.sha256(seed.encode(errors="replace")).hexdigest()
            safe = f"{spell(name)[: room - _DIGEST - 1].rstrip('_')}_{seed[:_DIGEST]}"
        chosen[name] = safe
        taken.add(safe)
    return {name: chosen[name] for name in given}
