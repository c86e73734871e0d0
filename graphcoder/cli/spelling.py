"""Tells a mistyped command from a task, so that a slip of the finger costs no model call."""

from collections.abc import Collection, Mapping, Sequence

_SHORTEST = 3


def meant_command(words: Sequence[str], commands: Mapping[str, Collection[str]]) -> str | None:
    """`commands` holds each command's subcommands. `words` are the arguments that are no option."""
    if not words or len(word := words[0].lower()) < _SHORTEST:
        return None
    for name, subcommands in commands.items():
        if _is_slip(word, name) and (len(words) == 1 or words[1] in subcommands):
            return " ".join([name, *words[1:]])
    return None


def _is_slip(word: str, name: str) -> bool:
    """One letter is wrong, missing or extra, or two are swapped. "rust" is no slip for "trust"."""
    if word[0] != name[0]:
        return word == name[1] + name[0] + name[2:]
    while word and name and word[0] == name[0]:
        word, name = word[1:], name[1:]
    is_swap = word[:2] == name[1::-1] and word[2:] == name[2:]
    return is_swap or word[1:] in (name[1:], name) or word == name[1:]
