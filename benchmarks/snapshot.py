"""Times a scan after a one-file change against `git status`, on a copy of a folder.

Run it as `uv run python -m benchmarks.snapshot FOLDER`. All but the first figure are medians.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from graphcoder.workspace.snapshots.history import Snapshots

STATUS = "git status"
SNAPSHOT = "snapshot after a one-file change"
NEW_PROCESS = """
import sys, time, pathlib
from graphcoder.workspace.snapshots.history import Snapshots
start = time.perf_counter()
Snapshots(pathlib.Path(sys.argv[1]), "benchmark").take()
print(time.perf_counter() - start)
"""

timings: defaultdict[str, list[float]] = defaultdict(list)


@contextmanager
def timed(name: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    timings[name].append(time.perf_counter() - start)


def git(root: Path, *arguments: str) -> bytes:
    settings = ["-c", "user.name=b", "-c", "user.email=b@example.com", "-c", "gc.auto=0"]
    command = ["git", *settings, *arguments]
    return subprocess.run(command, cwd=root, check=True, capture_output=True).stdout


def commit_copy(source: Path, root: Path) -> list[Path]:
    shutil.copytree(source, root, symlinks=True, ignore=shutil.ignore_patterns(".git"))
    # Git reads again, at every status, the files that are as new as its index.
    time.sleep(1.1)
    git(root, "init")
    git(root, "add", "--all")
    git(root, "commit", "--message", "Start")
    return [root / os.fsdecode(name) for name in git(root, "ls-files", "-z").split(b"\0")[:-1]]


def append(path: Path) -> None:
    with path.open("ab") as file:
        file.write(b"\n")


def measure(root: Path, target: Path, rounds: int) -> None:
    snapshots = Snapshots(root, "benchmark")
    with timed("first snapshot ever"):
        token = snapshots.take()
    if snapshots.limitation:
        sys.exit(snapshots.limitation)
    for _ in range(rounds):
        append(target)
        with timed(STATUS):
            git(root, "status")
        with timed(SNAPSHOT):
            change = snapshots.change_since(token)
        if change is None or change["count"] != 1:
            sys.exit(f"Expected one changed file, and got {change}.")
        with timed("snapshot after no change"):
            token = snapshots.take()
    for _ in range(3):
        seconds = subprocess.check_output([sys.executable, "-c", NEW_PROCESS, root])
        timings["first snapshot of a later process"].append(float(seconds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=21)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(GRAPHCODER_HOME=f"{scratch}/home", GIT_CONFIG_GLOBAL=os.devnull)
        root = Path(scratch, "copy")
        files = [path for path in commit_copy(options.folder, root) if not path.is_symlink()]
        measure(root, files[len(files) // 2], options.rounds)
    medians = {name: statistics.median(seconds) for name, seconds in timings.items()}
    print(f"{len(files):,} files, {options.rounds} rounds")
    for name, seconds in medians.items():
        print(f"{name:36} {seconds * 1000:8.1f} ms")
    print(f"{'snapshot / git status':36} {medians[SNAPSHOT] / medians[STATUS]:8.2f}")


if __name__ == "__main__":
    main()
