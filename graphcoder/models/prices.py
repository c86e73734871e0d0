"""What a request has cost, the most that one may cost, and which models a cap can be kept on."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass

from graphcoder.config.settings import Settings
from graphcoder.config.sources import user_file
from graphcoder.errors import UsageError
from graphcoder.models.catalog import await_lookups, model_info, model_infos
from graphcoder.models.reply import Usage
from graphcoder.models.routes import models_of
from graphcoder.models.spec import ModelInfo, ModelSpec, Tier

_CLAUDE_CACHE_WRITE = 1.25
_OWN_MACHINE = ("ollama", "ollama_chat", "lm_studio", "llamafile")
"""LiteLLM's providers that serve models on the user's own hardware."""


@dataclass(frozen=True)
class Quote:
    """The most that a request may cost, in US dollars."""

    input_cost: float
    token_price: float
    """For each token of the reply."""

    def cost(self, reply_tokens: float) -> float:
        return self.input_cost + (reply_tokens * self.token_price if self.token_price else 0)

    def reply_tokens(self, money: float) -> float:
        """Return how long a reply this much pays for. It is negative if the input costs more."""
        if (rest := round(money - self.input_cost, 12)) < 0:
            return -1
        return math.floor(rest / self.token_price) if self.token_price else math.inf


@dataclass(frozen=True)
class Prices:
    spec: ModelSpec
    info: ModelInfo

    @classmethod
    def of(cls, spec: ModelSpec, info: ModelInfo | None) -> "Prices | None":
        return cls(spec, info) if info and info.is_priced else None

    def cost(self, usage: Usage) -> float:
        tier = self._tier(usage.input_tokens)
        cached_price = tier.input_price if tier.cached_price is None else tier.cached_price
        plain = usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens
        return (
            plain * tier.input_price
            + usage.cached_tokens * cached_price
            + usage.cache_write_tokens * self._write_price(tier)
            + usage.output_tokens * tier.output_price
            + (self.info.request_price or 0)
        )

    def quote(self, input_tokens: int, markup: float = 1) -> Quote:
        """Suppose that nothing is found in the cache, and that all is written to it."""
        tier = self._tier(input_tokens)
        input_cost = input_tokens * self._write_price(tier) + (self.info.request_price or 0)
        token_price = max(tier.output_price, self.info.reasoning_price or 0)
        return Quote(input_cost * markup, token_price * markup)

    def _tier(self, input_tokens: int) -> Tier:
        info = self.info
        prices = (info.input_price or 0, info.output_price or 0)
        base = Tier(0, *prices, info.cached_price, info.cache_write_price)
        return [base, *(tier for tier in info.tiers if input_tokens > tier.above)][-1]

    def _write_price(self, tier: Tier) -> float:
        if tier.cache_write_price is None and self.spec.is_claude:
            return tier.input_price * _CLAUDE_CACHE_WRITE
        # Some lists give only the fee for storage, which comes on top of the input's price.
        write = tier.cache_write_price or 0
        return write if write >= tier.input_price else write + tier.input_price


def can_be_capped(spec: ModelSpec, info: ModelInfo | None) -> bool:
    """Return whether the model has a price, or runs where nobody bills for tokens."""
    if info and (info.is_priced or info.takes_schemas):
        return True
    return spec.kind == "llamacpp" if spec.base_url else spec.name.split("/")[0] in _OWN_MACHINE


async def require_prices(settings: Settings) -> None:
    """Raise UsageError if there is a cap on cost, and a role's model has no price."""
    if settings.max_cost is None:
        return
    infos = await model_infos(models_of(settings))
    if doubtful := [spec for spec, info in infos.items() if not can_be_capped(spec, info)]:
        await await_lookups()
    if unpriced := [spec for spec in doubtful if not can_be_capped(spec, await model_info(spec))]:
        raise UsageError(*no_price(unpriced))


def no_price(specs: Sequence[ModelSpec]) -> tuple[str, str]:
    """Return the cause and the remedy of a cap that cannot be enforced."""
    names = list(dict.fromkeys(spec.name for spec in specs))
    entry = f"{json.dumps(names[0], ensure_ascii=False)} = {{ input = 3, output = 15 }}"
    return (
        f"--max-cost cannot be enforced: the price of {' and '.join(names)} is unknown.",
        f"State it under [prices] in {user_file()}, in US dollars for a million tokens, "
        f"such as {entry}, or 0 if it is free. Or choose a model whose price is listed.",
    )
