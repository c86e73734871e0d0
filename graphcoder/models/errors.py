"""Why a model gave no reply."""

from graphcoder.environment import redact
from graphcoder.errors import GraphcoderError
from graphcoder.text import one_line, storable

_LONGEST_LINE = 500


class ModelError(GraphcoderError):
    """A request failed for good."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(_presentable(cause), _presentable(remedy))


class ContextOverflowError(ModelError):
    """The request is larger than the model's window, which is given if the provider named it."""

    def __init__(self, cause: str, remedy: str = "", window: int | None = None) -> None:
        super().__init__(cause, remedy)
        self.window = window


class TransientError(ModelError):
    """The same request may well succeed later."""

    def __init__(self, cause: str, remedy: str = "", retry_after: float | None = None) -> None:
        super().__init__(cause, remedy)
        self.retry_after = retry_after


class BadRequestError(ModelError):
    """The server found fault with the request, and `complaint` is all that it said."""

    def __init__(self, cause: str, remedy: str = "", complaint: str = "") -> None:
        super().__init__(cause, remedy)
        self.complaint = complaint


class NoListError(ModelError):
    """The server answers, but not with a list of models."""


def _presentable(text: str) -> str:
    # Redact before clipping, or half a key could be left.
    return one_line(redact(storable(text)), _LONGEST_LINE)
