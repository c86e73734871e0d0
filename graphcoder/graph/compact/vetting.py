"""Refuses a change that plainly does harm. A small model does not heed a mere warning."""

import re
from pathlib import Path

from graphcoder.errors import ActionError
from graphcoder.graph import history
from graphcoder.graph.compact import trace
from graphcoder.graph.compact.additions import asked_for
from graphcoder.graph.compact.imports import newly_undefined
from graphcoder.graph.compact.renames import names_that_go
from graphcoder.graph.history import last_exchange
from graphcoder.graph.state import State
from graphcoder.tools.change import Proposal
from graphcoder.tools.syntax import introduced_error

_MAY_REMOVE = re.compile(
    r"\b(clean|convert|delet|drop|extract|inlin|merg|mov|refactor|remov|replac|rewrit|overwrit"
    r"|empty the|rid\b|shorte|simplif|split|unused)",
    re.I,
)
_ORDERS_REMOVAL = re.compile(r"\b(delete|drop|merge|move|remove|replace|rewrite)\b(?![(`])", re.I)
_READS_ARGUMENTS = re.compile(r"argv|argparse|optparse|fileinput|click|typer|fire|\.main\(|setup\(")
_LONGEST_PARSED = 300_000
_MOST_NAMED = 5
_MOST_DOUBTS = 2
_LEAST_SHARE = 0.6


def may_remove(task: str) -> bool:
    # In "add a method that removes an item", nothing of the code is to go.
    return (_ORDERS_REMOVAL if asked_for(task) else _MAY_REMOVE).search(task) is not None


def vet(state: State, proposal: Proposal) -> None:
    """Raises ActionError. Blocks."""
    reply, _ = last_exchange(state["messages"])
    if reply and history.TAKES_BACK in reply.response_metadata:
        return
    target, after, task = proposal.target, proposal.after, trace.words_of_user(state)
    if error := introduced_error(target.path, target.file, after):
        raise ActionError(
            f"{trace.VETO} that would be a syntax error: {error}. "
            "Send the change again, with complete lines and the right indentation."
        )
    renamed, before = names_that_go(task), target.file.text if target.file else ""
    may_lose = may_remove(task)
    # Half way through a rename or a removal, some names are undefined.
    is_growing = not (renamed or may_lose)
    unknown = newly_undefined(target.name, before, after.text) if is_growing else []
    # Code in another file may set an attribute, or read the arguments.
    insists = sum(trace.is_vetoed(result) for _, result in trace.exchanges(state)) >= _MOST_DOUBTS
    if unknown := [name for name in unknown if not (insists and name.startswith("self."))]:
        raise ActionError(
            f"{trace.VETO} {', '.join(unknown[:_MOST_NAMED])} would be undefined. "
            f"Use only names that {target.name} defines or imports."
        )
    if not (target.file or insists) and _ignores_arguments(task, target.path.name, after.text):
        raise ActionError(
            f"{trace.VETO} the task gives {target.name} arguments, and it never reads them. "
            "Send it again, and take them from sys.argv."
        )
    if target.file is None or may_lose or trace.has_created(state, target.name):
        return
    lost = _defined(target.path, target.file.text) - _defined(target.path, after.text)
    # A method may be known as `Server.Start`.
    unasked = sorted(name for name in lost if renamed.isdisjoint(name.split(".")))
    names = ", ".join(unasked[:_MOST_NAMED])
    is_gutted = len(after.text.split()) < _LEAST_SHARE * len(target.file.text.split())
    if names or is_gutted:
        raise ActionError(
            f"{trace.VETO} that would delete {names or 'much of the file'}. "
            f"Send the change again, and keep everything else that {target.name} has."
        )


def _ignores_arguments(task: str, name: str, script: str) -> bool:
    """It would work on the example's own value instead."""
    is_given = re.search(rf"`python3? (\S*/)?{re.escape(name)} +(?!2>|< )[^\s`>|&;#-]", task)
    return bool(is_given) and not _READS_ARGUMENTS.search(script)


def _defined(path: Path, text: str) -> set[str]:
    from graphcoder.search.definitions import definitions
    from graphcoder.search.languages import grammar_for

    grammar = grammar_for(path.name, text) if len(text) <= _LONGEST_PARSED else None
    return {each.name for each in definitions(grammar, text)} if grammar else set()
