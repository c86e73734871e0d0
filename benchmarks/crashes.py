"""Kills graphcoder at random moments of a scripted turn, resumes it, and counts what went wrong.

    uv run python -m benchmarks.crashes --kills 200 --histories 1000 --seed 1

Then it plays the random histories of `histories.py`, which end in an undo.
The seed fixes those, and how long each kill waits.
What the process is doing by then depends on the machine.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

from benchmarks import histories
from tests.support.provider import Provider, call, calls, say

COMMAND = [sys.executable, "-m", "graphcoder"]
FAULTS = ("lost threads", "lost results", "repeated effects", "half-written files", "stray files")
KILLS_A_TURN = 4
ROUNDS = 4


def content(number):
    return f"file {number}\n" * 3000


def script():
    for number in range(ROUNDS):
        yield call("Bash", command=f"echo {number}a >> log; sleep 0.02; echo {number}b >> log")
        write = call("Write", file_path=f"{number}.txt", content=content(number))
        yield calls(write, call("Bash", command=f"echo {number}c >> log"), call("LS"))


def next_reply(request):
    """The model never repeats a call, so an effect that happens twice is graphcoder's doing."""
    done = sum(bool(message.get("tool_calls")) for message in request.body["messages"])
    return [*script(), say("Done.")][done]


class Trial:
    """One turn in a folder of its own."""

    def __init__(self, folder, url):
        self.project = folder / "project"
        self.project.mkdir(parents=True)
        self.environment = os.environ | {"GRAPHCODER_HOME": str(folder / "home")}
        self.first = ["go", "--thread", "t", "--model", "m", "--base-url", url, "--check", "true"]
        self.reported = {}
        self.faults = Counter()

    def start(self, arguments):
        return subprocess.Popen(
            [*COMMAND, *arguments, "--yes", "--output-format", "stream-json"],
            cwd=self.project,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
        )

    def run(self, kill_after=None):
        """Returns how the run ended, and its seconds since the thread was announced."""
        arguments, self.first = self.first or ["resume", "t"], None
        with self.start(arguments) as process:
            process.stdout.readline()
            started = time.monotonic()
            if kill_after is not None:
                threading.Timer(kill_after, process.kill).start()
            lines = [line for line in process.stdout if line.endswith("\n")]
        events = list(map(json.loads, lines))
        self.reported |= {e["call_id"]: e["output"] for e in events if e["type"] == "tool_finished"}
        for number in range(ROUNDS):
            path = self.project / f"{number}.txt"
            self.faults["half-written files"] += path.exists() and path.read_text() != content(
                number
            )
        status = events[-1].get("status") if events else None
        return status or (
            "killed" if process.returncode < 0 else "failed"
        ), time.monotonic() - started

    def audit(self, status):
        shown = subprocess.run(
            [*COMMAND, "threads", "show", "t", "--output-format", "json"],
            env=self.environment,
            capture_output=True,
        )
        self.faults["lost threads"] += status != "done" or shown.returncode != 0
        messages = json.loads(shown.stdout)["messages"] if shown.returncode == 0 else []
        made = {c["call_id"]: c["tool"] for m in messages for c in m.get("calls", [])}
        results = {m["call_id"]: m["text"] for m in messages if m["role"] == "tool"}
        # A read has no effect, so after a kill it may simply be done again.
        finished = {key: text for key, text in self.reported.items() if made.get(key) != "LS"}
        self.faults["lost results"] += sum(
            results.get(key) != text for key, text in finished.items()
        )
        log = (self.project / "log").read_text().split()
        self.faults["repeated effects"] += len(log) - len(set(log))
        self.faults["stray files"] += len(list(self.project.glob(".*")))
        self.faults["outcome unknown"] += sum(
            "Outcome unknown" in text for text in results.values()
        )


def measure(kills, seed):
    chance, totals = random.Random(seed), Counter()
    with tempfile.TemporaryDirectory() as name, Provider() as provider:
        provider.when("You are graphcoder", next_reply)
        provider.when("You are the reviewer", say("VERDICT: APPROVE"))
        _, seconds = Trial(Path(name, "timing"), provider.url).run()
        while totals["kills"] < kills:
            totals["turns"] += 1
            trial = Trial(Path(name, str(totals["turns"])), provider.url)
            status, left = "killed", min(KILLS_A_TURN, kills - totals["kills"])
            while status == "killed":
                status, _ = trial.run(chance.uniform(0, seconds * 0.6) if left else None)
                totals["kills"] += status == "killed"
                left -= status == "killed"
            trial.audit(status)
            totals.update(trial.faults)
        totals["lost threads"] += len(provider.rejections)
    return totals


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--histories", type=int, default=1000)
    options = parser.parse_args()
    totals = measure(options.kills, options.seed)
    for name in ("kills", "turns", "outcome unknown", *FAULTS):
        print(f"{name}: {totals[name]}", flush=True)
    with tempfile.TemporaryDirectory() as name, Provider() as provider:
        seeds = range(options.seed, options.seed + options.histories)
        played = histories.measure(Path(name).resolve(), provider, seeds)
    for name in ("histories", "with hooks", "with subagents", "kills", *histories.FAULTS):
        print(f"{name}: {played[name]}")
    return any(totals[name] for name in FAULTS) or any(played[name] for name in histories.FAULTS)


if __name__ == "__main__":
    sys.exit(main())
