"""Sets up hooks that are real shell commands."""

import json
import shlex


def answer(**output):
    """A command that prints this JSON."""
    return f"echo {shlex.quote(json.dumps(output))}"


def specific(**fields):
    return answer(hookSpecificOutput=fields)


class Hooks:
    """The user's settings, with a log outside the project of what each hook was given."""

    def __init__(self, home):
        home.mkdir(exist_ok=True)
        self.settings = {"hooks": {}}
        self.log = home.parent / "hooks.log"
        self._file = home / "config.toml"

    def add(self, event, command="true", matcher=None, **handler):
        handler |= {"type": "command", "command": f"cat >> {self.log}; {command}"}
        group = {"matcher": matcher, "hooks": [handler]}
        self.settings["hooks"].setdefault(event, []).append(group)
        self.set()

    def set(self, **settings):
        self.settings |= settings
        self._file.write_text(json.dumps(self.settings))

    def inputs(self, key=None):
        lines = self.log.read_text().splitlines() if self.log.exists() else []
        return [json.loads(line).get(key) if key else json.loads(line) for line in lines]
