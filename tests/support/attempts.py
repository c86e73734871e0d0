"""Scripts a model for attempts, whose requests arrive in any order."""

import re

from tests.support.agent import EXECUTOR
from tests.support.provider import call, say

COMPARER = "several attempts at one task"


def number_of(request):
    return int(["1", *re.findall(r"This is attempt (\d)", request.text)][-1])


def script(provider, *attempts):
    """Each attempt's replies, in order; a string is a command. After them it says it is done."""
    left = [list(replies) for replies in attempts]

    def reply(request):
        number = number_of(request)
        step = left[number - 1].pop(0) if left[number - 1] else say(f"Done by {number}.")
        step = step(request) if callable(step) else step
        return call("Bash", command=step) if isinstance(step, str) else step

    provider.when(EXECUTOR, reply)


def write(name, content):
    return call("Write", file_path=str(name), content=content)


def outputs(agent, number):
    inner = [event.event for event in agent.seen("attempt") if event.attempt == number]
    return [event.output for event in inner if event.type == "tool_finished"]


def copies_in(home):
    return list((home / "attempts").glob("*"))
