"""What a shared thread did on other machines, where the snapshots of it are."""

from collections.abc import Iterable

from graphcoder.errors import GraphcoderError
from graphcoder.graph.attempts.record import Attempts
from graphcoder.graph.state import Effect, State, Undo
from graphcoder.storage.machine import this_machine


def other_machine(record: Effect | Undo | Attempts) -> str:
    """Where it was made, unless that was here."""
    name = record.get("machine", "")
    return name if name and name != this_machine() else ""


def machines_of(state: State, numbers: Iterable[int]) -> str:
    """The other machines on which these turns changed files, as words."""
    wanted = set(numbers)
    effects = [effect for effect in state.get("effects", []) if effect["turn"] in wanted]
    return " and ".join(sorted(set(map(other_machine, effects)) - {""}))


def not_shown(state: State, numbers: Iterable[int]) -> str:
    """What to say beside a diff of these turns, if it lacks anything."""
    standing = [number for number in numbers if not state["marks"][str(number)]["undos"]]
    machines = machines_of(state, standing)
    return machines and f"The changes made on {machines} are not shown: their snapshots are there."


def refusal(verb: str, number: int, machines: str) -> GraphcoderError:
    return GraphcoderError(
        f"Cannot {verb} turn {number} here: its snapshots are on {machines}. Nothing was changed.",
        f"Run it there. Or `{verb} --force` leaves the files that were changed there as they are.",
    )
