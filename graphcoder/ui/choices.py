"""Puts the model's question to the user."""

import re
from collections.abc import Callable

from graphcoder.text import one_line
from graphcoder.tools.conversation import Question
from graphcoder.ui.approval import Person


async def put(question: Question, person: Person, say: Callable[[str], None]) -> str:
    options = {str(number): option for number, option in enumerate(question.options, start=1)}
    lines = [
        f"  {number}. " + one_line(": ".join(filter(None, [option.label, option.description])), 300)
        for number, option in options.items()
    ]
    say("\n".join([f"? {question.question}", *lines]))
    numbers = "Numbers" if question.multi_select else "A number"
    typed = await person.line(f"{numbers}, or your own answer" if options else "Your answer")
    picked = re.split(r"[,\s]+", typed)
    is_choice = set(picked) <= set(options) and (question.multi_select or len(picked) == 1)
    answer = ", ".join(options[number].label for number in picked) if is_choice else typed
    say(f"  → {answer or 'no answer'}")
    return answer or "(gave no answer)"
