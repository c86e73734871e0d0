"""Runs the checks, one at a time. Each is a Bash call that passes the gate and comes back here."""

import asyncio
import re
import time

from langchain_core.messages import ToolMessage

from graphcoder.events import Checked, Notice
from graphcoder.graph import history
from graphcoder.graph.acting.effects import catch_up
from graphcoder.graph.active_profile import profile_of
from graphcoder.graph.checking import baseline
from graphcoder.graph.checking.changes import changed_files, effects_in_scope, snapshots_of, touched
from graphcoder.graph.checking.rounds import send_back
from graphcoder.graph.checking.usual_check import usual_check
from graphcoder.graph.context.size import chars_for
from graphcoder.graph.control import Cancelled, control, emit
from graphcoder.graph.starting.setup import settings_of
from graphcoder.graph.state import CheckRun, State, Turn, applied, combined, stopped
from graphcoder.text import clip_middle
from graphcoder.workspace.checks.detecting import comparable
from graphcoder.workspace.checks.failures import Baseline

_LONGEST_FAILURES = 12_000
_NO_TESTS = re.compile(r"^(no tests ran|Ran 0 tests) in ", re.MULTILINE)
_NO_TESTS_CODE = 5
_NOT_FOUND = 127


async def checks(state: State) -> State:
    if state["turn"]["checking"] and state["turn"]["skipped"]:
        return _skipped(state)
    try:
        update = await (_record(state) if state["turn"]["checking"] else _begin(state))
    except Cancelled:
        return {"turn": {"checking": False}}
    state = applied(state, update)
    if not state["turn"]["checking"]:
        return update
    turn = state["turn"]
    if len(turn["checks"]) == len(turn["commands"]):
        update = combined(update, await _conclude(state))
        turn = applied(state, update)["turn"]
    return combined(update, _next_call(state, turn)) if turn["checking"] else update


def run_again(state: State, commands: list[str]) -> State:
    """Begin a pass of checks that have been approved, and run, in an attempt."""
    turn = _new_pass(state) | Turn(commands=commands, chosen=True, rechecked=False, skipped=False)
    return State(turn=turn) | _next_call(state, turn)


def _next_call(state: State, turn: Turn) -> State:
    settings, command = settings_of(state), turn["commands"][len(turn["checks"])]
    command = command if settings.checks else comparable(command)
    is_named = turn["chosen"] and command not in control().foreign_checks
    return {"messages": [history.check_message(command, settings.check_timeout, named=is_named)]}


async def _begin(state: State) -> State:
    update = await catch_up(state)
    state = applied(state, update)
    turn, settings = state["turn"], settings_of(state)
    effects = effects_in_scope(state)
    files = await asyncio.to_thread(changed_files, snapshots_of(state), effects)
    # An ignored file may be a mere report, so only the user's own checks are run for one.
    unstored = settings.checks and any(effect["change"]["unstored"] for effect in effects)
    if not (files or unstored or turn["blind"] or turn["owes_checks"]):
        return combined(update, {"loop": stopped("done", "")})
    commands, chosen = list(settings.checks), True
    if not commands and settings.review:
        usual, chosen = await usual_check(state)
        commands = [usual] if usual else []
    begun: Turn = {"commands": commands, "rechecked": False, "verified": False, "review": "skipped"}
    begun |= Turn(chosen=chosen, skipped=False)
    return combined(update, {"turn": begun | _new_pass(state)})


def _skipped(state: State) -> State:
    emit(Notice(text="The checks were skipped."))
    ended: State = {"turn": {"checking": False, "checks": [], "owes_checks": False}}
    return ended if settings_of(state).review else ended | State(loop=stopped("done", ""))


def _new_pass(state: State) -> Turn:
    effects = len(state.get("effects", []))
    return {"checking": True, "checks": [], "checks_from": effects, "checks_began": time.time()}


async def _record(state: State) -> State:
    turn = state["turn"]
    command = turn["commands"][len(turn["checks"])]
    result = history.last_exchange(state["messages"])[1][0]
    output = history.text_of(result)
    check = CheckRun(command=command, outcome="passed" if result.status == "success" else "failed")
    is_detected = not settings_of(state).checks
    recorded: Turn = {"checks": [*turn["checks"], check]}
    if is_detected and (reason := _why_not_run(result)):
        check["outcome"] = "not_run"
        emit(Notice(text=f"`{command}` checked nothing: {reason}."))
        return {"turn": recorded}
    if is_detected and (check["outcome"] == "failed" or not profile_of(state).trusts_passing_tests):
        with control().skippable():
            try:
                recorded["baselines"] = await _compared(state, check)
            except Cancelled:
                if control().cancelled:
                    raise
                return _skipped(state)
    passed, failed_before = check["outcome"] == "passed", check["outcome"] == "failed_before"
    emit(Checked(command=command, passed=passed, failed_before=failed_before, output=output))
    return {"turn": recorded}


async def _compared(state: State, check: CheckRun) -> dict[str, Baseline]:
    """Notes in `check` how it compares with a run from before the turn. Raises Cancelled."""
    command = check["command"]
    if check["outcome"] == "passed":
        # A small model's change is often wrong in a way that no test sees.
        baselines = await baseline.including(state, command)
        check["idle"] = isinstance(baselines[command], str)
        if baselines[command] == "passed":
            emit(Notice(text="It passed there too, so it does not show that the task is done."))
        return baselines
    comparison = await baseline.compare(state, command)
    if comparison.failed_before:
        check["outcome"] = "failed_before"
    elif comparison.news:
        check["news"] = comparison.news
    return comparison.baselines


def _why_not_run(result: ToolMessage) -> str:
    """A command that we only guessed at may be the wrong one, which is no fault of the change."""
    facts = history.facts_of(result)
    if facts.get("refused"):
        return "it was not approved"
    if facts.get("exit_code") == _NOT_FOUND:
        return "a program that it needs is not installed"
    found_none = facts.get("exit_code") in (0, _NO_TESTS_CODE)
    return "it found no tests" if found_none and _NO_TESTS.search(history.text_of(result)) else ""


async def _conclude(state: State) -> State:
    turn = state["turn"]
    ended: Turn = {"checking": False}
    if failed := [check["command"] for check in turn["checks"] if check["outcome"] == "failed"]:
        cause = f"Still failing: {'; '.join(failed)}"
        back = send_back(state, _failures(state), "checks_failed", cause)
        return combined({"turn": ended}, back)
    passed = any(check["outcome"] == "passed" for check in turn["checks"])
    own, others = await asyncio.to_thread(_rewritten_by_checks, state)
    # A check that rewrites other files, such as its own log, can only outdate another check.
    if passed and not turn["rechecked"] and (own or (others and len(turn["checks"]) > 1)):
        return {"turn": _new_pass(state) | Turn(rechecked=True)}
    if passed and own:
        emit(Notice(text="The checks keep changing the files, so the last state is not verified."))
    ended["verified"] = passed and not own and not any(c.get("idle") for c in turn["checks"])
    # An attempt that was applied has had its review.
    if settings_of(state).review and turn["review"] == "skipped":
        return {"turn": ended}
    return {"turn": ended, "loop": stopped("done", "")}


def _rewritten_by_checks(state: State) -> tuple[set[str], set[str]]:
    """What this pass changed, as a formatter would: the agent's files, and other existing ones."""
    snapshots = snapshots_of(state)
    during = changed_files(snapshots, state.get("effects", [])[state["turn"]["checks_from"] :])
    if not (paths := {file.path for file in during}):
        return set(), set()
    work = touched(snapshots, [e for e in effects_in_scope(state) if e["source"] == "call"])
    return paths & work, paths - work


def _failures(state: State) -> str:
    runs = state["turn"]["checks"]
    results = state["messages"][-2 * len(runs) :][1::2]
    failed = [(run, r) for run, r in zip(runs, results, strict=True) if run["outcome"] == "failed"]
    run, result = failed[0]
    if report := profile_of(state).failure_report(run["command"], history.text_of(result)):
        return report
    limit = min(chars_for(state, 0.15), _LONGEST_FAILURES) // len(failed)
    reports = [
        f"The check `{run['command']}` failed:\n{clip_middle(history.text_of(result), limit)}"
        for run, result in failed
    ]
    news = [run["news"] for run in runs if "news" in run]
    return "\n\n".join([*reports, *news, "Fix the cause. Do not weaken or delete tests."])
