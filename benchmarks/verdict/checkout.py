"""A repository's clone and environment, in which changes are laid out, tested and verified."""

import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.verdict.repositories import COVERAGE_FILE

SUITE_SECONDS = 120
LONGEST_SECONDS = 900
_OURS = (".venv", "node_modules", ".measured", "__pycache__")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


class Run(NamedTuple):
    exit_code: int | None
    """None after a timeout."""
    stdout: str
    stderr: str
    seconds: float

    @property
    def passed(self):
        return self.exit_code == 0


class Checkout:
    """A change is a dict from path to new text, or to None for a file that is deleted."""

    def __init__(self, repository, cache):
        self.repository = repository
        self.cache = cache
        self.folder = cache / "checkouts" / repository.short_name
        self._written_at = 0

    def set_up(self, clones=None):
        """Clone the repository and install its environment, unless that is done."""
        if not self.folder.exists():
            origin = _origin(self.repository.name, clones)
            subprocess.run(["git", "clone", "--quiet", origin, self.folder], check=True)
        if (ready := self.folder / ".git/installed").exists():
            return
        (self.folder / ".git/info").mkdir(exist_ok=True)
        (self.folder / ".git/info/exclude").write_text("\n".join(_OURS) + "\n")
        if not (run := self._run(self.repository.install, LONGEST_SECONDS)).passed:
            raise SystemExit(f"Cannot set up {self.repository.name}:\n{run.stderr[-2000:]}")
        ready.touch()

    def git(self, *arguments):
        output = subprocess.check_output(["git", *arguments], cwd=self.folder)
        return output.decode(errors="surrogateescape")

    def text(self, commit, path):
        """Return the file as that commit has it, or None."""
        is_file = " blob " in self.git("ls-tree", commit, "--", path)
        return self.git("cat-file", "blob", f"{commit}:{path}") if is_file else None

    def lay_out(self, commit, change):
        """Check out the commit, and leave the change uncommitted in the working files."""
        # Python trusts its bytecode if a file keeps its size and its time in whole seconds.
        time.sleep(max(0, self._written_at + 1 - time.monotonic()))
        self.git("checkout", "--quiet", "--force", "--detach", commit)
        self.git("clean", "--quiet", "--force", "-d")
        for path, text in change.items():
            file = self.folder / path
            if text is None:
                file.unlink(missing_ok=True)
            else:
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(text.encode(errors="surrogateescape"))
        self._written_at = time.monotonic()

    def run_suite(self, seconds=SUITE_SECONDS):
        return self._run(self.repository.suite, seconds)

    def coverage(self):
        """Return for each source file whether the statement that starts on each line is run."""
        report = self.folder / COVERAGE_FILE
        report.parent.mkdir(exist_ok=True)
        report.unlink(missing_ok=True)
        run = self._run(self.repository.coverage, LONGEST_SECONDS)
        if not report.exists():
            raise SystemExit(f"Cannot measure coverage in {self.folder}:\n{run.stderr[-2000:]}")
        data = json.loads(report.read_text())
        files = _coverage_py(data) if "files" in data else _istanbul(data, self.folder)
        return {path: lines for path, lines in files if self.repository.is_source(path)}

    def verify(self):
        command = [str(Path(sys.executable).with_name("graphcoder")), "verify"]
        command += ["--output-format", "json"]
        if not self.repository.is_detected:
            command += ["--check", self.repository.suite]
        return self._run(shlex.join(command), LONGEST_SECONDS)

    def _run(self, command, seconds):
        own = ("GRAPHCODER_", "PYTEST_", "VIRTUAL_ENV", "PYTHONPATH")
        environment = {key: value for key, value in os.environ.items() if not key.startswith(own)}
        started = time.monotonic()
        with subprocess.Popen(
            command,
            shell=True,
            cwd=self.folder,
            env={**environment, "GRAPHCODER_HOME": str(self.cache / "home")},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            errors="replace",
            start_new_session=True,
        ) as process:
            try:
                output = [_COLOUR.sub("", text) for text in process.communicate(timeout=seconds)]
            except subprocess.TimeoutExpired:
                return Run(None, "", "timed out", seconds)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        return Run(process.returncode, *output, time.monotonic() - started)


def _origin(name, clones):
    if not clones:
        return f"https://github.com/{name}.git"
    owner, short_name = name.split("/")
    for place in (name, short_name, f"{short_name}.git", f"{owner}+{short_name}/repo"):
        if (clones / place).is_dir():
            return clones / place
    raise SystemExit(f"{clones} has no clone of {name}. Put one in {clones / short_name}.")


def _coverage_py(data):
    for path, file in data["files"].items():
        missed = dict.fromkeys(file["missing_lines"], False)
        yield path, missed | dict.fromkeys(file["executed_lines"], True)


def _istanbul(data, root):
    for path, file in data.items():
        lines = {}
        for number, place in file["statementMap"].items():
            line = place["start"]["line"]
            lines[line] = lines.get(line, False) or file["s"][number] > 0
        yield os.path.relpath(path, root), lines
