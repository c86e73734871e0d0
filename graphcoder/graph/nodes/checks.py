"""Runs the checks, one at a time. Each is a Bash call that passes the gate and comes back here.

`graphcoder.verify` judges the results. This node only steps through them.
"""

import asyncio
import time
from collections.abc import Sequence

from langchain_core.messages import AnyMessage

from graphcoder.events import Checked, Status
from graphcoder.graph import history
from graphcoder.graph.context.compaction import without_steps
from graphcoder.graph.control import Cancelled
from graphcoder.graph.effects import EffectRecorder
from graphcoder.graph.node_state import NodeState
from graphcoder.graph.nodes.limits import CANCELLED, halt_reason
from graphcoder.graph.run import Run
from graphcoder.graph.state import Turn, Update
from graphcoder.text import clip_middle
from graphcoder.verify.checks import CheckRun, Execution, Verifier, conclude, failed
from graphcoder.verify.detect import command_to_run, usual_check

MAX_ROUNDS = 3
_LONGEST_FAILURES = 12_000


async def checks(state: NodeState, run: Run) -> None:
    turn = state.turn
    is_owed = turn["blind"] or turn["watch"] or turn["owes_checks"]
    is_unchanged = not (is_owed or run.changes(turn, state.effects).effects)
    if is_unchanged and history.ends_with_answer(state.messages) and not state.loop["stop"]:
        state.stop("done")
    elif stop := halt_reason(run.control, state.loop):
        state.write(loop={"stop": stop})
    else:
        try:
            await _advance(state, run)
        except Cancelled:
            state.write(turn={"checking": False}, loop={"stop": CANCELLED})


async def _advance(state: NodeState, run: Run) -> None:
    if not state.turn["checking"]:
        await _begin(state, run)
    elif state.turn["skipped"] or not await _judge_last(state, run):
        run.notify("The checks were skipped.")
        state.write(turn={"checking": False, "checks": [], "owes_checks": False})
        if not run.settings.review:
            state.stop("done")
    if state.turn["checking"] and len(state.turn["checks"]) == len(state.turn["commands"]):
        await _conclude(state, run)
    if state.turn["checking"]:
        state.append(next_check(run, state.turn))


async def _begin(state: NodeState, run: Run) -> None:
    state.write(**await EffectRecorder(run, state.turn).catch_up())
    changes, settings = run.changes(state.turn, state.effects), run.settings
    # An ignored file may be a mere report, so only the user's own checks are run for one.
    unstored = settings.checks and any(effect["change"]["unstored"] for effect in changes.effects)
    files = await asyncio.to_thread(changes.files)
    if not (files or unstored or changes.blind or state.turn["owes_checks"]):
        state.stop("done")
        return
    commands, chosen = list(settings.checks), True
    if not commands and settings.review:
        with run.control.cancellable():
            usual, chosen = await usual_check(run.policy.workspace, run.control.choose_check)
        commands = [usual] if usual else []
    state.write(turn={"verified": False, "review": "skipped"})
    state.write(**begin_checks(commands, len(state.effects), chosen=chosen))


def begin_checks(commands: list[str], effects: int, *, chosen: bool) -> Update:
    """Return the update that begins the checks. `effects` counts those before them."""
    begun = Turn(commands=commands, chosen=chosen, rechecked=False, skipped=False)
    return {"turn": begun | _new_pass(effects)}


def next_check(run: Run, turn: Turn) -> AnyMessage:
    """Return the Bash call that runs the next check of the pass."""
    command = command_to_run(turn["commands"][len(turn["checks"])], run.settings)
    is_named = turn["chosen"] and command not in run.control.foreign_checks
    return history.check_message(command, run.settings.check_timeout, named=is_named)


def _new_pass(effects: int) -> Turn:
    return {"checking": True, "checks": [], "checks_from": effects, "checks_began": time.time()}


async def _judge_last(state: NodeState, run: Run) -> bool:
    """Record how the check that has just run went. Return False if the user skips the checks."""
    turn = state.turn
    [(call, result)] = history.last_checks(state.messages, 1)
    command, facts = turn["commands"][len(turn["checks"])], history.facts_of(result)
    execution = Execution(
        command=command,
        as_run=call["args"]["command"],
        passed=result.status == "success",
        exit_code=facts.get("exit_code"),
        output=history.command_output(result),
        refused=facts.get("refused", False),
    )
    changes, baselines = run.changes(turn, state.effects), dict(turn.get("baselines", {}))
    verifier = Verifier(
        run.policy, changes, run.owner, run.notify, baselines, run.profile.trusts_passing_tests
    )
    try:
        with run.control.skippable(), run.control.cancellable():
            check = await verifier.judge(execution, turn.get("checks_began"))
    except Cancelled:
        if run.control.cancelled:
            raise
        return False
    state.write(turn={"checks": [*turn["checks"], check]})
    if baselines != turn.get("baselines", {}):
        state.write(turn={"baselines": baselines})
    if (outcome := check["outcome"]) != "not_run":
        passed, failed_before = outcome == "passed", outcome == "failed_before"
        output = history.text_of(result)
        run.emit(
            Checked(command=command, passed=passed, failed_before=failed_before, output=output)
        )
    return True


async def _conclude(state: NodeState, run: Run) -> None:
    turn = state.turn
    state.write(turn={"checking": False})
    if failures := failed(turn["checks"]):
        cause = f"Still failing: {'; '.join(check['command'] for check in failures)}"
        report = _failure_report(run, turn["checks"], state.messages)
        send_back(state, run, report, "checks_failed", cause)
        return
    changes, during = run.changes(turn, state.effects), state.effects[turn["checks_from"] :]
    verdict = await asyncio.to_thread(
        conclude, turn["checks"], changes, during, run.notify, rechecked=turn["rechecked"]
    )
    if verdict == "run_again":
        state.write(turn=_new_pass(len(state.effects)) | Turn(rechecked=True))
        return
    state.write(turn={"verified": verdict == "verified"})
    # An attempt that was applied has had its review.
    if not run.settings.review or turn["review"] != "skipped":
        state.stop("done")


def _failure_report(run: Run, runs: list[CheckRun], messages: Sequence[AnyMessage]) -> str:
    outputs = [
        (check["command"], history.text_of(result))
        for check, (_, result) in zip(runs, history.last_checks(messages, len(runs)), strict=True)
        if check["outcome"] == "failed"
    ]
    if own := run.profile.failure_report(*outputs[0]):
        return own
    limit = min(run.window.chars(0.15), _LONGEST_FAILURES) // len(outputs)
    reports = [f"The check `{name}` failed:\n{clip_middle(text, limit)}" for name, text in outputs]
    news = [check["news"] for check in runs if "news" in check]
    return "\n\n".join([*reports, *news, "Fix the cause. Do not weaken or delete tests."])


def send_back(state: NodeState, run: Run, text: str, status: Status, cause: str) -> None:
    """Send the work back to the executor. Once the rounds are used up, stop with `status`."""
    if (rounds := state.turn["rounds"]) >= MAX_ROUNDS:
        remedy = f"The executor had {MAX_ROUNDS} rounds to mend this. Resuming gives it more."
        state.stop(status, cause, remedy)
        return
    if run.profile.fresh_rounds:
        shorter = without_steps(state.messages, state.view, state.turn)
        state.write(view=shorter, turn={"sent_back": len(state.messages)})
    state.write(messages=[history.note(text)], turn={"rounds": rounds + 1, "owes_checks": True})
