"""Schedules that are made at run time, through the commands and both clients."""

import asyncio

from tests.support.client_app import Job
from tests.support.served_app import ServedApp
from tests.support.waiting import wait_until
from tidegate import AsyncClient, Schedule

EVERY_SECOND = "* * * * * *"


def test_schedules_are_made_listed_and_removed_and_outlast_their_node(brokers, tmp_path):
    def statuses():
        found = served.json("list", "schedules", "--workflow", "secret")
        return {it["schedule_id"]: it["last_status"] for it in found}

    async def make_and_remove():
        async with AsyncClient(served.app, brokers) as client:
            made = await client.schedule("b", "secret", Schedule("0 0 1 1 *"))
            return made.status, (await client.unschedule("b")).status

    with ServedApp(brokers, tmp_path) as served:
        flags = ("--timezone", "Europe/Paris", "--tenant", "acme", "--max-runtime", "1h")
        said = served.run("schedule", "a", "secret", "0 9 1 1 *", '{"text": "old"}', *flags)
        assert "Made schedule a of tenant acme" in said
        assert "-01-01 09:00:00+01:00" in said
        assert "not valid" in served.run("schedule", "a", "secret", "daily", code=1)
        assert asyncio.run(make_and_remove()) == ("confirmed", "confirmed")
        assert statuses() == {"a": None}

        served.stop_node()
        served.start_node(served.app)
        often = Schedule(EVERY_SECOND, payload=Job(text="hush"), backfill="latest")
        assert served.client.schedule("a", "secret", often, tenant="acme").result["replaced"]
        wait_until(lambda: statuses() == {"a": "succeeded"})
        assert "acme" in served.run("status")
        assert "Removed schedule a of tenant acme" in served.run("unschedule", "a")
        assert "no schedule 'a'" in served.run("unschedule", "a", code=1)
        start_id = served.records("receipts", workflow="secret")[0]["start_id"]
        assert served.client.handle("secret", start_id).result(30) == "hush"
