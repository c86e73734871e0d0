import json

import pytest

from graphcoder import Options
from graphcoder.graph.setup import policy_of, set_up
from graphcoder.policy.access import Access
from graphcoder.policy.gate import decide
from tests.support.repositories import fill

_KINDS = {"Read": "read", "Grep": "read", "Write": "write", "Edit": "write", "Bash": "run"}


class Gate:
    """The real settings and the real decision. Nothing that it is asked about is run."""

    def __init__(self, project, home):
        self.project = project
        self.file = home.parent / "named.json"
        self.set()

    def set(self, tools=None, **permissions):
        self.settings = {"permissions": permissions, "tools": tools or {}}

    def policy(self, sandbox=False):
        fill(self.file.parent, {self.file.name: json.dumps(self.settings)})
        setup, _ = set_up(Options(workspace=self.project, model="m", config=self.file), None)
        setup["settings"]["sandbox"] = sandbox
        return policy_of(setup)

    def decide(self, tool, target, yes=False, sandbox=False, leaves=False, **arguments):
        access = Access(_KINDS[tool], target, leaves)
        return decide(self.policy(sandbox), tool, access, arguments, yes=yes)

    def __call__(self, tool, target, **options):
        return self.decide(tool, target, **options).verdict

    def commands(self, table, **options):
        """The lines of `table`, by their verdicts. ⏎ stands for a line break."""
        policy, verdicts = self.policy(), {}
        for line in filter(None, map(str.strip, table.split("\n"))):
            access = Access("run", line.replace("⏎", "\n"))
            decision = decide(policy, "Bash", access, {}, **{"yes": False} | options)
            verdicts.setdefault(decision.verdict, []).append(line)
        return verdicts

    def expect(self, verdict, table, **options):
        verdicts = self.commands(table, **options)
        assert verdicts.pop(verdict, None)
        assert verdicts == {}


@pytest.fixture
def gate(project, home):
    return Gate(project, home)
