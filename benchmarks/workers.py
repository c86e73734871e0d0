"""Runs a batch on two workers with aegra, PostgreSQL and Redis, and kills one of them midway.

    uv run python -m benchmarks.workers ENV/bin/graphcoder

ENV is the workers' environment, as in docs/scale.md. `redis-server` and PostgreSQL must be
installed; the benchmark starts its own on loopback.
"""

import argparse
import secrets
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks import backlog
from tests.support import postgres
from tests.support.processes import eventually, free_port
from tests.support.provider import Provider


@contextmanager
def running(command, log, ready, **options):
    with (
        log.open("wb") as file,
        subprocess.Popen(command, stdout=file, stderr=file, cwd=log.parent, **options) as process,
    ):
        try:
            eventually(lambda: ready in log.read_text() or process.poll() is not None, seconds=180)
            assert process.poll() is None and ready in log.read_text(), log.read_text()
            yield process
        finally:
            process.terminate()


def lines_in(path):
    return path.read_bytes().count(b"\n") if path.exists() else 0


def trial(arguments, folder, stack):
    provider, database = stack.enter_context(Provider()), stack.enter_context(postgres.serving())
    backlog.script(provider)
    source, tasks = backlog.make_backlog(folder, arguments.tasks)
    redis_port, ports = free_port(), [free_port(), free_port()]
    redis = ["redis-server", "--bind", "127.0.0.1", "--port", str(redis_port), "--save", ""]
    stack.enter_context(running(redis, folder / "redis.log", "Ready to accept"))
    token = {"GRAPHCODER_API_TOKEN": secrets.token_hex(32)}
    stores = {"DATABASE_URL": database.url, "REDIS_URL": f"redis://127.0.0.1:{redis_port}/0"}

    def start_worker(number):
        command = [arguments.program.absolute(), "worker", "--port", str(ports[number])]
        command += ["--jobs", str(arguments.jobs), "--repositories", source]
        command += ["--model", "scripted", "--base-url", provider.url]
        command += ["--sandbox", "--permission-mode", "acceptEdits"]
        variables = backlog.environment(folder / f"home{number}") | token | stores
        log = folder / f"worker{number}.log"
        return stack.enter_context(running(command, log, "Serving at", env=variables))

    workers = [start_worker(0), start_worker(1)]
    output, began = folder / "results.jsonl", time.monotonic()
    command = [sys.executable, "-m", "graphcoder", "batch", tasks, "--output", output]
    command += ["--server", f"http://127.0.0.1:{ports[0]}"]
    variables = backlog.environment(folder / "home") | token
    batch = stack.enter_context(running(command, folder / "batch.log", "", env=variables))
    eventually(lambda: lines_in(output) >= arguments.tasks // 2 or batch.poll(), seconds=600)
    workers[1].kill()
    killed_at = lines_in(output)
    code, seconds, load = batch.wait(), time.monotonic() - began, backlog.load()

    results, good = backlog.count_good(source, output)
    again = "count(*) FILTER (WHERE execution_params ? '_retry_count')"
    [(runs, repeated)] = database.sql(f"SELECT count(*), {again} FROM runs")
    print(
        f"{arguments.tasks} tasks in {seconds:.0f} s, exit code {code}, load average {load}\n"
        f"a worker was killed after {killed_at} results; {repeated} tasks were run again\n"
        f"{runs} runs on the server, {results} results, {good} verified and applied"
    )
    if code:
        print(
            (folder / "batch.log").read_text()[-3000:], (folder / "worker0.log").read_text()[-3000:]
        )
    return good == results == arguments.tasks and repeated > 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="graphcoder, in an environment with aegra")
    parser.add_argument("--tasks", type=int, default=100)
    parser.add_argument("--jobs", type=int, default=8, help="for each worker")
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        has_passed = trial(parser.parse_args(), Path(name), stack)
    sys.exit(0 if has_passed else 1)


if __name__ == "__main__":
    main()
