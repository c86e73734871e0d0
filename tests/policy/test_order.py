import pytest

from graphcoder.policy.access import Access
from graphcoder.policy.gate import narrow_rule
from graphcoder.policy.rules import RuleList
from graphcoder.workspace.paths import Workspace

CALLS = [("Read", "a"), ("Bash", "ls"), ("Write", "a"), ("Bash", "ls > a"), ("Bash", "make")]


def verdicts(gate, **options):
    return " ".join(gate(tool, target, **options) for tool, target in CALLS)


@pytest.mark.parametrize(
    ("mode", "unaided", "with_yes"),
    [
        ("default", "allow allow ask ask ask", "allow allow allow allow allow"),
        ("acceptEdits", "allow allow allow allow ask", "allow allow allow allow allow"),
        ("plan", "allow allow deny deny deny", "allow allow deny deny deny"),
        ("dontAsk", "allow allow deny deny deny", "allow allow allow allow allow"),
        ("bypassPermissions", "allow allow allow allow allow", "allow allow allow allow allow"),
    ],
)
def test_each_mode(gate, mode, unaided, with_yes):
    gate.set(defaultMode=mode)
    assert (verdicts(gate), verdicts(gate, yes=True)) == (unaided, with_yes)


def test_no_rule_setting_or_sandbox_lifts_plan_mode(gate):
    gate.set(defaultMode="plan", allow=["Bash(make)", "Edit"], tools={"bash": {"approval": "auto"}})
    assert verdicts(gate, sandbox=True) == "allow allow deny deny deny"


def test_deny_beats_yes_which_beats_ask_which_beats_allow_and_the_mode(gate):
    rules = {"allow": ["Bash(make a)"], "ask": ["Bash(make *)"], "defaultMode": "bypassPermissions"}
    gate.set(**rules)
    assert (gate("Bash", "make a"), gate("Bash", "make a", yes=True)) == ("ask", "allow")
    gate.set(**rules, deny=["Bash(m*)"])
    assert "Bash(m*)" in gate.decide("Bash", "make a", yes=True).reason


def test_an_ask_rule_for_a_path_holds_for_readers_too(gate, project):
    (project / "notes.txt").touch()
    gate.set(ask=["Read(notes.txt)"])
    assert gate("Read", "notes.txt") == "ask"
    gate.expect("ask", "cat notes.txt \n grep -r a .")


def test_a_tools_approval_setting_comes_last(gate):
    auto, ask = {"approval": "auto"}, {"approval": "ask"}
    gate.set(tools={"bash": auto, "write": auto, "read": ask})
    assert verdicts(gate) == "ask allow allow allow allow"
    gate.set(tools={"Bash": ask, "Write": ask, "Read": ask}, defaultMode="acceptEdits")
    assert verdicts(gate) == "ask ask allow ask ask"
    gate.set(
        tools={"Bash": ask, "Read": ask, "Write": auto},
        allow=["Bash(ls)", "Read(a)"],
        ask=["Write"],
    )
    assert verdicts(gate) == "allow allow ask ask ask"
    gate.set(tools={"edit": auto})
    assert gate.policy().approval("ReplaceLines") == "auto"


def test_sandboxed_commands_need_no_approval_but_rules_hold(gate):
    gate.set(deny=["Bash(rm *)"], ask=["Bash(git push *)"])
    assert verdicts(gate, sandbox=True) == "allow allow ask allow allow"
    commands = ("rm a", "git push", "cat .env")
    assert [gate("Bash", command, sandbox=True) for command in commands] == ["deny", "ask", "deny"]


def test_leaving_the_sandbox_asks_whatever_is_allowed(gate):
    def leaving(**options):
        return gate("Bash", "ls", sandbox=True, leaves=True, outside_sandbox=True, **options)

    gate.set(allow=["Bash", "Bash(ls)"], defaultMode="acceptEdits")
    assert (leaving(), leaving(yes=True)) == ("ask", "ask")
    gate.set(defaultMode="bypassPermissions")
    assert leaving() == "allow"
    gate.set(deny=["Bash(outside_sandbox:true)"])
    assert leaving(yes=True) == "deny"
    assert gate("Bash", "make", sandbox=True, outside_sandbox=False) == "allow"


@pytest.mark.parametrize(
    ("rule", "named", "other"),
    [
        ("mcp__git", "mcp__git__log", "mcp__github__log"),
        ("mcp__git__*", "mcp__git__log", "mcp__github__log"),
        ("mcp__git__log", "mcp__git__log", "mcp__git__log_all"),
        ("*Shell", "KillShell", "Bash"),
        ("Agent", "Task", "Bash"),
        ("Edit", "MultiEdit", "Read"),
    ],
)
def test_which_tools_a_name_covers(project, rule, named, other):
    rules = RuleList([rule], "deny", project)
    assert rules.for_tool(named)
    assert not rules.for_tool(other)


@pytest.mark.parametrize(
    ("tool", "target", "rule"),
    [
        ("Bash", "uv run pytest -q tests", "Bash(uv run pytest *)"),
        ("Bash", "npm run lint -- --fix", "Bash(npm run lint *)"),
        ("Bash", "rm -rf build", "Bash(rm -rf build)"),
        ("Bash", "python -c 'print(1)'", "Bash(python -c 'print(1)')"),
        ("Bash", "pytest && make > log", "Bash(pytest && make > log)"),
        ("Bash", "rm *.o", None),
        ("Bash", "make\nmake", None),
        ("Bash", 'echo "open', None),
        ("Write", "app/[id].py", r"Edit(/app/\[id].py)"),
        ("Read", "/nowhere/a.txt", "Read(//nowhere/a.txt)"),
    ],
)
def test_a_suggested_rule_is_narrow_and_covers_the_call(gate, project, tool, target, rule):
    kind = {"Bash": "run", "Write": "write", "Read": "read"}[tool]
    assert narrow_rule(tool, Access(kind, target), Workspace(project)) == rule
    assert gate(tool, target) == "ask"
    if rule:
        gate.file = project / "named.json"
        gate.set(allow=[rule])
        assert gate(tool, target) == "allow"
