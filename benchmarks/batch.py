"""Times a batch at several values of --jobs, with a model that takes 1 s a reply. Needs Linux.

uv run python -m benchmarks.batch --tasks 100 --jobs 16 1
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from benchmarks import backlog
from tests.support.provider import Provider


def resident_bytes(pid):
    """Of a process and all its descendants. Pages that they share count each time."""
    total = 0
    with suppress(OSError):
        total += int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * resource.getpagesize()
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            with suppress(OSError):
                total += sum(map(_unless_forking(pid), listing.read_text().split()))
    return total


def _unless_forking(parent):
    """Until it starts its program, a child is reported with its parent's memory."""
    own = Path(f"/proc/{parent}/cmdline").read_bytes()
    return lambda pid: (
        0 if Path(f"/proc/{pid}/cmdline").read_bytes() == own else resident_bytes(pid)
    )


def measure(folder, tasks, url, jobs):
    output = folder / f"{jobs}.jsonl"
    command = [sys.executable, "-m", "graphcoder", "batch", tasks, "--output", output]
    command += ["--jobs", str(jobs), "--model", "scripted", "--base-url", url, "--yes"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    began, before, peak = time.monotonic(), os.times(), 0
    with subprocess.Popen(command, env=backlog.environment(folder / "home"), **quiet) as batch:
        while batch.poll() is None:
            peak = max(peak, resident_bytes(batch.pid))
            time.sleep(0.2)
    cpu = sum(os.times()[2:4]) - sum(before[2:4])
    return output, time.monotonic() - began, cpu, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=100)
    parser.add_argument("--jobs", type=int, nargs="+", default=[16, 1])
    arguments = parser.parse_args()
    times = {}
    with tempfile.TemporaryDirectory() as name, Provider() as provider:
        backlog.script(provider)
        source, tasks = backlog.make_backlog(Path(name), arguments.tasks)
        for jobs in arguments.jobs:
            output, times[jobs], cpu, peak = measure(Path(name), tasks, provider.url, jobs)
            load = backlog.load()
            results, good = backlog.count_good(source, output)
            print(
                f"--jobs {jobs}: {times[jobs]:.1f} s, {cpu:.1f} s of CPU, {peak / 1e6:.0f} MB, "
                f"{results} results, {good} verified and applied, load average {load}",
                flush=True,
            )
    if 1 in times:
        print(f"speed-up: {times[1] / min(times.values()):.1f}")


if __name__ == "__main__":
    main()
