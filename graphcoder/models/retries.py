"""The one place where a failed request is tried again."""

import math
import os
import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, stop_after_attempt

from graphcoder.errors import UsageError
from graphcoder.models.errors import ModelError, TransientError

ATTEMPTS = 6
FIRST_DELAY = 2.0
LONGEST_DELAY = 120.0

T = TypeVar("T")


async def with_retries(
    attempt: Callable[[], Awaitable[T]], announce: Callable[[int, float, str], None]
) -> T:
    """Run `attempt`. Before each wait, announce the attempt that failed, the delay and why."""
    first_delay = _first_delay()

    def wait(state: RetryCallState) -> float:
        back_off = first_delay * 2.0 ** (state.attempt_number - 1) * random.uniform(1, 1.25)
        return max(min(back_off, LONGEST_DELAY), _failure(state).retry_after or 0)

    def before_sleep(state: RetryCallState) -> None:
        error, delay = _failure(state), state.upcoming_sleep
        if delay > LONGEST_DELAY:
            remedy = f"The provider asks for a wait of {delay:,.0f} s. Resume the thread after it."
            raise ModelError(error.cause, remedy) from error
        announce(state.attempt_number, delay, error.cause)

    retrying = AsyncRetrying(
        retry=retry_if_exception_type(TransientError),
        stop=stop_after_attempt(ATTEMPTS),
        wait=wait,
        before_sleep=before_sleep,
        reraise=True,
    )
    try:
        return await retrying(attempt)
    except TransientError as error:
        raise ModelError(f"After {ATTEMPTS} attempts: {error.cause}", error.remedy) from error


def _failure(state: RetryCallState) -> TransientError:
    error = state.outcome.exception() if state.outcome else None
    assert isinstance(error, TransientError)
    return error


def _first_delay() -> float:
    text = os.environ.get("GRAPHCODER_RETRY_DELAY") or str(FIRST_DELAY)
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        cause = f"GRAPHCODER_RETRY_DELAY is {text!r}, which is not a number of seconds."
        raise UsageError(cause, "Set it to a number such as 2, or unset it.")
    return seconds
