"""The files that hold credentials: which are refused, and which a command may still read."""

import os
from collections.abc import Sequence
from pathlib import Path

from graphcoder.config.rules import absolute_pattern
from graphcoder.config.sources import user_file
from graphcoder.environment import keys_file
from graphcoder.locations import attempts_dir, data_dir
from graphcoder.policy.rules import PathPatterns
from graphcoder.workspace.paths import real_path

LOGINS_AT_HOME = (
    *(".ssh", ".gnupg", ".password-store", ".local/share/keyrings", "Library/Keychains"),
    *(".git-credentials", ".config/git/credentials", ".config/gh", ".config/glab-cli"),
    *(".config/hub", ".config/github-copilot", ".claude/.credentials.json", ".codex/auth.json"),
    *(".aws", ".azure", ".config/gcloud", ".oci", ".config/doctl", ".boto", ".s3cfg"),
    *(".kube", ".docker/config.json", ".config/containers/auth.json", ".config/rclone"),
    *(".vault-token", ".config/op", ".config/sops/age", ".terraform.d/credentials.tfrc.json"),
    *(".pulumi/credentials.json", ".fly/config.yml", ".databrickscfg", ".kaggle/kaggle.json"),
    *(".huggingface/token", ".cache/huggingface/token", ".cache/huggingface/stored_tokens"),
)
"""What signs the user in elsewhere. No build or test needs it."""
SETTINGS_AT_HOME = (
    *(".netrc", ".pgpass", ".my.cnf", ".npmrc", ".yarnrc", ".yarnrc.yml", ".bunfig.toml"),
    *(".pypirc", ".pip/pip.conf", ".config/pip/pip.conf", ".config/pypoetry/auth.toml"),
    *(".config/uv/uv.toml", ".local/share/uv/credentials/credentials.toml", ".condarc"),
    *(".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials", ".bundle/config"),
    *(".m2/settings.xml", ".gradle/gradle.properties", ".nuget/NuGet/NuGet.Config"),
    *(".composer/auth.json", ".config/composer/auth.json"),
)
"""Settings of package managers and database clients, which ordinary work needs."""
KEY_FILES = ("*.key", "*.p12", "*.pfx", "*.ppk", "*.pem", "*.jks")
_SAMPLES = ("example", "sample", "template", "dist")
IN_PROJECTS = (
    *("*.env", ".env", ".env.*", ".envrc", ".dev.vars"),
    *(f"!{name}" for s in _SAMPLES for name in (f".env*.{s}", f"{s}.env", f"*.{s}.env")),
    *(".npmrc", ".pypirc", ".netrc", ".pgpass", ".git-credentials", ".htpasswd"),
    *("*.tfstate", "*.tfstate.backup", "credentials.json", "secrets.toml", "kubeconfig"),
    *("id_rsa", "id_dsa", "id_ecdsa", "id_ecdsa_sk", "id_ed25519", "id_ed25519_sk", ".ssh/"),
    *KEY_FILES,
    # Certificates are public, and programs in the sandbox need them to reach a server.
    *("!cacert.pem", "!roots.pem", "!cert.pem", "!chain.pem", "!fullchain.pem"),
)
_FOR_COMMANDS = (*IN_PROJECTS, "!//etc/ssl/certs/", *(f"~/{name}" for name in SETTINGS_AT_HOME))
_LOGINS = (*(f"~/{name}" for name in LOGINS_AT_HOME), "//proc/*/environ")
_STORES = ("threads", "snapshots", "search")


class Credentials:
    """The files that may not be read even where no rule says so. Making one touches the disk."""

    def __init__(
        self, root: Path, also: Sequence[Path], listed: Sequence[str], copy: Path | None = None
    ) -> None:
        """`listed` is the user's `permissions.unreadable`, and `also` their other work folders."""
        self._workspace = copy or root
        self._listed = listed
        # Ours come last, so that lifting `.env` for a project does not expose the API keys.
        patterns = [*_FOR_COMMANDS, *_LOGINS, *listed, *_own_secrets([root, *also])]
        self._patterns = PathPatterns(patterns, root, broad=True, copy=copy)

    def match(self, path: Path) -> str | None:
        """Return the pattern for which file tools and plain readers are refused `path`, if any."""
        pattern = self._patterns.match(path)
        if pattern in (".env", "*.env") and _is_virtualenv(path, self._workspace):
            return None
        return pattern

    def commands_may_read(self, path: Path) -> bool:
        """Return whether the default sandbox leaves `path` open, as far as this list goes.

        That holds for a project's own credentials and for package managers' settings, whose values
        are hidden in what commands print. It does not for what the user has listed.
        """
        pattern = self.match(path)
        return pattern is None or (pattern in _FOR_COMMANDS and pattern not in self._listed)

    def logins(self) -> list[Path]:
        """Return the places at home that the default sandbox hides. They need not exist."""
        return [path for name in LOGINS_AT_HOME if self.match(path := Path.home() / name)]


def _is_virtualenv(path: Path, root: Path) -> bool:
    """Return whether `path` looks secret only because a virtual environment is named `.env`."""
    named = [place for place in (path, *path.parents) if place.name.endswith(".env")]
    below_root = [place for place in named if not root.is_relative_to(place)]
    return all(os.path.isfile(place / "pyvenv.cfg") for place in below_root)  # noqa: PTH113


def _own_secrets(work_folders: Sequence[Path]) -> list[str]:
    """Return patterns for graphcoder's keys and stored threads."""
    patterns = []
    data = real_path(data_dir())
    # A folder that also holds the user's work is not ours alone.
    if not any(folder.is_relative_to(data) for folder in (*work_folders, Path.home())):
        patterns += [absolute_pattern(data_dir()), f"!{absolute_pattern(user_file())}"]
    places = [keys_file(), attempts_dir(), *(data_dir() / name for name in _STORES)]
    return patterns + [absolute_pattern(place) for place in places]
