"""Keeps one call of a model within the cap on cost, and charges the thread for each try at it."""

from dataclasses import asdict

from graphcoder import events
from graphcoder.config.settings import Role
from graphcoder.graph.run import Run
from graphcoder.graph.spending import OutOfMoneyError, Purse, Reservation, cut_short
from graphcoder.models.errors import ModelError
from graphcoder.models.estimate import RequestSize
from graphcoder.models.metering import Meter
from graphcoder.models.prices import Prices, can_be_capped, no_price
from graphcoder.models.reply import Reply, Usage
from graphcoder.models.spec import ModelInfo, ModelSpec

_SHORTEST_REPLY = 64
_SHORTEST_WITH_THINKING = 1280
"""Claude's budget for thinking is at least 1,024 tokens, and must be under the reply's limit."""
_USUAL_LONGEST_REPLY = 32_000


class CallMeter(Meter):
    def __init__(
        self, run: Run, purse: Purse, role: Role, spec: ModelSpec, info: ModelInfo | None
    ) -> None:
        self._run, self._role, self._spec = run, role, spec
        self._info = info or ModelInfo(spec.name)
        self._prices = Prices.of(spec, info)
        self._allowance, self._charge = purse.allowance, purse.charge
        self._reservation: Reservation | None = None
        self._is_shortened = False
        self._is_announced = False
        self.usage = events.Usage()
        """That of the try that was answered."""

    async def admit(self, size: RequestSize) -> int | None:
        cap = self._run.settings.max_cost
        limit = None if cap is None else await self._reserve(cap, size)
        if not self._is_announced:
            self._is_announced = True
            self._run.emit(events.Requesting(role=self._role))
        return limit

    def settle(self, usage: Usage | None, *, is_answered: bool) -> None:
        if self._reservation:
            self._allowance.release(self._reservation)
            self._reservation = None
        if usage is None:
            return
        charge = self._priced(usage)
        spent = {f"{self._role} {self._spec.name}": asdict(charge)}
        self._allowance.add(spent)
        self._charge(spent, int(is_answered))
        if is_answered:
            self.usage = charge
        else:
            self._run.emit(events.Unanswered(role=self._role, model=self._spec.name, usage=charge))

    def require_whole(self, reply: Reply) -> None:
        """Raise OutOfMoneyError if it was the cap that cut the reply off."""
        if (cap := self._run.settings.max_cost) and self._is_shortened and reply.reached_limit:
            raise OutOfMoneyError(cut_short(self._allowance.cost, cap), reply)

    async def _reserve(self, cap: float, size: RequestSize) -> int | None:
        if self._prices is None:
            if can_be_capped(self._spec, self._info):
                return None
            raise ModelError(*no_price([self._spec]))  # Its server has stopped listing it.
        if not self._prices.quote(1).cost(1):
            return None
        tokens = size.tokens()
        quote = self._prices.quote(tokens, self._allowance.markup(self._prices))
        longest = self._longest_reply(tokens)
        thinks = self._spec.is_claude and self._spec.reasoning_effort not in (None, "none")
        shortest = min(_SHORTEST_WITH_THINKING if thinks else _SHORTEST_REPLY, longest)
        self._reservation = await self._allowance.reserve(cap, quote, shortest, longest)
        self._is_shortened = self._reservation.reply_tokens < longest
        return self._reservation.reply_tokens if quote.token_price else None

    def _longest_reply(self, input_tokens: int) -> int:
        """Return the limit on a reply that money does not shorten."""
        if self._spec.max_tokens:
            return self._spec.max_tokens
        # A server refuses a limit that the window has no room for. Compaction leaves a fifth free.
        window = self._info.window or self._run.agent.window
        room = max(window - input_tokens, window // 8)
        return min(self._info.longest_reply or _USUAL_LONGEST_REPLY, room)

    def _priced(self, usage: Usage) -> events.Usage:
        cost = usage.cost_usd
        if cost is None and self._prices:
            cost = self._prices.cost(usage)
        return events.Usage(
            requests=1,
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cached_tokens=usage.cached_tokens,
            cost_usd=cost,
        )
