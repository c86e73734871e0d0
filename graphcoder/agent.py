"""Puts the agent together: the graphs by name, with small-model support plugged in."""

from functools import cache

from graphcoder.graph.build import HELPER, MAIN, build
from graphcoder.graph.run import Graph, Plugins
from graphcoder.small_model.profile import CompactProfile


@cache
def graph_named(name: str) -> Graph:
    """Return `graphcoder` or `attempts`, or the `helper` or `attempt` that those run as children.

    Each is compiled once, when it is first needed, and has no checkpointer.
    """
    wirings = [MAIN, HELPER]
    if name.startswith("attempt"):
        from graphcoder.attempts.graph import ATTEMPT, ATTEMPTS

        wirings = [ATTEMPT, ATTEMPTS]
    return build(next(wiring for wiring in wirings if wiring.name == name), PLUGINS)


PLUGINS = Plugins(CompactProfile(), graph_named)
