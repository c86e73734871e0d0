"""The paths that are protected without any rule."""

import os
from collections.abc import Sequence
from pathlib import Path

from graphcoder.config.rules import absolute_pattern
from graphcoder.config.saving import consents_dir
from graphcoder.config.sources import user_file
from graphcoder.config.trust import PROJECT_FILES
from graphcoder.environment import keys_file
from graphcoder.locations import attempts_dir, data_dir, settings_dir
from graphcoder.workspace.sandboxing.guarded import POWERFUL

KEY_FILES = ("*.key", "*.p12", "*.pfx", "*.ppk", "*.pem")
UNREADABLE = (
    *(".env", ".env.*", "!.env.example", "!.env.sample", "!.env.template", "!.env.dist"),
    *("id_rsa", "id_dsa", "id_ecdsa", "id_ecdsa_sk", "id_ed25519", "id_ed25519_sk"),
    *KEY_FILES,
    # Certificates are public, and programs in the sandbox need them to reach a server.
    *("!cacert.pem", "!roots.pem", "!cert.pem", "!chain.pem", "!fullchain.pem"),
    "!//etc/ssl/certs/",
    ".ssh/",
    "//proc/*/environ",
)
UNWRITABLE = (".git/", ".venv/", "node_modules/", "__pycache__/", "*.pyc")
_STORES = ("threads", "snapshots", "search")


def is_virtualenv(path: Path, root: Path) -> bool:
    """Whether only the name of a virtual environment, `.env`, makes `path` look like a secret."""
    named = [place for place in (path, *path.parents) if place.name == ".env"]
    below_root = [place for place in named if not root.is_relative_to(place)]
    return all(os.path.isfile(place / "pyvenv.cfg") for place in below_root)  # noqa: PTH113


def is_installed(path: Path, root: Path) -> bool:
    names = path.relative_to(root).parts if path.is_relative_to(root) else ()
    return not {".venv", "site-packages", "node_modules"}.isdisjoint(names)


def own_secrets(work_folders: Sequence[Path]) -> list[str]:
    """Patterns for graphcoder's keys and stored threads."""
    patterns = []
    data = Path(os.path.realpath(data_dir()))
    # A folder that also holds the user's work is not ours alone.
    if not any(folder.is_relative_to(data) for folder in (*work_folders, Path.home())):
        patterns += [absolute_pattern(data_dir()), f"!{absolute_pattern(user_file())}"]
    places = [keys_file(), attempts_dir(), *(data_dir() / name for name in _STORES)]
    return patterns + [absolute_pattern(place) for place in places]


def powerful(root: Path, config_file: str) -> list[str]:
    """Patterns for the files that decide what a later run may do."""
    # Named one by one, so that a file is covered too if one of these links to it.
    places = [root / name for name in POWERFUL] + [root / name for name in PROJECT_FILES]
    places += [user_file(), keys_file(), consents_dir()]
    places += [Path(config_file)] if config_file else []
    if not root.is_relative_to(os.path.realpath(settings_dir())):
        places.append(settings_dir())
    return [*POWERFUL, *map(absolute_pattern, places)]
