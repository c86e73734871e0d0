"""Runs a command within a time limit, and writes down the CPU time of its process tree.

It runs inside the sandbox, because bubblewrap does not hand its children's times on.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

SECONDS_TO_STOP = 15


def main(record: str, limit: str, *command: str) -> None:
    # A background job inherits an ignored SIGINT, and would pass that on.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen(command, start_new_session=True)
    timed_out = False
    try:
        process.wait(float(limit))
    except subprocess.TimeoutExpired:
        timed_out = True
        # As after Ctrl-C, the agent can still say what it spent.
        process.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(SECONDS_TO_STOP)
    finally:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    times = os.times()
    cpu_seconds = times.children_user + times.children_system
    Path(record).write_text(json.dumps({"timed_out": timed_out, "cpu_seconds": cpu_seconds}))


if __name__ == "__main__":
    main(*sys.argv[1:])
