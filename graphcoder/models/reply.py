"""A model's validated reply."""

from dataclasses import dataclass

from langchain_core.messages import AIMessage

# Keys of a message's `response_metadata`.
PROBLEMS = "call_problems"
AUTHOR = "author"


@dataclass(frozen=True)
class Usage:
    # Cached tokens included.
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    # None if unknown.
    cost_usd: float | None


@dataclass(frozen=True)
class Reply:
    message: AIMessage
    usage: Usage
    # The model was stopped before it had finished its text or its last call.
    cut_off: bool


def call_problems(message: AIMessage) -> dict[str, str]:
    """The ids of the calls that must not run, each with the reason, worded for the model."""
    return dict(message.response_metadata.get(PROBLEMS, {}))
