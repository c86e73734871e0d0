"""The user's editor and pager. Each takes over the terminal, and blocks until it ends."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from graphcoder.encoding import decode_saved
from graphcoder.environment import command_environment
from graphcoder.errors import GraphcoderError


def edit(text: str, suffix: str) -> str:
    editor = os.environ.get("EDITOR") or os.environ.get("VISUAL") or "vi"
    with tempfile.TemporaryDirectory(prefix="graphcoder-") as folder:
        path = Path(folder, "call" + re.sub(r"[^\w.]", "", suffix)[:20])
        path.write_text(text, encoding="utf-8", errors="replace")
        command = f"{editor} {shlex.quote(str(path))}"
        # Our stdout may be a pipe to a script. The terminal is on stderr.
        done = subprocess.run(command, shell=True, env=command_environment(), stdout=sys.stderr)
        if done.returncode or not path.is_file():
            cause = f"The editor, {editor}, ended with code {done.returncode}."
            raise GraphcoderError(cause, "Nothing was run. EDITOR chooses another.")
        return decode_saved(path.read_bytes())


def page(text: str) -> None:
    pager = os.environ.get("PAGER") or ("less" if shutil.which("less") else "cat")
    environment = command_environment()
    environment["LESS"] = f"{environment.get('LESS', '')} -R"
    subprocess.run(pager, shell=True, env=environment, input=text.encode(errors="replace"))
