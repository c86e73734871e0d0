"""Which model to ask and how, and what is known of it."""

import math
from dataclasses import dataclass, replace
from typing import Any

from graphcoder.config.options import Calling
from graphcoder.config.settings import ProviderKind


@dataclass(frozen=True)
class ModelSpec:
    """One model, the place that serves it, and the settings of its requests."""

    # A LiteLLM name or, with `base_url`, whatever that server calls the model.
    name: str
    base_url: str | None = None
    # The user's explicit word.
    temperature: float | None = None
    # Sent unless the model's provider requires or advises its own default.
    default_temperature: float = 0.1
    max_tokens: int | None = None
    reasoning_effort: str | None = None
    # Seconds that the model may stay silent, before its reply or within it.
    timeout: float = 600
    calling: Calling = "auto"
    # These are for the embedded model.
    window: int | None = None
    threads: int | None = None
    folder: str = ""
    # These describe the server at `base_url`. It has a name if it is one of the `providers`.
    provider: str = ""
    kind: ProviderKind = "openai"
    key_variable: str = "LLM_API_KEY"

    @property
    def is_claude(self) -> bool:
        return "claude" in self.name.lower()


@dataclass(frozen=True)
class ModelInfo:
    """What is known of a model. None stands for unknown, and prices are US dollars a token."""

    id: str
    window: int | None = None
    input_price: float | None = None
    output_price: float | None = None
    cached_price: float | None = None
    loaded: bool | None = None
    images: bool | None = None
    takes_tools: bool | None = None
    takes_schemas: bool | None = None
    """Its replies can be held to a JSON schema, token by token."""

    @property
    def is_priced(self) -> bool:
        return self.input_price is not None and self.output_price is not None

    def without_prices(self) -> "ModelInfo":
        return replace(self, input_price=None, output_price=None, cached_price=None)

    def cost(self, input_tokens: int, output_tokens: int, cached_tokens: int) -> float | None:
        """Return a request's cost, if it is known. `input_tokens` includes the cached ones."""
        if self.input_price is None or self.output_price is None:
            return None
        cached_price = self.input_price if self.cached_price is None else self.cached_price
        return (
            (input_tokens - cached_tokens) * self.input_price
            + cached_tokens * cached_price
            + output_tokens * self.output_price
        )


def price(value: Any) -> float | None:
    """Read a price from a number or its text. OpenRouter's -1, for a price that varies, is None."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if 0 <= number < math.inf and not isinstance(value, bool) else None
