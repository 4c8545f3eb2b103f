"""The console's pages, as the person on call goes through them."""

import re

import pytest
from playwright.sync_api import expect

from tests.console.app import make_app
from tests.console.lists import click, enter, start
from tests.console.shop import MARKUP, PATIENCE_MS
from tests.support.waiting import wait_until
from tidegate import Client


def test_a_waiting_start_says_why_and_runs_once_its_holder_is_cancelled(shop):
    shop.deployment.start("ship", "first", customer="<i>acme</i>", n=1)
    shop.deployment.start("ship", "second", customer="<i>acme</i>", n=2**60 + 1, note=MARKUP)
    [holder] = shop.deployment.wait_for("admissions", start_id="first")
    shop.open("")
    shop.shows("<i>acme</i>", "section[aria-label='Busiest keys']")
    shop.card("Workflows").get_by_role("link", name="ship").click()
    shop.page.get_by_role("link", name=re.compile(r"Concurrency\s*1 waiting")).click()
    shop.page.get_by_role("link", name="second").click()

    shop.shows("The concurrency limit of 1 for key <i>acme</i> is reached.")
    expect(shop.card("Why it waits")).to_contain_text(holder["run_id"])
    expect(shop.card("Payload")).to_contain_text(MARKUP)
    expect(shop.card("Payload")).to_contain_text(str(2**60 + 1))
    shop.press("Cancel", within=shop.card("Why it waits"))

    shop.shows("sleeping", "h1")
    shop.card("Timeline").get_by_text("pack").click()
    expect(shop.card("Timeline").get_by_text(MARKUP)).to_be_visible()
    expect(shop.card("Timeline")).to_contain_text("transit")
    assert shop.page.locator("main").locator("img, script").count() == 0
    assert shop.deployment.wait_for("outcomes", run_id=holder["run_id"], status="cancelled")
    shop.open("workflow?name=ship")
    shop.shows("cancelled 1", "section[aria-label=Outcomes]")


def test_a_step_says_why_it_waits_at_a_limit_that_was_lowered(shop, brokers):
    shop.deployment.start("ask", "dear", customer=MARKUP, n=500)
    shop.open("run?workflow=ask&start_id=dear")
    shop.shows("The throttle of 100 in 1h in pool tokens is less than its cost of 500.")
    with Client(make_app(shop.deployment.name), brokers) as client:
        client.set_limit("throttle/pool:tokens", 0, reason=MARKUP)
    shop.shows(f"It is declared as 100, and was set for all keys ({MARKUP}).")
    expect(shop.card("Why its step call waits")).to_contain_text("lets nothing pass")
    shop.open("keys")
    shop.shows("set from 100, 1 over the whole limit")


def test_search_finds_a_run_by_its_id_its_starts_id_or_its_idempotency_key(shop):
    shop.deployment.start("ship", "a/b?c=d", customer="globex", n=7)
    [run] = shop.deployment.wait_for("admissions", start_id="a/b?c=d")
    for text in (run["run_id"], "a/b?c=d", "globex, 7", '["globex", 7]'):
        shop.open("cluster")
        shop.shows("Nodes and workers", "h1")
        shop.search(text)
        shop.shows(f"Run {run['run_id']}", "h1")
    shop.search("nobody")
    shop.shows("Nothing has this id")


def test_search_asks_for_the_tenant_where_several_have_the_id(shop):
    for tenant in ("left", "right"):
        start(shop, "digest", ["twin"], tenant)
    [run] = shop.deployment.wait_for("admissions", start_id="twin", tenant="right")
    shop.open("cluster")
    shop.page.get_by_role("heading", name="Nodes and workers").click()
    shop.page.keyboard.type("/twin\n")
    shop.shows("Several tenants have this id")
    enter(shop, "Tenant", "right")
    shop.shows(f"Run {run['run_id']}", "h1")
    shop.open("run?workflow=digest&start_id=twin&tenant=left")
    shop.shows("Tenantleft", "[aria-label=Details]")
    shop.open("run?workflow=digest&start_id=twin")
    shop.shows(re.compile("That cannot be shown.*tenant"))


def test_the_theme_is_switched_and_remembered(shop):
    shop.open("cluster")
    for scheme in ("dark", "light"):
        click(shop.page, "Switch between light and dark")
        shop.page.reload()
        expect(shop.page.locator("html")).to_have_css("color-scheme", scheme)


def test_a_pause_holds_starts_until_it_is_lifted(shop):
    shop.open("workflow?name=yearly")
    shop.press("Pause")
    shop.shows("yearly is paused")
    shop.deployment.start("yearly", "held")
    shop.open("run?workflow=yearly&start_id=held")
    shop.shows("The workflow is paused by console.")
    shop.press("Unpause")
    shop.shows("running", "h1")
    shop.open("schedules")
    shop.shows("0 0 29 2 * Europe/Paris")


@pytest.mark.parametrize(("workflow", "repair"), [("fails", "Restart"), ("parks", "Resume")])
def test_a_run_that_went_wrong_goes_on_after_its_repair(shop, tmp_path, workflow, repair):
    shop.deployment.start(workflow, "fragile", needs=str(tmp_path / "file"))
    shop.open(f"runs?workflow={workflow}")
    shop.shows("the <b>file</b> is missing")
    (tmp_path / "file").touch()
    shop.press(repair)
    shop.shows("succeeded", "table")


def test_encrypted_data_never_reaches_the_browser(shop):
    shop.deployment.start("secret", "sealed", note="marker")
    shop.deployment.start("secret", "broken", note="marker", n="no number")
    shop.deployment.wait_for("outcomes", start_id="sealed")
    shop.deployment.wait_for("receipts", start_id="broken")
    shop.open("run?workflow=secret&start_id=sealed")
    for title in ("Payload", "Output"):
        shop.shows("Encrypted", f"section[aria-label={title}]")
    for path in ("describe?workflow=secret&start_id=sealed", "search?q=sealed", "dead-letters"):
        text = shop.page.request.get(f"{shop.url}/api/{path}").text()
        assert '"sealed":true' in text and "marker" not in text


def test_a_dead_letter_that_is_still_unusable_is_not_sent_again(shop):
    shop.deployment.start("ship", "unusable", note=MARKUP, n="no number")
    shop.open("dead-letters")
    letter = shop.page.locator("details", has_text=MARKUP)
    shop.press("Retry", within=letter)
    shop.shows("It is still unusable", "dialog")
    shop.page.get_by_role("button", name="Back").click()
    assert [each.get("id") for each in shop.deployment.all_of("starts")].count("unusable") == 1


def test_a_dead_letter_runs_when_it_is_retried_after_a_deploy(shop):
    """The node is deployed without a workflow that the console declares, and then with it."""
    shop.deployment.start("refund", "early")
    shop.open("dead-letters")
    letter = shop.page.locator("details", has_text="unknown workflow 'refund'")
    expect(letter).to_be_visible(timeout=PATIENCE_MS)
    shop.deploy(with_refund=True)
    shop.press("Retry", within=letter)
    assert shop.deployment.wait_for("admissions", workflow="refund", start_id="early")
    expect(letter).to_contain_text("from the console", timeout=PATIENCE_MS)
    expect(shop.page.get_by_text("The code differs")).to_have_count(0, timeout=PATIENCE_MS)


def test_a_mistyped_address_is_explained_and_sends_the_nodes_nothing(shop):
    shop.open("runs?status=sideways")
    shop.shows("status must be one of")
    assert "sideways" not in {each.get("status") for each in shop.deployment.all_of("controls")}


def test_without_a_node_the_pages_say_so(shop):
    shop.open("cluster")
    shop.shows("0–1", "section[aria-label=Nodes]")  # noqa: RUF001
    shop.shows("ship", "section[aria-label=Workers]")
    shop.node.stop()
    shop.shows("No node is running")
    shop.open("runs")
    shop.shows("No node is answering")
    shop.node = None
    shop.deploy()
    shop.shows("Runs", "h1")


def test_it_asks_nothing_while_no_browser_is_looking(shop):
    def asked_by_the_next_heartbeat():
        [node] = shop.deployment.members().nodes
        wait_until(lambda: shop.deployment.members().nodes[0].sent_ms > node.sent_ms)
        return len(shop.deployment.all_of("controls"))

    shop.open("")
    shop.shows("Overview", "h1")
    shop.page.goto("about:blank")
    asked = asked_by_the_next_heartbeat()
    assert [asked_by_the_next_heartbeat() for _ in range(2)] == [asked, asked]
