"""Validates a checkout's repository and commit, so that git never takes one for an option."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from graphcoder.workspace.git import SCHEMES

_HOST = r"(\w[\w.+~-]*@)?(\w[\w.-]*|\[[0-9a-fA-F:.]+\])"
_SCP = re.compile(rf"{_HOST}:[^:\s-]\S*", re.ASCII)
_AUTHORITY = re.compile(rf"{_HOST}(:\d+)?", re.ASCII)
_ON_GITHUB = re.compile(r"[A-Za-z0-9][A-Za-z0-9-]*/\w[\w.-]*", re.ASCII)
_COMMIT = re.compile(r"[\w@][\w./@~^+#=,-]*")
_TOKEN_AS_USER = re.compile(r"(gh[pousr]_|github_pat_|glpat-|hf_).*|\w{32,}", re.ASCII)
_LONGEST = 2000


def is_local(origin: str) -> bool:
    return origin.startswith("/")


def origin_of(name: str, folders: tuple[Path, ...] = ()) -> str:
    """Return an absolute path or a URL, or raise ValueError. Relative paths start at `folders`."""
    if not name.isprintable() or name.startswith("-") or len(name) > _LONGEST:
        raise ValueError("is not a path or a git URL")
    if name.startswith("file://"):
        name = unquote(name.removeprefix("file://").removeprefix("localhost"))
    elif "://" in name:
        return _url(name)
    try:
        path = Path(name).expanduser()
        places = [path] if path.is_absolute() else [folder / path for folder in folders]
        if found := next(filter(_is_repository, places), None):
            return str(found.resolve())
        if _SCP.fullmatch(name):
            return name
        if _ON_GITHUB.fullmatch(name):
            return f"https://github.com/{name.removesuffix('.git')}.git"
        if places and "::" not in name:
            return str(places[0].resolve())
    except (OSError, RuntimeError) as error:
        raise ValueError(f"is not a usable path ({error})") from None
    raise ValueError("is not a path or a git URL")


def checked_commit(name: str) -> str:
    """Return `name`, or raise ValueError if it cannot name a commit."""
    if not _COMMIT.fullmatch(name) or ".." in name or len(name) > _LONGEST:
        raise ValueError("is not a commit, a branch or a tag")
    return name


def is_within(origin: str, place: str) -> bool:
    """Return whether `origin` is `place`, or lies under that folder or URL. Reads the disk."""
    if is_local(origin) or is_local(place):
        are_local = is_local(origin) and is_local(place)
        return are_local and Path(origin).resolve().is_relative_to(Path(place).resolve())
    base = place.rstrip("/")
    rest = origin.removeprefix(base)
    # A server would resolve dots and escapes to some other place.
    is_plain = re.fullmatch(r"(\.git)?(/\.?[\w~+][\w.~+-]*)*/?", rest, re.ASCII) is not None
    return origin.startswith(base) and is_plain and (rest[:1] != "." or _has_path(base))


def _has_path(url: str) -> bool:
    return "://" not in url or bool(urlsplit(url).path)


def _url(name: str) -> str:
    scheme, _, rest = name.partition("://")
    authority = rest.partition("/")[0]
    if scheme not in SCHEMES:
        raise ValueError(f"must be a path, or a URL that starts with one of: {', '.join(SCHEMES)}")
    user = authority.rpartition("@")[0]
    has_token = scheme.startswith("http") and (_TOKEN_AS_USER.fullmatch(user) or "?" in rest)
    if ":" in user or has_token:
        raise ValueError(
            "holds a password, a token or a query, which would be stored. "
            "Use git's credential helper"
        )
    if not _AUTHORITY.fullmatch(authority):
        raise ValueError("is a URL without a usable host")
    return name


def _is_repository(path: Path) -> bool:
    return (path / ".git").exists() or (path / "HEAD").is_file() or path.is_file()
