"""Counts what the door for secrets would hide in repositories that hold none.

    python -m benchmarks.false_alarms REPOSITORY...

A repository may be bare. Every text file at HEAD passes the door, and so does the output of
`git log -p` for the latest commits. Each place that was changed is listed, to be judged by eye.
"""

import argparse
import os
import re
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from graphcoder.redaction import known, redact, values
from graphcoder.workspace.text import TextFile

COMMITS = 300
ORDINARY_DOTENV = """
MODE=development
NODE_ENV=production
HOST=localhost
API_HOST=api.example.com
PORT=8080
DEBUG=true
LOG_LEVEL=warning
DB_USER=postgres
DB_PASSWORD=postgres
SECRET_KEY=secret
ADMIN_PASSWORD=password
TOKEN_TTL=3600
CACHE_KEY=default
DATABASE_URL=postgres://user:pass@db.internal:5432/test
"""
"""The door knows this file throughout. Its values must not harm other text."""
_LOCK_FILE = re.compile(r"\.lock$|-lock\.|go\.sum$")
_HASH = re.compile(r"\b[0-9a-f]{32,}\b|sha\d+-[\w+/]{20,}|h1:[\w+/]{20,}")


def git(repository: Path, *arguments: str) -> bytes:
    command = ["git", "-C", str(repository), *arguments]
    return subprocess.run(command, capture_output=True, check=True).stdout


def texts_of(repository: Path) -> Iterator[tuple[str, str]]:
    for row in git(repository, "ls-tree", "-r", "-z", "HEAD").split(b"\0")[:-1]:
        about, name = os.fsdecode(row).split("\t", 1)
        _, kind, blob = about.split()
        if kind == "blob" and (file := TextFile.decode(git(repository, "cat-file", "-p", blob))):
            yield name, file.text


def measure(repository: Path) -> None:
    texts = dict(texts_of(repository))
    locks = sum(bool(_LOCK_FILE.search(name)) for name in texts)
    history = git(repository, "log", "-p", f"-{COMMITS}").decode(errors="replace")
    commit = git(repository, "rev-parse", "--short", "HEAD").decode().strip()
    print(f"\n{repository} at {commit}: {len(texts):,} files, of which {locks} are lock files")
    for part, named in {"files": texts, "history": {"git log -p": history}}.items():
        began = time.process_time()
        shown = {name: redact(text) for name, text in named.items()}
        seconds, whole = time.process_time() - began, "\n".join(named.values())
        changed = [
            f"    {name}:{number}: {new.strip()[:150]}"
            for name, text in named.items()
            for number, (old, new) in enumerate(
                zip(text.split("\n"), shown[name].split("\n"), strict=True), 1
            )
            if old != new
        ]
        lines, hashes = whole.count("\n"), len(_HASH.findall(whole))
        print(
            f"  {part}: {lines:,} lines, {hashes:,} hashes, {len(changed)} lines changed, "
            f"{len(whole) / 1e6 / seconds:.1f} MB/s",
            *changed,
            sep="\n",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repositories", nargs="+", type=Path)
    known.learn(values.in_file(".env", ORDINARY_DOTENV), of_project=True)
    for repository in parser.parse_args().repositories:
        measure(repository)


if __name__ == "__main__":
    main()
