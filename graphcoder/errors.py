"""Failures that a person can act on: one line of cause, one line of remedy."""


# A LangGraph server shows the message of a RuntimeError, and hides that of most others.
class GraphcoderError(RuntimeError):
    """Something went wrong while running. The thread is kept."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(f"{cause}\n{remedy}".strip())
        self.cause = cause
        self.remedy = remedy


class UsageError(GraphcoderError):
    """Wrong usage or configuration, or an unknown thread."""


class ActionError(Exception):
    """A file operation or command that cannot be done as asked.

    The message goes to the model as the call's result, so it says how to put the call right.
    """
