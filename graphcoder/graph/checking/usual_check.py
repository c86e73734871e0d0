"""The check of a project that names none: the one that the user chose, or a detected one."""

import asyncio

from graphcoder.config.consents import choose_check, chosen_check
from graphcoder.graph.control import control
from graphcoder.graph.starting.setup import at_origin, workspace_of
from graphcoder.graph.state import State
from graphcoder.workspace.checks.detecting import usual_test_command


async def usual_check(state: State) -> tuple[str, bool]:
    """The command, or "" for none, and whether the user chose it. Raises Cancelled."""
    root = workspace_of(at_origin(state)).root
    if (chosen := await asyncio.to_thread(chosen_check, root)) is not None:
        return chosen, True
    detected = await asyncio.to_thread(usual_test_command, workspace_of(state).root) or ""
    if (ask := control().choose_check) is None:
        return detected, False
    with control().cancellable():
        chosen = await ask(detected)
    await asyncio.to_thread(choose_check, root, chosen)
    return chosen, True
