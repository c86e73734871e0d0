"""A project's own settings, and the user's consent to them."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from graphcoder.config import claude, mcp_servers, sources
from graphcoder.config.consents import record_file, write_record
from graphcoder.config.settings import NEED_NO_TRUST
from graphcoder.config.sources import Layer
from graphcoder.errors import GraphcoderError
from graphcoder.locations import read_user_file

PROJECT_FILES: dict[Path, Callable[[bytes, Path], Layer]] = {
    **dict.fromkeys(claude.PROJECT_FILES, claude.from_bytes),
    mcp_servers.PROJECT_FILE: mcp_servers.from_bytes,
    sources.PROJECT_FILE: sources.from_bytes,
}
"""Each file that consent covers, lowest first, and what turns it into settings."""


@dataclass(frozen=True)
class Project:
    """A project's settings files, read once, so that what is shown, agreed and used is the same."""

    root: Path
    layers: dict[Path, Layer]
    digest: str

    @classmethod
    def read(cls, root: Path) -> "Project":
        layers, disabled, digest = {}, [], hashlib.sha256()
        for name, parse in PROJECT_FILES.items():
            if (root / name).is_file():
                data = sources.read_bytes(root / name)
                layers[name] = parse(data, root / name)
                digest.update(f"{name}\0{len(data)}\0".encode() + data)
                disabled += claude.disabled_servers(data) if name in claude.PROJECT_FILES else []
        servers = layers.get(mcp_servers.PROJECT_FILE, {}).get("mcp_servers", {})
        for server in disabled:
            servers.pop(str(server), None)
        return cls(root, layers, digest.hexdigest())

    def powers(self) -> dict[Path, Layer]:
        """Return, for each file, the settings that need consent, by their dotted keys."""
        found = {}
        for name, layer in self.layers.items():
            free = flat(_harmless(layer))
            if rest := {key: value for key, value in flat(layer).items() if key not in free}:
                found[name] = rest
        return found

    def is_trusted(self) -> bool:
        return self._agreed() == self.digest

    def trust(self) -> None:
        write_record(_consent_file(self.root), f"{self.digest}\n")

    def settings(self) -> tuple[Layer, list[str]]:
        """Return the usable settings, and a notice for each file that is partly ignored."""
        if self.is_trusted():
            return sources.overlay(self.layers.values()), []
        why = "changed since it was trusted" if self._agreed() else "not trusted"
        notices = [
            f"Ignoring {', '.join(sorted(keys))} in {name}: {why}. See `graphcoder trust`."
            for name, keys in self.powers().items()
        ]
        return sources.overlay(map(_harmless, self.layers.values())), notices

    def _agreed(self) -> str:
        return read_user_file(_consent_file(self.root)).strip()


def revoke(root: Path) -> bool:
    """Withdraw the consent to a project's settings. Return False if there was none."""
    path = _consent_file(root)
    try:
        path.unlink()
    except FileNotFoundError:
        return False
    except OSError as error:
        raise GraphcoderError(f"Cannot remove {path}: {error.strerror}.", "Remove it.") from error
    return True


def restrictions(layer: Layer) -> Layer:
    """Return the part of some settings that can only tighten permissions."""
    rules = layer.get("permissions", {})
    tools = layer.get("tools", {})
    kept = {
        "permissions": {kind: rules[kind] for kind in ("deny", "ask") if kind in rules},
        "tools": {name: tool for name, tool in tools.items() if tool["approval"] == "ask"},
    }
    return {key: value for key, value in kept.items() if value}


def _harmless(layer: Layer) -> Layer:
    free = {key: value for key, value in layer.items() if key in NEED_NO_TRUST}
    return free | restrictions(layer)


def flat(layer: Layer, prefix: str = "") -> Layer:
    result: Layer = {}
    for key, value in layer.items():
        result |= (
            flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return result


def _consent_file(root: Path) -> Path:
    return record_file(root, "trusted.txt")
