"""A step's limit keeps its counts through the deploys that can be told without state."""

import pytest

from tidegate import App, Throttle

BURST, DAILY, TOKENS = Throttle(9, "1s"), Throttle(2, "1d"), Throttle(1000, "1d", cost="n")


def account(job):
    return job["account"]


def account_of(job):
    return job["account"]


@pytest.mark.parametrize(
    ("before", "after", "sent"),
    [
        ([BURST, DAILY], [DAILY], 2),
        ([BURST, DAILY], [DAILY, BURST], 2),
        ([DAILY], [BURST, DAILY], 2),
        ([Throttle(9, "7d"), DAILY], [DAILY], 2),
        ([Throttle(2, "1d", account)], [Throttle(2, "1d", account_of)], 2),
        ([Throttle(2, "1d", account)], [Throttle(2, "1d", lambda job: job["account"])], 2),
        ([DAILY, TOKENS], [TOKENS], 3),
        ([TOKENS, Throttle(4, "1d")], [Throttle(4, "1d")], 4),
    ],
)
def test_a_days_count_outlasts_a_deploy(simulate, trace, before, after, sent):
    def make(throttles):
        app = App("a")

        @app.workflow
        async def flow(ctx, job: dict):
            await ctx.step("send", trace.do, "send", throttle=throttles)

        return app

    sim, job = simulate(make(before)), {"account": "a", "n": 300}
    sim.start_many("flow", [job] * 2)
    sim.advance("1h")
    sim.deploy(make(after))
    sim.start_many("flow", [job] * 4)
    sim.advance("1h")
    assert len(trace.names) == sent
