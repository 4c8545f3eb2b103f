"""Share an LLM provider's tokens a minute between customers on two tiers.

tidegate dev examples/llm_gateway.py
tidegate start examples/llm_gateway.py answer '{"org": "acme", "tier": "pro", "tokens": 900}'
tidegate limit set examples/llm_gateway.py throttle/pool:tokens 500000 --for 1h
"""

import asyncio
from collections import deque
from typing import Literal

from pydantic import BaseModel

from tidegate import App, Concurrency, Context, Fair, Throttle, Unavailable

QUOTA = 2_000_000  # the provider's tokens a minute
WEIGHTS = {"free": 1, "pro": 4}

app = App("gateway")


class Question(BaseModel):
    org: str
    tier: Literal["free", "pro"] = "free"
    tokens: int  # of its prompt
    max_output: int = 2000


def estimate(question: Question) -> int:
    return question.tokens + question.max_output


def weight(question: Question) -> int:
    return WEIGHTS[question.tier]


TOKENS = Throttle(QUOTA, "1m", pool="tokens", cost=estimate, fair=Fair("org", weight))


@app.workflow(tenant="org", concurrency=Concurrency(1000, key="org", max_waiting=10_000))
async def answer(ctx: Context, question: Question) -> int:
    async def ask() -> int:
        try:
            used = await provider.complete(question)
        except TooManyRequests as refusal:
            ctx.settle(0)
            raise Unavailable(retry_after=refusal.retry_after, hold=True) from refusal
        ctx.settle(used)
        return used

    # The throttle is on the step, so that a retry waits for its tokens too.
    return await ctx.step("ask", ask, throttle=TOKENS)


class TooManyRequests(Exception):
    retry_after = 5


class Provider:
    """Stands in for the provider. It refuses a call that would take a minute over its quota."""

    def __init__(self, quota: int) -> None:
        self.quota, self.used, self.refused = quota, 0, 0
        self._calls: deque[tuple[int, int]] = deque()

    def output_of(self, question: Question) -> int:
        return question.max_output // 5

    async def complete(self, question: Question) -> int:
        """Gives the tokens that the call has used."""
        now_ms, output = round(asyncio.get_running_loop().time() * 1000), self.output_of(question)
        while self._calls and self._calls[0][0] <= now_ms - 60_000:
            self.used -= self._calls.popleft()[1]
        if self.used + (tokens := question.tokens + output) > self.quota:
            self.refused += 1
            raise TooManyRequests
        self.used += tokens
        self._calls.append((now_ms, tokens))
        await asyncio.sleep(0.5 + output / 100)
        return tokens


provider = Provider(QUOTA)
