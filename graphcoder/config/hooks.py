"""How hooks are written in the settings. The shape is Claude Code's."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from graphcoder.config.rules import parse_rule

HookEvent = Literal[
    "SessionStart",
    "UserPromptSubmit",
    "PreToolUse",
    "PostToolUse",
    "PostToolUseFailure",
    "Stop",
    "SubagentStop",
    "PreCompact",
]

_NAMES = re.compile(r"[\w\- ,|]+", re.ASCII)
_NAMED_GROUP = re.compile(r"\(\?<(?=\w)")


class _Part(BaseModel):
    # Claude Code adds keys with most releases.
    model_config = ConfigDict(extra="ignore", frozen=True, defer_build=True)


class Handler(_Part):
    type: str = "command"
    command: str = ""
    args: tuple[str, ...] | None = None
    """If given, no shell reads the command."""
    timeout: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    condition: str = Field(default="", alias="if")
    detached: bool = Field(default=False, alias="async")

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.type == "command" and not self.command.strip():
            raise ValueError("it needs a `command`")
        if self.condition:
            parse_rule(self.condition, "ask")
        return self


class HookGroup(_Part):
    matcher: str | None = None
    hooks: tuple[Handler, ...]

    @field_validator("matcher")
    @classmethod
    def _compiles(cls, matcher: str | None) -> str | None:
        try:
            _pattern(matcher)
        except re.error as error:
            raise ValueError(f"it is not a regular expression ({error})") from None
        return matcher

    def matches(self, name: str) -> bool:
        return _pattern(self.matcher).search(name) is not None


def unsupported(hooks: Mapping[str, Sequence[Mapping[str, Any]]]) -> list[str]:
    """A warning about the hooks that will never run."""
    known = get_args(HookEvent)
    events = [event for event, groups in hooks.items() if groups and event not in known]
    groups = [group for event in known for group in hooks.get(event, ())]
    kinds = {handler.get("type", "command") for group in groups for handler in group["hooks"]}
    names = [*events, *(f"type {kind}" for kind in sorted(kinds - {"command"}))]
    return [f"These hooks are not supported, and do not run: {', '.join(names)}."] if names else []


def _pattern(matcher: str | None) -> re.Pattern[str]:
    if not matcher or matcher.strip() in ("", "*"):
        return re.compile("")
    if _NAMES.fullmatch(matcher):
        names = (re.escape(name.strip()) for name in re.split("[,|]", matcher))
        return re.compile(f"^({'|'.join(names)})$")
    # JavaScript writes a named group without the P.
    return re.compile(_NAMED_GROUP.sub("(?P<", matcher))
