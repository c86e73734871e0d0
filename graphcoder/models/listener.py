"""Hears a reply as it arrives."""


class Listener:
    """Override what is of interest."""

    def text(self, chunk: str) -> None:
        """More of the answer."""

    def reasoning(self, chunk: str) -> None:
        """More of the model's reasoning."""

    def calling(self, tool_name: str) -> None:
        """The model has begun to write a call."""

    def retrying(self, attempt: int, delay: float, cause: str) -> None:
        """Attempt number `attempt` failed, and all that it streamed is void."""

    def notice(self, text: str) -> None:
        """The user should know this."""

    def progress(self, stage: str, done: int, total: int) -> None:
        """How far the embedded model has come with something that precedes its reply."""
