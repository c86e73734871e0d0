"""Checks run and judged with no graph and no model."""

import asyncio
import subprocess
import sys

from graphcoder.config.settings import RunSettings
from graphcoder.policy.policy import Policy
from graphcoder.verify.changes import ChangeSet, Effect
from graphcoder.verify.checks import Verifier
from graphcoder.verify.review import describe_change
from graphcoder.verify.runner import run_checks
from graphcoder.workspace.snapshots.history import Snapshots
from tests.support.repositories import fill

TESTS = """import lib
def test_old(): assert lib.OLD == 1
def test_x(): assert lib.X == 1
"""


def change(project, files, **settings):
    """Write the files, and return a verifier of that change."""
    snapshots = Snapshots(project, "verify")
    before = snapshots.take()
    fill(project, files)
    _, made = snapshots.change_since(before)
    effect = Effect(turn=1, workspace=str(project), source="call", change=made)
    policy = Policy(project, RunSettings(**settings))
    return Verifier(policy, ChangeSet(snapshots, [effect]), "verify")


def judged(verifier):
    report = asyncio.run(run_checks(verifier))
    return report.verified, [check["outcome"] for check in report.checks]


def test_named_checks_must_all_pass(project):
    checks = ["grep 1 a", "grep 2 a"]
    assert judged(change(project, {"a": "1"}, checks=checks)) == (False, ["passed", "failed"])
    assert judged(change(project, {"a": "12"}, checks=checks)) == (True, ["passed", "passed"])


def test_with_no_check_nothing_is_verified(project):
    assert judged(change(project, {"a": "1"})) == (False, [])


def test_a_detected_suite_is_compared_with_the_old_code(project, users_pytest):
    fill(project, {"lib.py": "OLD = 0\nX = 1\n", "test_lib.py": TESTS})
    assert judged(change(project, {"lib.py": "OLD = 0\nX = 1\nY = 1\n"}))[1] == ["failed_before"]
    [broken] = asyncio.run(run_checks(change(project, {"lib.py": "OLD = 0\nX = 2\n"}))).checks
    assert broken["outcome"] == "failed"
    assert "test_x" in broken["news"] and "test_old" not in broken["news"]
    assert judged(change(project, {"lib.py": "OLD = 1\nX = 1\n"})) == (True, ["passed"])


def test_checks_run_again_after_one_has_rewritten_the_change(project):
    formatted = change(project, {"a": "x"}, checks=["grep x a", "echo y > a"])
    assert judged(formatted) == (False, ["failed", "passed"])
    assert judged(change(project, {"a": "x"}, checks=["echo y > a"])) == (True, ["passed"])
    assert judged(change(project, {"a": "x"}, checks=["echo y >> a"])) == (False, ["passed"])


def test_a_change_is_described_for_a_reviewer(project):
    fill(project, {"test_lib.py": TESTS})
    verifier = change(project, {"test_lib.py": "import lib\n"})
    text = describe_change(verifier.changes, [], verifier.policy.workspace, 10_000)
    assert "test_lib.py: tests removed or renamed: 2" in text
    assert "-def test_x" in text


def test_it_loads_no_graph_or_model_code():
    code = "import sys, graphcoder.verify.runner, graphcoder.verify.review; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    unwanted = ("graphcoder.graph", "graphcoder.models", "langgraph", "langchain", "litellm")
    assert [name for name in loaded if name.startswith(unwanted)] == []
