"""Random histories of one turn: commands, edits, git, hooks, subagents, a user at work, and kills.

Afterwards the turn is undone. The files must then be those of a twin folder in which only the user
has worked, and git's state must be as it was.
"""

import json
import os
import random
import shutil
import subprocess
import threading
from collections import Counter

from tests.support import warm
from tests.support.provider import call, say
from tests.support.repositories import IDENTITY, commit, fill, git, git_state, tree

FAULTS = ("lost bytes of the user's", "inexact undos", "inexact redos", "failed runs")
SLOTS = 8
NAMES = ("a.py", "src/b.py", "src/deep/c.py", "new.py", "data/rows.csv", "data/new", "notes.local")
FOLDERS = ("src", "data", "lib", "src/deep")
COMMANDS = (
    "echo {n} > {file}",
    "echo {n} >> {file}; sleep 0.03; echo {n} >> {other}",
    "mkdir -p {folder}/made{n}; cp {file} {folder}/made{n}/copy",
    "mv {file} {other}",
    "rm -f {file}; ln -s nowhere {file}; rm {file}",
    "chmod 700 {file} {folder}",
    "rm -rf {folder}",
    "mv {folder} moved{n}",
    "rm -f {file}; mkdir -p {file}/inner",
    "cp env.example .env",
    "sed -i 's/^agent {slot}.*/agent {slot} {n}/' shared.txt",
    "git add -A; git commit -qm {n}",
    "git add {file}",
    "git reset -q --hard",
    "git reset -q --hard HEAD~1",
    "git clean -qfdx",
    "git stash -qu",
    "git stash drop -q",
    "git switch -qc branch{n}",
    "git branch -D wip; git tag tag{n}",
    "git gc -q --prune=now",
    "rm -rf .git; git init -q",
)
HOOK = {"matcher": "Bash|Write", "hooks": [{"type": "command", "command": "echo ran >> hook.log"}]}


def make_project(folder):
    shared = "".join(f"user {n}\n-\n-\nagent {n}\n-\n-\n" for n in range(SLOTS))
    files = {name: f"{name}\n" for name in NAMES[:3]} | {"env.example": "MODE=\n"}
    commit(folder, files | {"shared.txt": shared, ".gitignore": "data/\n*.local\n.env\n"})
    commit(folder, {"a.py": "second\n"})
    git(folder, "branch", "wip")
    fill(folder, {"a.py": "stashed\n"})
    git(folder, "stash")
    fill(folder, {"src/b.py": "uncommitted\n", "data/rows.csv": "by hand\n", ".env": "MODE=mine\n"})
    fill(folder, {"notes.local": "notes\n"})


class History:
    def __init__(self, folder, template, provider, seed, seconds):
        """Kills come within `seconds` of a launch."""
        self.chance, self.seconds, self.counts = random.Random(seed), seconds, Counter()
        self.folder, self.project, self.twin = folder, folder / "project", folder / "twin"
        for copy in (self.project, self.twin):
            shutil.copytree(template, copy)
        (folder / "home").mkdir()
        self.env = os.environ | IDENTITY | {"HOME": str(folder / "home")}
        self.env["GRAPHCODER_HOME"] = str(folder / "data")
        hooks = {"PostToolUse": [HOOK]} if self.chance.random() < 0.4 else {}
        (folder / "config.json").write_text(json.dumps({"hooks": hooks, "review": False}))
        self.flags = ["--model", "m", "--base-url", provider.url, "--no-planning"]
        self.flags += ["--config", str(folder / "config.json")]
        self.steps = [self.step(number) for number in range(self.chance.randint(3, 6))]
        self.subagents = [self.command(number) for number in (10, 11)]
        self.slots = self.chance.sample(range(SLOTS), SLOTS)
        self.pauses = random.Random(seed)
        self.counts["with hooks"] = bool(hooks)

    def command(self, number):
        pick = self.chance.choice
        names = {"file": pick(NAMES), "other": pick(NAMES), "folder": pick(FOLDERS)}
        text = pick(COMMANDS).format(n=number, slot=pick(range(SLOTS)), **names)
        return call("Bash", command=f": {number}; {text}")

    def step(self, number):
        kind = self.chance.random()
        if kind < 0.15:
            return call("Write", file_path=f"written/{number}.py", content=f"{number}\n" * 2000)
        if kind < 0.27:
            self.counts["with subagents"] = 1
            return call(
                "Task", description="a job", prompt=f"{number}.", subagent_type="general-purpose"
            )
        return self.command(number)

    def reply(self, request):
        """The model never repeats a call. While it thinks, the user edits a file that it shares."""
        done = sum(bool(message.get("tool_calls")) for message in request.body["messages"])
        if self.slots and self.pauses.random() < 0.4:
            self.edit_shared(self.slots.pop())
        steps = self.subagents if "You are a subagent" in request.system else self.steps
        return [*steps, say("Done.")][done]

    def edit_shared(self, slot):
        old, new = f"user {slot}\n", f"user {slot} edited\n"
        if (shared := self.project / "shared.txt").exists() and old in shared.read_text():
            for path in (shared, self.twin / "shared.txt"):
                path.write_text(path.read_text().replace(old, new))

    def save_files(self, over):
        """The user saves new files at any moment, as an editor does: whole, by a rename."""
        number = 0
        while not over.wait(self.pauses.uniform(0.01, 0.15)):
            name = f"mine{(number := number + 1)}{self.pauses.choice(['.md', '.local'])}"
            fill(self.twin, {name: name})
            fill(self.folder, {name: name})
            (self.folder / name).rename(self.project / name)

    def run(self, *arguments, kills=0.0):
        delay = self.chance.uniform(0, self.seconds) if self.chance.random() < kills else None
        done = warm.run(arguments, self.project, "", self.env, kill_after=delay)
        self.counts["kills"] += done.returncode < 0
        return done

    def work(self):
        """Run the turn, and resume it after some kills."""
        done = self.run("run", "Go.", "--thread", "t", "--yes", *self.flags, kills=0.6)
        while done.returncode < 0 and self.chance.random() < 0.7:
            done = self.run("resume", "t", "--yes", *self.flags, kills=0.3)
        self.note("failed runs", done.returncode > 0 and not _is_unknown(done), done.stderr)

    def undo(self):
        while (done := self.run("undo", "t", kills=0.4)).returncode < 0:
            continue
        return done

    def play(self):
        state, over = git_state(self.project), threading.Event()
        user = threading.Thread(target=self.save_files, args=(over,))
        user.start()
        try:
            self.work()
        finally:
            over.set()
            user.join()
        mixed = None if self.counts["kills"] else tree(self.project)
        done = self.undo()
        found, wanted = tree(self.project), tree(self.twin)
        wrong = sorted(name for name in found | wanted if found.get(name, 0) != wanted.get(name, 0))
        wrong_in_git = set(state) ^ set(_readable_state(self.project))
        said = f"{wrong} {wrong_in_git} {done.stdout}{done.stderr}"
        self.note("lost bytes of the user's", any(name in wanted for name in wrong), said)
        is_settled = done.returncode == 0 or _is_unknown(done) or "nothing to undo" in done.stderr
        self.note("inexact undos", wrong or not is_settled or wrong_in_git, said)
        if mixed is not None:
            done = self.run("redo", "t")
            self.note("inexact redos", tree(self.project) != mixed, done.stdout + done.stderr)
        return self.counts

    def note(self, fault, is_found, details):
        if is_found:
            self.counts[fault] += 1
            print(f"{self.folder.name}: {fault}: {details}", flush=True)


def _readable_state(project):
    try:
        return git_state(project)
    except subprocess.CalledProcessError as error:
        return [error.stderr]


def _is_unknown(done):
    """A kill may come before there is a thread."""
    return "There is no thread" in done.stderr


def measure(folder, provider, seeds, seconds=1.0):
    (template := folder / "template").mkdir()
    make_project(template)
    totals, playing = Counter(), []
    for role in ("You are graphcoder", "You are a subagent"):
        provider.when(role, lambda request: playing[-1].reply(request))
    for seed in seeds:
        playing[:] = [
            history := History(folder / f"seed-{seed}", template, provider, seed, seconds)
        ]
        totals.update(history.play() + Counter(histories=1))
        provider.requests.clear()
        shutil.rmtree(history.folder, ignore_errors=True)
    return totals
