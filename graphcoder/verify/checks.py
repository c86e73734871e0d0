"""Judges each run of a check, and what a whole pass of them shows.

The graph runs each check through its gate, and hands the result to this. `runner.py` does the
same for a caller that has no graph.
"""

import asyncio
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NotRequired

from typing_extensions import TypedDict

from graphcoder.environment import redact
from graphcoder.errors import ActionError, GraphcoderError
from graphcoder.policy.policy import Policy
from graphcoder.text import clip, storable
from graphcoder.verify.baseline import run_baseline
from graphcoder.verify.changes import ChangeSet, Effect
from graphcoder.verify.failures import Baseline, Failure, is_no_worse, new_tests, read_failure
from graphcoder.workspace.commands.shell import whole_output

Notify = Callable[[str], None]
Verdict = Literal["verified", "unverified", "run_again"]

_NO_TESTS = re.compile(r"^(no tests ran|Ran 0 tests) in ", re.MULTILINE)
_NO_TESTS_CODE = 5
_NOT_FOUND = 127
_MOST_LISTED = 20


class CheckRun(TypedDict):
    """How one check went. Threads store this."""

    command: str
    outcome: Literal["passed", "failed", "failed_before", "not_run"]
    news: NotRequired[str]
    """Which of its failures are new, for the executor."""
    idle: NotRequired[bool]
    """It passed, and may have before the change, so it does not prove that the change works."""


@dataclass(frozen=True)
class Execution:
    """What came of running a check's command."""

    command: str
    as_run: str
    """The command with any options that we added. `command` is the name that people see."""
    passed: bool
    exit_code: int | None
    output: str
    refused: bool = False


@dataclass(frozen=True)
class Verifier:
    policy: Policy
    changes: ChangeSet
    owner: str
    """Whose commands the checks are."""
    notify: Notify = lambda text: None
    baselines: dict[str, Baseline] = field(default_factory=dict)
    """How each detected check went before the change. `judge` adds what it finds out."""
    trusts_passing_tests: bool = True

    async def judge(self, ran: Execution, checks_began: float | None) -> CheckRun:
        """Return the check's outcome. A named check must pass; a detected one may be excused."""
        check = CheckRun(command=ran.command, outcome="passed" if ran.passed else "failed")
        if self.policy.settings.checks:
            return check
        if reason := _why_not_run(ran):
            self.notify(f"`{ran.command}` checked nothing: {reason}.")
            return check | {"outcome": "not_run"}
        if ran.exit_code is None or (ran.passed and self.trusts_passing_tests):
            return check
        output = whole_output(self.owner, ran.as_run) or ran.output
        before = await self._baseline(ran, checks_began)
        if ran.passed:
            if before == "passed":
                self.notify("It passed there too, so it does not show that the task is done.")
            return check | {"idle": isinstance(before, str)}
        if isinstance(before, str):
            return (
                check | {"news": "It passed before your changes."} if before == "passed" else check
            )
        now = await asyncio.to_thread(read_failure, output, ran.exit_code)
        if is_no_worse(before, now):
            return check | {"outcome": "failed_before"}
        return check | {"news": news} if (news := _new_failures(before, now)) else check

    async def _baseline(self, ran: Execution, checks_began: float | None) -> Baseline:
        if ran.command not in self.baselines:
            ending = "passed" if ran.passed else "failed"
            self.notify(
                f"`{ran.command}` {ending}. Trying it on a copy without this turn's changes."
            )
            try:
                self.baselines[ran.command] = await run_baseline(
                    ran.as_run, self.changes, self.policy, self.owner, checks_began
                )
            except (ActionError, GraphcoderError, OSError) as error:
                outcome = "It verifies nothing" if ran.passed else "The failure counts as new"
                reason = redact(storable(str(error))).rstrip(".")
                self.notify(f"{outcome}, since that did not work: {reason}.")
                self.baselines[ran.command] = "unknown"
        return self.baselines[ran.command]


def failed(checks: Sequence[CheckRun]) -> list[CheckRun]:
    return [check for check in checks if check["outcome"] == "failed"]


def conclude(
    checks: Sequence[CheckRun],
    changes: ChangeSet,
    during: Sequence[Effect],
    notify: Notify,
    *,
    rechecked: bool,
) -> Verdict:
    """Return what a pass of the checks shows, given the effects `during` it. Reads snapshots."""
    if failed(checks) or not any(check["outcome"] == "passed" for check in checks):
        return "unverified"
    rewritten = {file.path for file in replace(changes, effects=during).files()}
    # A formatter, say, has changed the work. A check that rewrites other files, such as its own
    # log, can only outdate another check.
    rewrote_work = bool(rewritten and rewritten & changes.touched_by("call"))
    if not rechecked and (rewrote_work or (rewritten and len(checks) > 1)):
        return "run_again"
    if rewrote_work:
        notify("The checks keep changing the files, so the last state is not verified.")
    is_proof = not (rewrote_work or any(check.get("idle") for check in checks))
    return "verified" if is_proof else "unverified"


def _why_not_run(ran: Execution) -> str:
    """Return why a command that we only guessed at says nothing about the change, if so."""
    if ran.refused:
        return "it was not approved"
    if ran.exit_code == _NOT_FOUND:
        return "a program that it needs is not installed"
    found_none = ran.exit_code in (0, _NO_TESTS_CODE) and _NO_TESTS.search(ran.output)
    return "it found no tests" if found_none else ""


def _new_failures(before: Failure, now: Failure) -> str:
    if not (new := new_tests(before, now)):
        return ""
    lines = [f"- {clip(name, 200)}" for name in new[:_MOST_LISTED]]
    if len(new) > _MOST_LISTED:
        lines.append(f"- and {len(new) - _MOST_LISTED:,} more")
    return "\n".join(["These failures are new; any others were there before your changes:", *lines])
