"""After random changes by the agent and by the user, undo takes back just the agent's."""

import random
import shutil

import pytest

from graphcoder.workspace.undo.merge import merge
from tests.support.provider import call, say
from tests.support.repositories import commit, fill, tree

SHARED = ("shared/lf.txt", "shared/crlf.txt", "wide.txt")
FORMS = [("\n", "utf-8"), ("\r\n", "latin-1"), ("\r\n", "utf-16")]


class Story:
    """Shared files are rows of slots, each one side's own. Other files are wholly one side's."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.slots = {name: [[f"é {name} {n}"] for n in range(12)] for name in SHARED}
        self.files = {
            f"{side}/{n}": f"{side} {n}".encode() for side in ("agent", "user") for n in "ab"
        }
        self.executable = set()

    def change(self, side, number):
        pick = self.random.choice
        if self.random.random() < 0.5:
            # Slots that nobody changes lie between the two sides' slots.
            slot = pick(range(0 if side == "agent" else 2, 12, 4))
            lines = [f"{side} {number} {n}" for n in range(pick([0, 1, 1, 3]))]
            return "slot", pick(SHARED), (slot, lines)
        name = f"{side}/{pick(['a', 'b', 'c', 'deep/d'])}"
        return pick(["write", "write", "delete", "chmod"]), name, self.random.randbytes(20)

    def apply(self, kind, name, value):
        if kind == "slot":
            self.slots[name][value[0]] = value[1]
        elif kind == "write":
            self.files[name] = value
        elif kind == "delete":
            self.files.pop(name, None)
            self.executable.discard(name)
        elif name in self.files:
            self.executable ^= {name}

    def content(self):
        shared = {
            name: "".join(line + end for slot in self.slots[name] for line in slot).encode(encoding)
            for name, (end, encoding) in zip(SHARED, FORMS, strict=True)
        }
        return shared | self.files

    def save(self, folder, name):
        (folder / name).unlink(missing_ok=True)
        if name in self.content():
            fill(folder, {name: self.content()[name]})
            (folder / name).chmod(0o755 if name in self.executable else 0o644)


def files_of(folder):
    return {name: value for name, value in tree(folder).items() if value}


@pytest.mark.parametrize("seed", range(25))
def test_undo_restores_the_agents_changes_and_keeps_the_users(agent, project, tmp_path, seed):
    actual, expected = Story(seed), Story(seed)
    (commit if seed % 2 else fill)(project, actual.content())
    staging, only_user = tmp_path / "staging", tmp_path / "only-user"
    for folder in (project, only_user):
        for name in actual.content():
            actual.save(folder, name)

    def user_works(number):
        for again in range(actual.random.choice([0, 1, 2])):
            change = actual.change("user", f"{number}.{again}")
            for story, folder in ((actual, project), (expected, only_user)):
                story.apply(*change)
                story.save(folder, change[1])

    def step(request):
        number = len(request.body["messages"])
        user_works(number)
        change = actual.change("agent", number)
        actual.apply(*change)
        shutil.rmtree(staging, ignore_errors=True)
        actual.save(staging, name := change[1])
        copy = f"mkdir -p $(dirname {name}); cp -p {staging / name} {name}"
        return call(
            "Bash", command=f": {number}; rm -f {name}; [ ! -e {staging / name} ] || {{ {copy}; }}"
        )

    agent.provider.script(*[step] * 8, say("Done."))
    assert agent.run("go", review=False).status == "done"
    user_works("afterwards")
    mixed = files_of(project)
    agent.undo()
    assert files_of(project) == files_of(only_user)
    agent.redo()
    assert files_of(project) == mixed


@pytest.mark.parametrize(
    ("base", "one", "other", "merged"),
    [
        (b"a\nb\n", b"A\nb\n", b"a\nB\n", b"A\nB\n"),
        (b"a\rb\r", b"A\rb\r", b"a\rb\rc", b"A\rb\rc"),
        (b"a\nb\nc\n", b"A\nb\nc\n", b"A\nb\nC\n", b"A\nb\nC\n"),
        (b"a\n", b"A\n", b"B\n", None),
        (b"a\n", b"a\nb\n", b"a\nc\n", None),
        (b"a\nb\n", b"", b"a\nx\nb\n", None),
        (b"a\n", b"a", b"a\nb\n", None),
        (b"\0\n1\n2\n", b"\0\nx\n2\n", b"\0\n1\ny\n", None),
    ],
)
def test_a_merge_never_guesses(base, one, other, merged):
    assert merge(base, one, other) == merge(base, other, one) == merged
