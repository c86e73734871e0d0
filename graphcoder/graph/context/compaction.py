"""Chooses what a shorter request leaves out. The history itself is never changed."""

from collections.abc import Sequence

from langchain_core.messages import AnyMessage, ToolMessage

from graphcoder.graph.context.request import shown
from graphcoder.graph.context.size import message_chars, request_tokens, room
from graphcoder.graph.history import is_from_user, text_of
from graphcoder.graph.planning import todos
from graphcoder.graph.planning.plans import checklist
from graphcoder.graph.state import Fold, State, View, applied
from graphcoder.text import clip_middle

FOLD_FROM = 0.25
"""The share of the window past which finished subtasks give way to their summaries."""

# Shares of the room that the system prompt and the tools leave for the conversation.
TAIL = 0.25
LONGEST_TAIL = 0.45
KEPT_REQUESTS = 0.15
SUMMARY = 0.1
ENOUGH = 0.7
"""What a compaction aims for, so that many cached steps follow it."""

TAIL_MESSAGES = 8
KEPT_USER_MESSAGES = 4
_SHORTEST_CLIP = 200


def is_due(state: State) -> bool:
    tokens = request_tokens(state)
    if unfolded(state) and tokens > state["loop"]["window"] * FOLD_FROM:
        return True
    return tokens > room(state)


def unfolded(state: State) -> list[Fold]:
    """The traces of finished subtasks that are still in the request."""
    view = state["view"]
    traces = [subtask["trace"] for subtask in state["turn"]["plan"] if "trace" in subtask]
    folded = view.get("folds", [])
    return [trace for trace in traces if trace not in folded and trace["end"] > view.get("cut", 0)]


def tokens_with(state: State, view: View) -> int:
    return request_tokens(applied(state, {"view": view}))


def floor(state: State) -> int:
    """The tokens that no compaction can save: instructions, tools and an unanswered message."""
    last = state["messages"][-1:]
    return _tokens_of_only(state, last if is_from_user(last[0]) else [])


def free_chars(state: State, share: float) -> int:
    free = max(room(state) - _tokens_of_only(state, []), 0)
    return int(free * share * state["loop"]["chars_per_token"])


def is_enough(state: State, view: View) -> bool:
    fixed = _tokens_of_only(state, [])
    return tokens_with(state, view) - fixed <= (room(state) - fixed) * ENOUGH


def tail_start(state: State) -> int:
    """Where the recent messages that stay whole begin. Never between a call and its results."""
    messages = state["messages"]
    usual, longest = free_chars(state, TAIL), free_chars(state, LONGEST_TAIL)
    start = len(messages)
    chars = 0
    for index in range(len(messages) - 1, state["view"].get("cut", 0) - 1, -1):
        chars += message_chars([messages[index]])
        if isinstance(messages[index], ToolMessage):
            continue
        kept = len(messages) - start
        if kept and chars > (longest if kept < TAIL_MESSAGES else usual):
            break
        start = index
    return start


def recap(state: State, cut: int, summary: str) -> str:
    """What stands in for the messages before `cut`."""
    parts = ["[graphcoder] The earlier conversation was condensed to save room."]
    if requests := _kept_requests(state, cut):
        parts += ["What the user said, oldest first:", *requests]
    turn = state["turn"]
    if len(turn["plan"]) > max(turn["subtask"], 1):
        parts.append(f"The plan:\n{checklist(turn['plan'], turn['subtask'])}")
    elif todos.has_open(state):
        parts.append(f"Your checklist:\n{todos.written(state['view']['todos'])}")
    parts.append(f"Summary of the work so far:\n{summary}")
    return "\n\n".join(parts)


def squeezed(state: State) -> View | None:
    """A last resort: shorten even the latest results. None if that is not enough."""
    clip = free_chars(state, TAIL)
    while clip >= _SHORTEST_CLIP:
        view: View = {"clipped": len(state["messages"]), "clip": clip}
        if tokens_with(state, view) <= room(state):
            return view
        clip //= 2
    return None


def visible(messages: Sequence[AnyMessage], view: View, end: int) -> list[AnyMessage]:
    """The messages before `end` that the model can see, apart from the recap."""
    return list(shown(messages[:end], view | View(recap="", masked=0, clipped=0)))


def _tokens_of_only(state: State, messages: list[AnyMessage]) -> int:
    return request_tokens(
        state | State(messages=messages, view={"system": state["view"]["system"]})
    )


def _kept_requests(state: State, cut: int) -> list[str]:
    messages = state["messages"]
    from_user = [index for index, message in enumerate(messages) if is_from_user(message)]
    task = state["turn"]["start"]
    wanted = {task, state["turn"]["scope_start"], *from_user[-KEPT_USER_MESSAGES:]}
    indexes = sorted(index for index in wanted if index < cut)
    left = free_chars(state, KEPT_REQUESTS)
    texts: dict[int, str] = {}
    # Short messages go first, so that long ones share all the room that is left.
    for number, index in enumerate(sorted(indexes, key=lambda i: len(text_of(messages[i])))):
        texts[index] = clip_middle(text_of(messages[index]), left // (len(indexes) - number))
        left = max(left - len(texts[index]), 0)
    return [f"<user>\n{texts[index]}\n</user>" for index in indexes]
