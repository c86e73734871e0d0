"""What is known of a model, and what a request to it costs."""

import math
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ModelInfo:
    """None stands for unknown. Prices are in US dollars a token."""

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

    def cost(self, input_tokens: int, output_tokens: int, cached_tokens: int) -> float | None:
        """`input_tokens` includes the cached ones."""
        if self.input_price is None or self.output_price is None:
            return None
        cached_price = self.input_price if self.cached_price is None else self.cached_price
        return (
            (input_tokens - cached_tokens) * self.input_price
            + cached_tokens * cached_price
            + output_tokens * self.output_price
        )


def price(value: Any) -> float | None:
    """A number or its text. 0 is free, and OpenRouter writes -1 for a price that varies."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if 0 <= number < math.inf and not isinstance(value, bool) else None
