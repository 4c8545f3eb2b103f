"""The pages of limits, tenants and schedules, and what holds for every page."""

import re

import pytest
from playwright.sync_api import expect

from tests.console.lists import RENDER, address, click, enter, has_rows, start, submit
from tests.console.shop import MARKUP, PATIENCE_MS
from tidegate import Schedule


def test_a_key_shows_its_queue_and_shares_and_its_limit_is_changed_for_a_while(shop, client):
    start(shop, "render", ["f0", "f1", "f2", "f3"], doc="fair", org="big")
    start(shop, "render", ["f4"], doc="fair", org="small", weight=4)
    shop.open("limits")
    shop.page.get_by_role("link", name=RENDER).click()
    shop.card("Busiest keys").get_by_role("link", name="fair").click()
    has_rows(shop.card("Queue"), 4)
    expect(shop.card("Fair shares").locator("tbody tr")).to_have_text(["small41", "big13"])
    shop.page.locator("tr", has_text="f3").get_by_role("button", name="Cancel").click()
    submit(shop, "Cancel start")
    has_rows(shop.card("Queue"), 3)

    click(shop.page, "Change")
    submit(shop, "Change", limit="2", duration="soon")
    shop.shows("duration", "dialog [role=alert]")
    submit(shop, "Change", duration="2h", reason=MARKUP)
    shop.shows("The limit is 2 for key fair, which ends in", "#toasts")
    assert shop.deployment.wait_for("admissions", start_id="f4")
    shop.open("limits?workflow=render")
    shop.shows(re.compile(f"Set from 1 by console, ends in .*: {re.escape(MARKUP)}"))
    [before] = client.list("limits", workflow="render").result["items"]
    click(shop.card("Overrides for one key"), "Change")
    submit(shop, "Change", limit="3")
    shop.shows("The limit is 3 for key fair, which ends in", "#toasts")
    [after] = client.list("limits", workflow="render").result["items"]
    assert after["until"] == pytest.approx(before["until"], abs=PATIENCE_MS)
    shop.press("Reset", within=shop.card("Overrides for one key"))
    expect(shop.card("Overrides for one key")).to_have_count(0, timeout=PATIENCE_MS)

    click(shop.card("For all keys"), "Change")
    submit(shop, "Change", limit="0")
    shop.shows("0 at once", "tbody")
    shop.press("Reset")
    shop.shows("1 at once", "tbody")


@pytest.mark.parametrize(("key", "shown"), [("", '""'), ("a, b ", '"a, b "'), ("[1]", '["[1]"]')])
def test_a_start_leads_to_its_own_keys_queue_and_limit(shop, client, key, shown):
    start(shop, "render", [f"odd{key}{n}" for n in range(3)], "odd", doc=key)
    shop.deployment.wait_for("admissions", start_id=f"odd{key}0")
    shop.open(address("run", workflow="render", start_id=f"odd{key}1"))
    shop.page.get_by_role("link", name="Others that wait here").click()
    shop.shows(f"Key {shown}", "h1")
    has_rows(shop.card("Queue"), 2)
    click(shop.page, "Change")
    submit(shop, "Change", limit="2")
    has_rows(shop.card("Queue"), 1)
    shop.press("Reset")
    shop.shows("1 at once", "[aria-label=Use]")
    assert client.list("limits", workflow="render").result["items"] == []
    client.erase("odd")


def test_a_key_of_several_fields_is_written_as_in_the_search_box(shop, client):
    large, name = 2**53 + 1, "concurrency/bill(org,weight)"
    start(shop, "bill", ["bill0", "bill1"], "billed", org="acme", weight=large)
    for text in (f"acme, {large}", f'["acme", {large}]', f'["acme","{large}"]'):
        shop.open(address("waiting", key=text))
        shop.shows("bill1", "tbody")
    shop.open(address("limit", name=name))
    click(shop.card("For all keys"), "Change")
    submit(shop, "Change", limit="2", key=f"acme, {large}")
    assert shop.deployment.wait_for("admissions", start_id="bill1")
    assert client.reset_limit(name, key=("acme", large)).result["was"]


def test_the_busiest_keys_of_a_tenant_include_one_where_it_is_far_back(shop):
    start(shop, "render", [f"one{n}" for n in range(4)], "one", doc="both")
    start(shop, "render", [f"two{n}" for n in range(40)], "two", doc="both")
    shop.open("keys")
    enter(shop, "Tenant", "two")
    shop.page.wait_for_url("**tenant=two")
    shop.shows(re.compile("^both.*43$"), "tbody")


def test_a_start_names_the_run_of_another_tenant_that_holds_its_slot(shop):
    start(shop, "render", ["hog"], "hogs", doc="shared")
    [holder] = shop.deployment.wait_for("admissions", start_id="hog")
    for tenant in ("meek", None):
        start(shop, "render", [f"of {tenant}"], tenant, doc="shared")
        shop.open(address("run", workflow="render", start_id=f"of {tenant}", tenant=tenant or ""))
        shop.shows(f"of {tenant}", "h1")
        shop.shows(f"{holder['run_id']}renderhogs", "[aria-label='Why it waits']")
    shop.open(address("run", workflow="render", start_id="hog", tenant="meek"))
    shop.shows("Not found")


def test_unpausing_a_workflow_leaves_its_tenants_paused(shop, client):
    for tenant in ("north", "south"):
        shop.open(f"tenant?name={tenant}")
        shop.shows(tenant, "h1")
        click(shop.page, "Pause")
        shop.page.get_by_role("dialog").get_by_label("Workflow").select_option("digest")
        submit(shop, "Pause")
        shop.shows(f"digest is paused for tenant {tenant}")
    shop.open("workflow?name=digest")
    shop.shows("digest", "h1")
    shop.press("Pause")
    notices = shop.page.locator(".notice", has_text="is paused")
    expect(notices).to_have_count(3, timeout=PATIENCE_MS)
    shop.press("Unpause", within=notices.filter(has_not_text="for tenant"))
    expect(notices).to_have_count(2, timeout=PATIENCE_MS)
    shop.open("tenants")
    for left, tenant in ((["south"], "north"), ([], "south")):
        shop.press("Unpause", within=shop.card("Pauses").locator("tr", has_text=tenant))
        has_rows(shop.card("Pauses"), len(left))
        assert [each["tenant"] for each in client.list("pauses").result["items"]] == left


def test_a_tenant_is_erased_only_once_its_name_is_typed(shop, client):
    start(shop, "render", ["e1", "e2"], MARKUP, doc="erased")
    client.schedule("daily", "digest", Schedule("0 9 * * *", payload={}), tenant=MARKUP)
    shop.open("tenants")
    enter(shop, "Tenant", MARKUP)
    for title in ("Waiting", "Latest runs", "Schedules"):
        has_rows(shop.card(title), 1)
    click(shop.page, "Erase")
    submit(shop, "Erase", typed="another")
    shop.shows("nothing was erased", "dialog")
    assert client.describe("render", "e2", tenant=MARKUP).status == "confirmed"
    submit(shop, "Erase", typed=MARKUP)
    shop.shows("Stopped 1 waiting start and 1 run.", "#toasts")
    has_rows(shop.page, 0)
    assert client.describe("render", "e1", tenant=MARKUP).status == "not_found"


def test_a_schedule_shows_its_own_zone_and_leads_to_its_last_slots_run(shop, client):
    client.schedule("nine", "digest", Schedule("0 9 * * *", "Asia/Tokyo", {}), tenant="tokyo")
    client.schedule("often", "digest", Schedule("* * * * * *", "Asia/Tokyo", {}), tenant="tokyo")
    shop.open("schedules?tenant=tokyo")
    shop.shows(re.compile(r"\d 09:00 Asia/Tokyo.*None yet"), "tr:has-text('nine')")
    [run] = shop.deployment.wait_for("admissions", tenant="tokyo")
    shop.page.get_by_label("Last slot").select_option("started")
    has_rows(shop.page, 1)
    shop.page.get_by_role("link", name="Asia/Tokyo").click()
    shop.shows(run["run_id"], "h1")
    client.unschedule("often", tenant="tokyo")


def test_it_warns_when_the_only_worker_stops(shop):
    shop.open("")
    shop.shows("1 worker", "#health")
    shop.worker.stop()
    try:
        shop.shows("No worker", ".health.warn")
        shop.shows("No live worker has")
    finally:
        shop.worker = shop.deployment.worker()
    shop.shows("1 worker", ".health.good")


# What sticks out of the window or of its card, or has its text cut at the side.
CUT_OFF = """() => [...document.querySelectorAll("html, main *:not(svg, svg *, input, select)")]
  .filter((it) => it.scrollWidth > it.clientWidth + 1 && it.clientWidth > 0
    && (it.tagName === "HTML" || getComputedStyle(it).overflowX !== "visible"))
  .map((it) => `${it.tagName}.${it.className}: ${it.textContent.slice(0, 40)}`)"""


@pytest.fixture
def resized(shop):
    size = shop.page.viewport_size
    yield lambda width: shop.page.set_viewport_size({"width": width, "height": 800})
    shop.page.set_viewport_size(size)


def test_long_keys_are_readable_on_every_page_at_every_width(shop, client, resized):
    long = "0123456789abcdef" * 10
    start(shop, "render", [f"{long}{n}" for n in range(3)], long, doc=long, org=long)
    start(shop, "charge", [long], long, doc=long, org=long, error=long)
    client.schedule(long, "digest", Schedule("0 9 * * *", payload={}), tenant=long)
    client.set_limit(RENDER, 1, key=long, reason=long)
    start(shop, "render", [f"{long}!"], long, weight="heavy")
    shop.deployment.wait_for("outcomes", start_id=long)
    pages = ["", "workflow?name=render", "runs", "failures", "keys", "limits", "tenants"]
    pages += [address(it, tenant=long) for it in ("waiting", "schedules")]
    pages += [address("limit", name=RENDER), address("queue", name=RENDER, key=long)]
    pages += [address("tenant", name=long), address("search", q=long)]
    pages += [address("run", workflow="render", start_id=f"{long}1", tenant=long)]
    for page in [*pages, "dead-letters", "cluster"]:
        shop.open(page)
        shop.shows("Workers" if page == "cluster" else long)
        for width in (360, 890, 1110, 1210, 1340):
            resized(width)
            assert shop.page.evaluate(CUT_OFF) == [], (page[:20], width)
    client.erase(long)
    client.reset_limit(RENDER, key=long)
