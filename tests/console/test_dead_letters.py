"""Dead letters that remember their retries, and stay open."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from playwright.sync_api import expect

from tests.console.app import make_app
from tests.console.shop import APP, PATIENCE_MS
from tests.support.processes import Process
from tidegate.client.session import Session
from tidegate.console.letters import MOST_LETTERS, Letters


def letter_of(shop, text):
    return shop.page.locator("details.letter", has_text=text)


def seen_by_a_new_console(deployment):
    session = Session(make_app(deployment.name).catalog, deployment.settings(), None)
    with closing(session), ThreadPoolExecutor() as pool:  # Playwright has this thread's loop
        items = pool.submit(asyncio.run, Letters(session).latest()).result()["items"]
    retries = [each["retried"] for each in items if each["retried"]]
    return {each.affected[0].start_id: each.by for each in retries}


def test_a_retry_is_remembered_whoever_made_it_and_leads_to_its_run(shop, brokers, tmp_path):
    deployment, names = shop.deployment, ["by-command", "by-page", "by-page-too"]
    for name in names:
        deployment.start("gated", name, note="acme", needs=str(tmp_path / "fix"))
    for name in names:
        deployment.wait_for("receipts", start_id=name)
    first = [it for it in deployment.wait_for("dead-letters", 3) if "gated" in it["reason"]]
    letter_id = min(first, key=lambda it: it["offset"])["id"]
    (tmp_path / "fix").touch()
    arguments = ["dead-letters", "retry", APP, letter_id, "--brokers", brokers]
    command = Process(arguments, tmp_path / "log", {"TIDEGATE_TEST_APP": deployment.name})
    assert command.wait() == 0, command.output

    shop.open("dead-letters")
    letter = letter_of(shop, "by-command")
    expect(letter).to_contain_text("from the command line", timeout=PATIENCE_MS)
    shop.page.get_by_role("button", name="Retry these").click()
    shop.page.get_by_role("dialog").get_by_role("button", name="Retry").click()
    expect(letter_of(shop, "by-page-too")).to_contain_text("from the console", timeout=PATIENCE_MS)
    shop.page.keyboard.press("Escape")  # other tests' letters may be unusable
    by = dict(zip(names, ["command line", "console", "console"], strict=True))
    assert by.items() <= seen_by_a_new_console(deployment).items()

    [run] = deployment.wait_for("admissions", start_id="by-command")
    letter.locator("summary").click()
    letter.get_by_role("link", name="by-command").click()
    shop.shows(f"Run {run['run_id']}", "h1")


def test_a_letter_stays_open_while_more_arrive_than_are_listed(shop):
    shop.deployment.start("ship", "being read", n="none")
    shop.open("dead-letters")
    letter = letter_of(shop, "being read")
    letter.locator("summary").locator("time").click()
    flood = {"workflow": "ship", "payload": {"n": "flood"}}
    shop.deployment.send("starts", *[flood] * MOST_LETTERS)
    expect(letter_of(shop, "flood")).to_have_count(MOST_LETTERS, timeout=PATIENCE_MS)
    expect(letter.get_by_text("being read")).to_be_visible()
    expect(shop.page.locator("details[open]")).to_have_count(1)
