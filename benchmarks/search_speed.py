"""Times the index on copies of a source tree, and reports the most memory that it took.

python -m benchmarks.search_speed TREE [--copies N] [--stand-in]

The copies' cards are made to differ, so that each copy is embedded anew. The embedding model must
be downloaded already. Reads /proc, so it needs Linux.

--stand-in builds with made-up vectors, which leaves out the time that the model takes for each
card. Queries and changes still use the model.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from statistics import median

import numpy as np

from graphcoder.config.settings import RunSettings
from graphcoder.policy.policy import Policy
from graphcoder.search.embedders import embedder_named
from graphcoder.search.index import Index

_STAND_IN = f"import runpy; runpy.run_path({__file__!r})['build_with_stand_in']()"
QUERIES = (
    "how are passwords hashed",
    "where is the request body parsed",
    "QuerySet.filter() drops the ordering of a model with a default manager",
    "render_to_string",
    "cache key for a template fragment",
)


def copy(tree: Path, root: Path, copies: int) -> None:
    for number in range(copies):

        def renamed(source: str, target: str, number: int = number) -> None:
            # A card holds its file's name.
            path = Path(target)
            shutil.copy(source, path.with_stem(f"{path.stem}_{number}") if number else path)

        shutil.copytree(tree, root / f"copy{number}", copy_function=renamed)


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def build_with_stand_in() -> None:
    """Like real ones, its vectors vary in far fewer directions than they have dimensions."""
    random = np.random.default_rng(0)
    directions = random.normal(size=(24, 384))

    def embed(texts: list[str], patient: bool = False) -> list[list[float]]:
        return (random.normal(size=(len(texts), 24)) @ directions).tolist()

    embedder = embedder_named(None)
    embedder.prepare()
    embedder.embed = embed
    Index(Policy(Path.cwd(), RunSettings()).workspace).build()


def command(root: Path, *arguments: str) -> str:
    return python(root, "-m", "graphcoder", *arguments)


def python(root: Path, *arguments: str) -> str:
    began = time.perf_counter()
    line = [sys.executable, *arguments]
    process = subprocess.Popen(line, cwd=root, stdout=subprocess.DEVNULL)
    chroma = (0.0, 0)
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        chroma = max(chroma, chroma_usage(process.pid))
        time.sleep(0.05)
    _, status, usage = ended
    assert status == 0
    seconds, busy = time.perf_counter() - began, usage.ru_utime + usage.ru_stime + chroma[0]
    return f"{seconds:.1f} s ({busy:.1f} s of CPU), {usage.ru_maxrss // 1024 + chroma[1]} MB"


def chroma_usage(parent: int) -> tuple[float, int]:
    """Return the CPU seconds and the peak megabytes of the child in which Chroma runs."""
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):
            fields = (process / "stat").read_text().rpartition(")")[2].split()
            if int(fields[1]) == parent and b"chroma" in (process / "cmdline").read_bytes():
                ticks = int(fields[11]) + int(fields[12])
                return ticks / os.sysconf("SC_CLK_TCK"), peak_megabytes(process)
    return 0, 0


def peak_megabytes(process: Path) -> int:
    return int((process / "status").read_text().partition("VmHWM:")[2].split()[0]) // 1024


def measure(root: Path, home: Path, stand_in: bool) -> None:
    os.environ["GRAPHCODER_HOME"] = str(home / "cold")
    print("first answer, cold:", command(root, "search", QUERIES[0]))
    # The background build then finds nothing to do.
    shutil.rmtree(home / "cold")
    os.environ["GRAPHCODER_HOME"] = str(home / "whole")
    if stand_in:
        print("whole build, with a stand-in:", python(root, "-c", _STAND_IN))
    else:
        print("whole build:", command(root, "index"))
    print("search command, built:", command(root, "search", QUERIES[0]))

    index = Index(Policy(root, RunSettings()).workspace)
    print("files and vectors:", index.build())
    index.search(QUERIES[0])
    times = [timed(lambda query=query: index.search(query)) for query in QUERIES * 6]
    print(f"warm query: median {median(times) * 1000:.0f} ms, slowest {max(times) * 1000:.0f} ms")

    file = max(root.glob("copy0/**/*.py"), key=lambda path: path.stat().st_size)
    times = [timed(lambda number=number: change(index, file, number)) for number in range(5)]
    print(f"change to the largest file: median {median(times):.2f} s, slowest {max(times):.2f} s")
    memory = peak_megabytes(Path("/proc/self")) + chroma_usage(os.getpid())[1]
    print("memory of those:", memory, "MB")
    print("stored:", sum(path.stat().st_size for path in home.rglob("*")) // 2**20, "MB")


def change(index: Index, file: Path, number: int) -> None:
    """Replaces the file, as editors do, which also makes the index walk the tree again."""
    name = f"polish_zeppelin_{number}"
    draft = file.with_suffix(".new")
    draft.write_text(f"{file.read_text()}\n\ndef {name}():\n    pass\n")
    draft.replace(file)
    found = index.search(name)
    assert (found.hits[0].symbol, found.notes) == (name, [])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tree", type=Path)
    parser.add_argument("--copies", type=int, default=1)
    parser.add_argument("--stand-in", action="store_true")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "project").resolve()
        copy(given.tree, root, given.copies)
        print(f"load average before: {os.getloadavg()[0]:.1f}")
        measure(root, Path(scratch, "home"), given.stand_in)
        print(f"load average after: {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
