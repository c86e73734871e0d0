"""Changes the permission mode in the middle of a run."""

from graphcoder.config.options import Mode
from graphcoder.graph.control import control
from graphcoder.graph.starting.memory import mode_to_keep
from graphcoder.graph.starting.setup import policy_of
from graphcoder.graph.state import State


def switched(state: State) -> State:
    """Take up the mode that the user has switched to, if it is new."""
    mode = control().mode
    return {} if mode is None or mode == policy_of(state).mode else in_mode(state, mode)


def in_mode(state: State, mode: Mode) -> State:
    setup = state["setup"].copy()
    permissions = setup["settings"].get("permissions", {}) | {"defaultMode": mode}
    setup["settings"] = setup["settings"] | {"permissions": permissions}
    setup["mode"] = mode_to_keep(mode, setup)
    return {"setup": setup}
