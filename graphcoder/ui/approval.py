"""Asks a person about a call. The call itself has been shown by then."""

import asyncio
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from graphcoder.config.saving import save_allow_rule
from graphcoder.errors import ActionError, GraphcoderError
from graphcoder.events import ApprovalNeeded
from graphcoder.graph.acting.answers import Answer
from graphcoder.policy.suggest import narrow_rule
from graphcoder.tools.registry import ALL_TOOLS
from graphcoder.tools.schema import parse_arguments
from graphcoder.workspace.paths import Workspace


class Person(Protocol):
    async def key(self, question: str, help: str, keys: str) -> str:
        """One of `keys`. Enter gives the first."""

    async def line(self, label: str, text: str = "") -> str: ...

    async def edit(self, text: str, suffix: str) -> str:
        """In the user's editor. Raises GraphcoderError if that fails."""


async def ask(
    question: ApprovalNeeded, person: Person, root: Path, warn: Callable[[str], None]
) -> Answer:
    if question.tool == "ExitPlanMode":
        help = "y accept · n stop · m ask for changes"
        key = await person.key("Accept this plan? [Y/n/m]", help, "ynm")
        return await _answer(key, question, person, root, "")
    rule = await asyncio.to_thread(_rule_for, question, root)
    help = f"y run · n stop · e edit · m deny with a message · a allow all {question.tool}"
    help += f"\ns run, and save the rule {rule}" if rule else ""
    while True:
        key = await person.key("Run it? [Y/n/e/m/a]", help, "ynemas" if rule else "ynema")
        try:
            return await _answer(key, question, person, root, rule)
        except GraphcoderError as error:
            warn(str(error))


async def _answer(
    key: str, question: ApprovalNeeded, person: Person, root: Path, rule: str
) -> Answer:
    if key == "n":
        return Answer("stop")
    if key == "m":
        return Answer("deny", await person.line("Message"))
    if key == "e":
        return Answer("approve", arguments=await _edited(question, person))
    if key == "s":
        await asyncio.to_thread(save_allow_rule, root, rule)
    return Answer("approve", grant={"a": question.tool, "s": rule}.get(key, ""))


async def _edited(question: ApprovalNeeded, person: Person) -> dict[str, Any]:
    """A command or a file's content is edited as it is; anything else as JSON."""
    arguments = question.arguments
    if question.tool == "Bash":
        if command := (await person.edit(arguments["command"] + "\n", ".sh")).strip():
            return arguments | {"command": command}
        raise GraphcoderError("The command is empty, so nothing was run.")
    if question.tool == "Write":
        suffix = Path(str(arguments["file_path"])).suffix
        return arguments | {"content": await person.edit(arguments["content"], suffix)}
    text = await person.edit(json.dumps(arguments, indent=2, ensure_ascii=False) + "\n", ".json")
    try:
        edited = json.loads(text)
    except ValueError as error:
        raise GraphcoderError(f"That is not valid JSON: {error}.") from error
    if not isinstance(edited, dict):
        raise GraphcoderError("The arguments must be a JSON object.")
    return edited


def _rule_for(question: ApprovalNeeded, root: Path) -> str:
    if question.tool.startswith("mcp__"):
        return question.tool
    tool = next((tool for tool in ALL_TOOLS if tool.name == question.tool), None)
    if tool is None or question.arguments.get("outside_sandbox"):
        return ""
    try:
        access = tool.access(parse_arguments(tool, question.arguments))
        return narrow_rule(tool.name, access, Workspace(root)) or ""
    except ActionError:
        return ""
