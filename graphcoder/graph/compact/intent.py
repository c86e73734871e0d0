"""Guesses from its wording whether a task asks for a change or for an answer."""

import re
from typing import Literal

from graphcoder.text import ATTACHMENT

Intent = Literal["change", "answer", "unclear"]

_LONGEST = 5000
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_SPACES = re.compile(r"\s{2,}")
_OPENING = r"(?:^|[.?!:;,]\s+|\n|\b(?:please|and|then|(?:can|could|would) you|need to)\s+)\s*"
_CHANGE = re.compile(
    _OPENING + r"(?:add|bump|change|convert|correct|create|decrease|delete|disable|edit|enable"
    r"|extract|fix|give (?!me|us)\w+|implement|increase|lower|make(?! sure)|modify|move|raise"
    r"|reduce|refactor|remove|rename|repair|replace|rewrite|set|switch"
    r"|(?:call|name) it|turn (?:on|off)|update|upgrade|write)\b",
    re.I,
)
_FAULT = re.compile(r"\b(should|expected|instead of|ought to|must|needs? (to|an?))\b", re.I)
_QUESTION = re.compile(
    r"(?:^|[.?!:;,]\s+|\n)\s*(?:(?:at|by|for|from|in|on|to|under|with) )?"
    r"(?:what|where|why|who|which|how|explain|describe|tell me"
    r"|(?:is|are|does|do|did|when)\b[^.?\n]*\?)(?!\w)",
    re.I,
)
_HANDS_OFF = re.compile(
    r"\b(don\Wt|do not|without) (chang|edit|modify|touch)\w* any(thing| files?| code)\b(?! else)",
    re.I,
)


def without_code(text: str) -> str:
    return _CODE.sub("X", text)


def intent_of(task: str) -> Intent:
    """English only. `unclear` restricts nothing."""
    words = without_code(task.partition(ATTACHMENT)[0][:_LONGEST])
    # The patterns would take quadratic time over a long run of blanks.
    words = _SPACES.sub(lambda run: "\n" if "\n" in run[0] else " ", words)
    if _HANDS_OFF.search(words):
        return "answer"
    if _CHANGE.search(words):
        return "unclear" if _QUESTION.match(words) else "change"
    if _QUESTION.search(words):
        # What follows a question may be an order in words that we do not know.
        goes_on = words.rpartition("?")[2].strip(" \n\"')") if "?" in words else ""
        is_more = goes_on and not _QUESTION.match(goes_on)
        return "unclear" if is_more or _FAULT.search(words) else "answer"
    return "change" if _FAULT.search(words) else "unclear"
