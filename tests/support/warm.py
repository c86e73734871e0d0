"""Runs the command in a fork of a process that has done the imports, which take over a second.

Each run is still a process of its own, and starts at `main`. Tests of start-up, signals and
terminals launch the command from scratch.
"""

import functools
import gc
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_STREAMS = ("stdin", "stdout", "stderr")


def run(arguments, cwd, input, env=os.environ, kill_after=None):
    with tempfile.TemporaryDirectory() as name:
        folder, server = Path(name), _server()
        for stream in _STREAMS:
            (folder / stream).write_text(input if stream == "stdin" else "")
        job = {"arguments": arguments, "cwd": str(cwd), "env": dict(env), "folder": name}
        job["kill_after"] = kill_after
        try:
            print(json.dumps(job, default=str), file=server.stdin, flush=True)
            code = int(server.stdout.readline())
        except BaseException:
            # After a timeout its answer would reach the next test.
            server.kill()
            _server.cache_clear()
            raise
        output = [(folder / stream).read_text() for stream in _STREAMS[1:]]
        return subprocess.CompletedProcess(arguments, code, *output)


@functools.cache
def _server():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-m", "tests.support.warm"]
    return subprocess.Popen(command, cwd=Path(__file__).parents[2], text=True, **pipes)


def _exit_code(child, kill_after):
    deadline = time.monotonic() + (kill_after or 0)
    while not (ended := os.waitpid(child, 0 if kill_after is None else os.WNOHANG))[0]:
        if time.monotonic() >= deadline:
            os.kill(child, signal.SIGKILL)
        time.sleep(0.001)
    return os.waitstatus_to_exitcode(ended[1])


def _serve():
    import graphcoder.batch.local
    import graphcoder.cli.one_shot
    import graphcoder.threads.undo
    import graphcoder.ui.batch  # noqa: F401
    from graphcoder.cli.main import main

    gc.freeze()
    for line in os.fdopen(os.dup(0)):
        job = json.loads(line)
        if child := os.fork():
            print(_exit_code(child, job["kill_after"]), flush=True)
            continue
        for number, stream in enumerate(_STREAMS):
            flags = os.O_WRONLY if number else os.O_RDONLY
            os.dup2(os.open(Path(job["folder"], stream), flags), number)
        os.environ.clear()
        os.environ.update(job["env"])
        os.chdir(job["cwd"])
        sys.argv[1:] = job["arguments"]
        sys.exit(main())


if __name__ == "__main__":
    _serve()
