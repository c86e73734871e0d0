"""Which profile an agent loop runs under."""

from graphcoder.graph.profile import Profile
from graphcoder.graph.state import State

PROFILES = {"full": Profile(), "compact": Profile()}
"""`build_graph` puts in the compact one."""


def profile_of(state: State) -> Profile:
    return PROFILES["compact" if state.get("view", {}).get("compact") else "full"]
