"""Gives one task to one agent, and measures what happens."""

import difflib
import os
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

from benchmarks.evaluation import folders, judge, sandbox
from benchmarks.evaluation.agents import Graphcoder, Mini
from benchmarks.evaluation.task import Task


def attempt(
    task: Task,
    agent: Graphcoder | Mini,
    transcripts: Path,
    shared: tuple[Path, ...],
    server_pid: int | None,
) -> dict:
    kept = transcripts / task.id
    kept.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        scratch = Path(temporary).resolve()
        folder, data = scratch / "project", scratch / "data"
        data.mkdir()
        folders.create(task, folder)
        before = folders.contents(folder)
        launch = agent.launch(task.text, folder, data)
        box = sandbox.Sandbox(scratch, launch.readable, launch.writable + shared, (transcripts,))
        server_start, start = _cpu_seconds(server_pid), time.monotonic()
        with (kept / "stdout").open("w") as stdout, (kept / "stderr").open("w") as stderr:
            ending = box.run(
                launch.command,
                cwd=launch.cwd,
                variables=launch.variables,
                timeout=agent.settings.timeout,
                stdout=stdout,
                stderr=stderr,
            )
        wall_seconds = time.monotonic() - start
        server_seconds = _cpu_seconds(server_pid) - server_start
        outcome = agent.outcome(kept / "stdout", data)
        after = folders.contents(folder)
    (kept / "changes.diff").write_text(_diff(before, after), encoding="utf-8")
    fault = judge.fault(task, before, after, outcome.answer)
    return {
        "passed": fault is None,
        "fault": fault,
        **asdict(outcome),
        **({"status": "timeout", "claimed": False} if ending.timed_out else {}),
        "changed_files": folders.changed(before, after),
        "wall_seconds": round(wall_seconds, 1),
        "agent_cpu_seconds": ending.cpu_seconds and round(ending.cpu_seconds, 1),
        "server_cpu_seconds": round(server_seconds, 1) if server_pid else None,
        "sandboxed": sandbox.available(),
    }


def _cpu_seconds(pid: int | None) -> float:
    if pid is None:
        return 0
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        sys.exit(f"/proc has no process {pid}. Give the running server's id as --server-pid.")
    user, system = fields[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def _diff(before: dict[str, bytes], after: dict[str, bytes]) -> str:
    lines = []
    for path in folders.changed(before, after):
        old = before.get(path, b"").decode(errors="replace").splitlines()
        new = after.get(path, b"").decode(errors="replace").splitlines()
        lines += difflib.unified_diff(old, new, f"a/{path}", f"b/{path}", lineterm="")
    return "".join(f"{line}\n" for line in lines)
