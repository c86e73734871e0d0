"""What the user has agreed to for one project. It is kept in the user's folder."""

import hashlib
import os
import re
from pathlib import Path

from graphcoder.config.rules import parse_rule
from graphcoder.errors import GraphcoderError, UsageError
from graphcoder.locations import private_dir, read_user_file, settings_dir


def consents_dir() -> Path:
    return settings_dir() / "consents"


def record_file(root: Path, name: str) -> Path:
    root = root.resolve()
    digest = hashlib.sha256(os.fsencode(root)).hexdigest()[:24]
    label = re.sub(r"[^\w-]", "_", root.name, flags=re.ASCII)[:40]
    return consents_dir() / f"{label}-{digest}" / name


def write_record(path: Path, text: str, *, append: bool = False) -> None:
    flags = os.O_WRONLY | os.O_CREAT | (os.O_APPEND if append else os.O_TRUNC)
    try:
        private_dir(path.parent)
        with os.fdopen(os.open(path, flags, 0o600), "wb") as file:
            file.write(text.encode(errors="replace"))
    except OSError as error:
        cause = f"Cannot write {path}: {error.strerror}."
        raise GraphcoderError(cause, "Check its folder's permissions and free space.") from error


def saved_rules_file(root: Path) -> Path:
    return record_file(root, "allow.txt")


def saved_rules(root: Path) -> list[str]:
    lines = read_user_file(saved_rules_file(root)).split("\n")
    return [line.strip() for line in lines if line.strip()]


def save_allow_rule(workspace_root: Path, rule: str) -> Path:
    """Allow `rule` in this project from the next run on. Returns the file. Blocks."""
    try:
        rule = str(parse_rule(rule, "allow"))
    except ValueError as error:
        raise UsageError(f"Cannot save it: {error}.", "Correct the rule.") from error
    if "\n" in rule or "\r" in rule:
        raise UsageError("Cannot save a rule of several lines.", "Write it on one line.")
    path = saved_rules_file(workspace_root)
    if rule not in saved_rules(workspace_root):
        # Appending lets two sessions save at once. An editor may have left the last line open.
        gap = "" if read_user_file(path)[-1:] in ("", "\n") else "\n"
        write_record(path, f"{gap}{rule}\n", append=True)
    return path


def chosen_check(root: Path) -> str | None:
    """Return the user's check for a project: None if they were not asked, "" if they want none."""
    path = record_file(root, "check.txt")
    return read_user_file(path).strip() if path.exists() else None


def choose_check(root: Path, command: str) -> None:
    write_record(record_file(root, "check.txt"), f"{command}\n")
