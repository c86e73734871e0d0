"""Runs an agent on small coding tasks, and judges each by a check that the agent does not see.

    uv run python -m benchmarks.evaluation --model NAME --output results.jsonl
    uv run python -m benchmarks.evaluation --report results.jsonl

The same command carries on where it stopped. Each task has a fresh GRAPHCODER_HOME, unless you
set one. The model's commands are not checked: install bubblewrap to confine them.
"""

import argparse
import shutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import filelock

from benchmarks.evaluation import judge, results, sandbox
from benchmarks.evaluation.agents import Graphcoder, Mini, Settings
from benchmarks.evaluation.attempt import attempt
from benchmarks.evaluation.halves import HALVES


def parse(arguments):
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.evaluation",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--agent", choices=["graphcoder", "mini"], default="graphcoder")
    add("--model", help="any name that the agent takes")
    add("--base-url", metavar="URL", help="an OpenAI-compatible endpoint; its key is LLM_API_KEY")
    add("--half", choices=[*HALVES, "all"], default="all")
    add("--task", action="append", default=[], metavar="ID", help="only this task; repeatable")
    add("--steps", type=int, default=10, help="the most model calls a task (default: 10)")
    add("--timeout", type=float, default=1800, metavar="SECONDS", help="a task (default: 1800)")
    add("--output", type=Path, metavar="FILE.jsonl", help="transcripts go in FILE.transcripts")
    add("--server-pid", type=int, metavar="PID", help="count this server's CPU time too (Linux)")
    add("--share", type=Path, action="append", default=[], metavar="DIR", help="keep it writable")
    add("--mini", default="mini", metavar="PATH", help="mini-swe-agent's command")
    add("--mini-config", choices=["mini.yaml", "mini_textbased.yaml"], default="mini.yaml")
    add("--validate", action="store_true", help="try each check before and after its solution")
    add("--report", type=Path, nargs="+", metavar="FILE", help="print a table of these results")
    options = parser.parse_args(arguments)
    if not (options.validate or options.report or (options.model and options.output)):
        parser.error("give --model and --output, or --validate, or --report")
    if options.steps < 1 or not options.timeout > 0:
        parser.error("--steps and --timeout must be above 0")
    for folder in options.share:
        if not folder.is_dir():
            parser.error(f"--share takes a folder that exists, and {folder} is not one")
    return options


def chosen_tasks(half, ids):
    tasks = [(name, task) for name in HALVES if half in (name, "all") for task in HALVES[name]]
    if unknown := set(ids) - {task.id for _, task in tasks}:
        sys.exit(f"No task {', '.join(sorted(unknown))} in --half {half}. --validate lists them.")
    return [(name, task) for name, task in tasks if not ids or task.id in ids]


def chosen_agent(options):
    config = options.mini_config if options.agent == "mini" else None
    settings = Settings(
        options.agent, options.model, options.base_url, options.steps, options.timeout, config
    )
    if options.agent == "graphcoder":
        return Graphcoder(settings)
    if not (program := shutil.which(options.mini)):
        sys.exit(f"No command {options.mini}. Install mini-swe-agent, and name it with --mini.")
    return Mini(settings, Path(program).resolve())


def validate(tasks):
    flaws = 0
    for half, task in tasks:
        flaw = judge.flaw(task)
        flaws += flaw is not None
        print(f"{half} {task.id}: {flaw or 'fails before, passes after'}", flush=True)
    return 1 if flaws else 0


def finished_rows(output, settings):
    rows = results.read(output) if output.exists() else []
    for row in rows:
        for name, value in settings.items():
            if (earlier := row["settings"].get(name)) != value:
                sys.exit(f"{output} was run with {name} {earlier}, not {value}. Name another file.")
    return rows


def revision():
    command = ["git", "describe", "--always", "--dirty"]
    done = subprocess.run(command, cwd=sandbox.CHECKOUT, capture_output=True, text=True)
    return done.stdout.strip() or None


def run(tasks, options):
    agent = chosen_agent(options)
    settings = asdict(agent.settings)
    rows = finished_rows(options.output, settings)
    transcripts = options.output.resolve().with_suffix(".transcripts")
    shared = tuple(folder.resolve() for folder in options.share)
    if not sandbox.available():
        print("Without bubblewrap, the model's commands run unconfined.", file=sys.stderr)
    for half, task in tasks:
        if any(row["task"] == task.id for row in rows):
            continue
        row = {"task": task.id, "half": half, "kind": task.kind, "revision": revision()}
        row |= attempt(task, agent, transcripts, shared, options.server_pid)
        # A wrong key or a stopped server says nothing about the agent.
        if not (row["requests"] or row["changed_files"] or row["status"] == "timeout"):
            sys.exit(f"No reply from the model, so nothing is scored. See {transcripts / task.id}.")
        rows.append(row | {"settings": settings})
        results.write(options.output, rows)
        verdict = "passed" if row["passed"] else "failed"
        print(f"{task.id}: {verdict}, {row['status']}, {row['wall_seconds']} s", file=sys.stderr)
    print(results.table([options.output]))


def main(arguments=None):
    options = parse(arguments)
    if options.report:
        print(results.table(options.report))
        return 0
    tasks = chosen_tasks(options.half, options.task)
    if options.validate:
        return validate(tasks)
    try:
        with filelock.FileLock(f"{options.output}.lock", timeout=0):
            run(tasks, options)
    except filelock.Timeout:
        sys.exit(f"Another run is writing {options.output}. Wait for it, or name another file.")
    except KeyboardInterrupt:
        print("Stopped. The same command carries on.", file=sys.stderr)
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
