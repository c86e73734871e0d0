"""Notices a model that repeats the same calls and gets the same results."""

import hashlib
import json
import re
from collections.abc import Sequence

from langchain_core.messages import ToolCall, ToolMessage

from graphcoder.graph.history import text_of

LONGEST_CYCLE = 4
WARN_AT = 2
STOP_AT = 3
WARNING = (
    "[graphcoder] You have repeated the same calls with the same results. "
    "Do something different, or finish: one more repeat stops this turn."
)

# What differs between two runs of a command that did the same thing.
_NOISE = re.compile(
    r"\b(\d+(\.\d+)? ?(m?s|sec|seconds)|0x[0-9a-f]{6,}|\d\d:\d\d:\d\d|bash_[0-9a-f]{4})\b"
)


def fingerprint(calls: Sequence[ToolCall], results: Sequence[ToolMessage]) -> str:
    # A Bash call's `description` is only a label, which models reword freely.
    asked = [(call["name"], call["args"] | {"description": ""}) for call in calls]
    got = [_NOISE.sub("", text_of(result)) for result in results]
    return hashlib.sha256(json.dumps([asked, got], sort_keys=True).encode()).hexdigest()[:10]


def extended(
    trail: Sequence[str], calls: Sequence[ToolCall], results: Sequence[ToolMessage]
) -> list[str]:
    """Return the trail with the reply as one more entry, or two if it only repeats one call."""
    each = {fingerprint([call], [result]) for call, result in zip(calls, results, strict=False)}
    # Within one reply the model has had no warning, so that much only earns one.
    latest = [*each] * min(len(calls), WARN_AT) if len(each) == 1 else [fingerprint(calls, results)]
    return [*trail, *latest][-LONGEST_CYCLE * STOP_AT :]


def repeats(trail: Sequence[str]) -> int:
    """Return how many times in a row the trail's most repeated ending occurs."""
    most = 1
    for length in range(1, min(LONGEST_CYCLE, len(trail)) + 1):
        ending = list(trail[-length:])
        while list(trail[-length * (most + 1) :]) == ending * (most + 1):
            most += 1
    return most
