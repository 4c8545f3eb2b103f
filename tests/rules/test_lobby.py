"""An entity's messages keep their order, wherever its rate limit is and whatever is under way."""

import random

import pytest

from tests.rules.rig import Rig
from tests.runs.test_entities import Cart, declare, send
from tidegate import App, RateLimit


def entity(handled, limit=999):
    app = App("rules")
    declare(app, handled, rate_limit=RateLimit(limit, "1h", key="other"))
    return Rig(app, runs=None, instant=False)


def assert_ends_with(sim, handled, messages):
    sim.start_worker()
    sim.advance("31d")
    sim.stop_worker()
    assert handled == list(messages) and sim.leftovers() == []


@pytest.mark.parametrize("seed", range(6))
def test_messages_that_ask_different_rate_keys_keep_their_order(seed):
    with entity(handled := []) as sim:
        with sim.unread():
            for n in range(12):
                send(sim, n, payload=Cart(other=f"user-{n % 5}"))
                sim.deliver(seed, seed + n)
            if seed % 2:
                sim.repartition(seed + 2)
        assert_ends_with(sim, handled, range(12))


def test_a_message_that_is_dropped_or_cancelled_holds_up_no_other():
    with entity(handled := [], limit=1) as sim:
        sim.pause("cart")
        with sim.unread():
            for n, user in enumerate("abacbde"):
                send(sim, n, payload=Cart(other=user), id=str(n))
        assert sim.cancel("cart", "3").status == "confirmed"
        sim.unpause("cart")
        assert_ends_with(sim, handled, [0, 1, 5, 6])


@pytest.mark.parametrize("seed", range(48))
def test_messages_keep_their_order_while_a_holder_at_the_rate_key_ends(seed):
    dice = random.Random(seed)
    with entity(handled := []) as sim:
        sim.start("cart", Cart(other=f"user-{seed}"), id="holder")
        send(sim, *range(unread := seed % 3))
        with sim.unread():
            for n in range(unread, 12):
                send(sim, n)
                if n == 4:
                    sim.send("controls", {"op": "terminate", "run_id": sim.run_id("holder")})
                if dice.random() < 0.2:
                    sim.start("cart", Cart(other=f"user-{n}"))
                sim.deliver(dice.randrange(8), seed + n)
            if seed % 4 == 3:
                sim.repartition(seed % 7 + 1)
        assert_ends_with(sim, handled, range(12))
