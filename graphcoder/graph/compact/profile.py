"""Which models get the compact profile."""

from graphcoder.config.settings import Settings
from graphcoder.graph.state import State
from graphcoder.models.local.names import is_local
from graphcoder.models.spec import ModelSpec

LARGEST_WINDOW = 8192


def suits(settings: Settings, spec: ModelSpec, window: int) -> bool:
    if settings.profile != "auto":
        return settings.profile == "compact"
    return window <= LARGEST_WINDOW or is_local(spec)


def is_compact(state: State) -> bool:
    return state.get("view", {}).get("compact", False)
