"""What an export holds beside its messages: where turns begin, and what has been summarised."""

from collections.abc import Sequence
from typing import Self, cast

from langchain_core.messages import AnyMessage
from pydantic import BaseModel, NonNegativeInt

from graphcoder.graph.history import is_from_user
from graphcoder.graph.state import State, View


class _Fold(BaseModel):
    start: NonNegativeInt
    end: NonNegativeInt
    text: str


class _Todo(BaseModel):
    content: str
    status: str


class KeptView(BaseModel):
    """The part of a view that does not depend on the machine or the model."""

    cut: NonNegativeInt = 0
    summary: str = ""
    recap: str = ""
    masked: NonNegativeInt = 0
    folds: list[_Fold] = []
    todos: list[_Todo] = []

    def as_view(self) -> View:
        return cast(View, self.model_dump(exclude_defaults=True))


class TurnStart(BaseModel):
    first: NonNegativeInt
    """The index of its first message, which may be a note."""
    task: NonNegativeInt
    view: KeptView = KeptView()


class Outline(BaseModel):
    messages: int
    turns: list[TurnStart]
    view: KeptView = KeptView()

    @classmethod
    def of(cls, state: State) -> Self:
        last = state.get("turn", {})
        marks = [state["marks"][str(number + 1)] for number in range(last.get("number", 0))]
        turns = [*(mark["previous"] for mark in marks[1:]), last]
        starts = [
            {"first": mark["messages"], "task": turn["start"], "view": mark["view"]}
            for mark, turn in zip(marks, turns, strict=False)
        ]
        size, view = len(state["messages"]), state.get("view", {})
        return cls.model_validate({"messages": size, "turns": starts, "view": view})

    def fits(self, messages: Sequence[AnyMessage]) -> bool:
        places = [place for turn in self.turns for place in (turn.first, turn.task)]
        if self.messages != len(messages) or not places or places != sorted(places):
            return False
        is_inside = places[-1] < len(messages) and self.view.cut <= len(messages)
        return is_inside and all(is_from_user(messages[turn.task]) for turn in self.turns)
