"""Shows whether ordinary work notices the default sandbox, and what it and undo's record cost.

Run it as `uv run python -m benchmarks.sandbox work|command|install`. `work` and `install` download
packages. Each takes a new home folder, and `--without bwrap nsenter` gives the weaker sandboxes.
"""

import argparse
import asyncio
import hashlib
import json
import os
import shutil
import statistics
import tempfile
import threading
import time
import zipfile
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from graphcoder import Options
from graphcoder.graph.setup import policy_of, set_up
from graphcoder.policy.shell.script import programs_of
from graphcoder.tools.base import ToolContext
from graphcoder.tools.shell import BASH
from graphcoder.workspace.cleanup import remove_tree
from graphcoder.workspace.recording.recorder import Recorder
from graphcoder.workspace.snapshots.history import Snapshots
from tests.support.agent import Agent
from tests.support.provider import Provider, call, say
from tests.support.repositories import commit, fill, git
from tests.support.sandboxes import pretend_missing

FILES = 80_000
COMMIT = "git add -A && git -c user.name=T -c user.email=t@example.com commit -qm work"
LOADS_DOTENV = """import dotenv, os
def test_it():
    dotenv.load_dotenv(".env")
    assert os.environ["COLOUR"] == "teal"
"""
PROJECTS = {
    "uv": (
        {"test_it.py": LOADS_DOTENV},
        "uv init -q --lib --name demo && uv add -q pytest python-dotenv",
        "uv run pytest -q && uv build -q",
        "uv tool run -q pyflakes test_it.py",
    ),
    "pip": (
        {"test_it.py": LOADS_DOTENV},
        "python3 -m venv .venv && .venv/bin/pip install -q pytest python-dotenv",
        ".venv/bin/pytest -q",
    ),
    "npm": (
        {"app.js": "require('express')().get('/', (_, r) => r.send('up')).listen(8931)"},
        "npm init -y && npm install express esbuild",
        "npx esbuild app.js --bundle --platform=node --outfile=dist/app.js",
        "node dist/app.js >/dev/null 2>&1 & echo $! > dist/pid",
        "curl -fs --retry 9 --retry-connrefused localhost:8931 && kill $(cat dist/pid)",
    ),
    "cargo": ({}, "cargo init -q --name demo && cargo add -q tiny", "cargo build && cargo test -q"),
    "go": (
        {"main.go": 'package main\nimport _ "example.com/tiny"\nfunc main() {}\n'},
        "go mod init demo && go mod tidy",
        "go build -o dist/demo . && go test ./...",
    ),
}
IGNORED = ".env\n.venv\nnode_modules\ndist\ntarget\n__pycache__\n"


def publish(folder: Path) -> None:
    """Serve one crate and one Go module on the loopback, and name that as the user's index."""
    handler = partial(SimpleHTTPRequestHandler, directory=(index := folder / "index"))
    SimpleHTTPRequestHandler.log_message = lambda *_: None
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url, module = f"http://127.0.0.1:{server.server_port}", "example.com/tiny"
    manifest = '[package]\nname = "tiny"\nversion = "1.0.0"\n'
    fill(index / "tiny-1.0.0", {"Cargo.toml": manifest, "src/lib.rs": ""})
    fill(index / f"{module}@v1.0.0", {"go.mod": f"module {module}\n", "a.go": "package tiny\n"})
    crate = Path(shutil.make_archive(str(index / "tiny"), "gztar", index, "tiny-1.0.0"))
    entry = {"name": "tiny", "vers": "1.0.0", "deps": [], "features": {}, "yanked": False}
    entry["cksum"] = hashlib.sha256(crate.read_bytes()).hexdigest()
    download = {"dl": f"{url}/{{crate}}.tar.gz"}
    fill(index, {"config.json": json.dumps(download), "ti/ny/tiny": json.dumps(entry)})
    versions = {"list": "v1.0.0\n", "v1.0.0.info": '{"Version": "v1.0.0"}'}
    fill(index / module / "@v", versions | {"v1.0.0.mod": f"module {module}\n"})
    with zipfile.ZipFile(index / module / "@v/v1.0.0.zip", "w") as archive:
        for path in (index / f"{module}@v1.0.0").iterdir():
            archive.write(path, path.relative_to(index))
    source = f'[source]\ncrates-io.replace-with = "own"\nown.registry = "sparse+{url}/"\n'
    fill(folder, {".cargo/config.toml": source})
    os.environ.update(GOPROXY=url, GOSUMDB="off")


def work(folder: Path, names: list[str]) -> None:
    """Do each project's work in auto mode, at a repository's top, in a subfolder or a worktree."""
    publish(folder)
    for index, name in enumerate(names or PROJECTS):
        files, *commands = PROJECTS[name]
        commit(top := folder / name, {".gitignore": IGNORED})
        git(top, "worktree", "add", "-q", str(folder / f"{name}-linked"))
        root = (top, top / "package", folder / f"{name}-linked")[index % 3]
        fill(root, files | {".env": "COLOUR=teal\n"})
        with Provider() as provider:
            agent = Agent(provider, root)
            agent.thread = name
            steps = [call("Bash", command=each, timeout=600_000) for each in (*commands, COMMIT)]
            provider.script(*steps, say("Done."))
            result = agent.run("Go.", yes=False, permission_mode="auto", review=False)
        ended = agent.seen("tool_finished")
        noticed = [each.output for each in ended if not each.ok or "sandbox" in each.output]
        print(f"{root.relative_to(folder)}: {result.status}, {len(ended)} commands", *noticed)


def seconds(root: Path, command: str, *, guarded: bool) -> float:
    """Time a command from the tool's start until its changes are stored, if it is `guarded`."""
    options = Options(workspace=root, model="m", sandbox=None if guarded else False)
    policy = policy_of(set_up(options, None)[0])
    recorder = Recorder(Snapshots(root, "t"), policy.workspace, 2000, programs_of)
    context = ToolContext(policy.workspace, "t", sandbox=policy.sandbox(), folder=root)
    context = replace(context, recorder=recorder if guarded else None)

    async def timed(text: str) -> float:
        began, start = time.perf_counter(), recorder.end()
        result = await BASH.run(BASH.arguments(command=text, timeout=600_000), context)
        if recorder.has_news(start):
            recorder.collect(start, after_call=True, is_running=False)
        assert result.ok, result.content
        return time.perf_counter() - began

    asyncio.run(timed("true"))
    time.sleep(0.05)  # As a model takes its time, so the next supervisor is ready.
    return asyncio.run(timed(command))


def compare(root: Path, command: str, rounds: int) -> None:
    pairs = [[seconds(root, command, guarded=on) for on in (False, True)] for _ in range(rounds)]
    bare, guarded = (1000 * statistics.median(times) for times in zip(*pairs, strict=True))
    print(f"{command}: {bare:,.1f} ms bare, {guarded:,.1f} ms guarded (medians of {rounds})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["work", "command", "install"])
    parser.add_argument("projects", nargs="*")
    parser.add_argument("--without", nargs="*", default=[])
    given = parser.parse_args()
    pretend_missing(pytest.MonkeyPatch(), *given.without)
    os.environ.setdefault("RUSTUP_HOME", str(Path.home() / ".rustup"))
    # In a temporary folder, everything would be writable.
    folder = Path(tempfile.mkdtemp(dir=Path.home())).resolve()
    os.environ.update(HOME=str(folder), GRAPHCODER_HOME=str(folder / ".graphcoder-home"))
    root = folder / "project"
    try:
        if given.what == "work":
            work(folder, given.projects)
        elif given.what == "command":
            commit(root, {"README": ""})
            fill(root, {f"{n // 400}/{n // 20}/{n}.py": "" for n in range(FILES)})
            compare(root, "true", 40)
            compare(root, "date +%N > 0/0/0.py", 40)
        else:
            fill(root, {"package.json": '{"dependencies": {"express": "5", "eslint": "9"}}'})
            seconds(root, "npm install --no-audit", guarded=False)
            compare(root, "rm -rf node_modules ~/.npm/_cacache && npm install --no-audit", 5)
            compare(root, "rm -rf node_modules && npm install --no-audit --offline", 5)
    finally:
        remove_tree(folder)


if __name__ == "__main__":
    main()
