"""Refuses a change that plainly does harm. A small model does not heed a mere warning."""

import re
from pathlib import Path

from graphcoder.errors import ActionError
from graphcoder.tools.change import Proposal
from graphcoder.tools.syntax import introduced_error

_MAY_REMOVE = re.compile(
    r"\b(clean|convert|delet|drop|extract|inlin|merg|mov|refactor|remov|renam|replac|rewrit"
    r"|rid\b|simplif|split|unused)",
    re.I,
)
_LONGEST_PARSED = 300_000
_MOST_NAMED = 5


def vet(task: str, proposal: Proposal) -> None:
    """Raises ActionError. Blocks."""
    target, after = proposal.target, proposal.after
    if error := introduced_error(target.path, target.file, after):
        raise ActionError(
            f"Nothing was changed, because that would be a syntax error: {error}. "
            "Send the change again, with complete lines and the right indentation."
        )
    if target.file is None or _MAY_REMOVE.search(task):
        return
    if lost := _defined(target.path, target.file.text) - _defined(target.path, after.text):
        raise ActionError(
            f"Nothing was changed, because that would delete {', '.join(sorted(lost)[:_MOST_NAMED])}. "
            f"Send the change again, and keep everything else that {target.name} has."
        )


def _defined(path: Path, text: str) -> set[str]:
    from graphcoder.search.definitions import definitions
    from graphcoder.search.languages import grammar_for

    grammar = grammar_for(path.name, text) if len(text) <= _LONGEST_PARSED else None
    return {each.name for each in definitions(grammar, text)} if grammar else set()
