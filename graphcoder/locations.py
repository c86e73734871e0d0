"""Where graphcoder keeps its settings and data. None of it is in the user's project."""

import os
from pathlib import Path

import platformdirs

SOURCE_DIR = Path(__file__).resolve().parent


def settings_dir() -> Path:
    return _home() or platformdirs.user_config_path("graphcoder")


def data_dir() -> Path:
    return _home() or platformdirs.user_data_path("graphcoder")


def attempts_dir() -> Path:
    """Holds the copies that attempts work in. macOS's data folder has a space in its path."""
    return Path(
        os.path.realpath((_home() or platformdirs.user_cache_path("graphcoder")) / "attempts")
    )


def private_dir(path: Path) -> Path:
    """Create `path` and its missing parents, readable by their owner only."""
    if not path.is_dir():
        private_dir(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
    return path


def _home() -> Path | None:
    home = os.environ.get("GRAPHCODER_HOME")
    return Path(home).expanduser().absolute() if home else None
