"""Counts, runs and failures as the nodes keep them, and acting on all that match."""

import re
from itertools import count

import pytest
from playwright.sync_api import expect

from tests.console.lists import address, click, enter, has_rows, start, submit
from tests.console.shop import MARKUP, PATIENCE_MS
from tests.support.waiting import wait_until

numbers = count(100)


def end(shop, errors, tenant=None, workflow="charge", **payload):
    """A run for each error, or a success for each empty one. Returns their starts' ids."""
    ids = [f"c{next(numbers)}" for _ in errors]
    for start_id, error in zip(ids, errors, strict=True):
        start(shop, workflow, [start_id], tenant, error=error, **payload)
    for start_id in ids:
        shop.deployment.wait_for("outcomes", start_id=start_id)
    return ids


def test_a_new_console_counts_what_two_nodes_saw_before_it_started(shop):
    def failed():
        return len(shop.deployment.seen("outcomes", workflow="charge", status="failed"))

    second = shop.deployment.thread_node("b", app=shop.app, standbys=0)
    for doc in "abcdefgh":
        end(shop, ["declined"], doc=doc, org="early")
    console = shop.deployment.command("console", "--port", 0)
    shop.deployment.wait_for_nodes(2)
    url = wait_until(lambda: re.search(r"http://\S+", console.output), 60, "the console")[0]
    with shop.browser.new_page() as page:

        def shows(where, text):
            expect(page.locator(where)).to_contain_text(text, timeout=PATIENCE_MS)

        page.goto(f"{url}/#/workflow?name=charge")
        shows("section[aria-label=Outcomes]", re.compile(f"per 1m.*failed {failed()}$", re.S))
        page.get_by_role("link", name="Last day").click()
        shows("section[aria-label=Outcomes]", re.compile(f"per 15m.*failed {failed()}$", re.S))
        page.locator("g.opens").last.click()
        shows("table", "declined")
        page.goto(f"{url}/#/runs?label.org=early")
        shows("main", "8 found")
        page.goto(f"{url}/#/cluster")
        has_rows(page.get_by_role("region", name="Nodes"), 2)
    console.stop()
    second.stop()
    shop.deployment.wait_for_nodes(1)


def test_runs_are_found_by_tenant_key_label_and_time_with_their_total(shop):
    end(shop, [""] * 3, "finder", doc="x", org="a=b")
    end(shop, [""] * 2, "finder", doc="x", org="other")
    end(shop, [""], "finder", doc="y", org="a=b")
    shop.open("runs")
    for label, text, found in [("Tenant", "finder", 6), ("Key", "x", 5), ("Label", "org=a=b", 3)]:
        enter(shop, label, text)
        shop.shows(f"{found} found")
        has_rows(shop.page, found)
    shop.shows(re.compile(r"\d\d:\d\d:\d\d (UTC|GMT\S+)ended"), "tbody")
    shop.page.get_by_label("Time").select_option("Between…")
    shop.page.get_by_label("From").fill("2020-01-01T00:00")
    shop.page.get_by_label("Until").fill("2020-01-02T00:00")
    click(shop.page, "Apply")
    shop.shows("No run matches")
    shop.page.get_by_label("Time").select_option("Last hour")
    shop.shows("3 found")
    shop.page.get_by_title("Remove this filter").click()
    shop.shows("5 found")


def test_one_kind_of_failure_is_restarted_and_only_the_runs_that_were_counted(shop):
    counted = end(shop, [f"{MARKUP} for order {n}" for n in range(3)], "grouped")
    [other] = end(shop, ["out of stock"], "grouped")
    shop.open("failures?tenant=grouped")
    has_rows(shop.page, 2)
    shop.page.locator("tr", has_text=MARKUP).get_by_role("link", name="3", exact=True).click()
    click(shop.page, "Restart all…")
    shop.shows("Restart 3 failed runs?", "dialog")
    [late] = end(shop, [f"{MARKUP} for order 9"], "grouped")
    submit(shop, "Restart 3 failed runs")
    shop.shows("3 failed runs restarted.", "#toasts")
    for start_id in counted:
        shop.deployment.wait_for("outcomes", start_id=start_id, status="succeeded")
    shop.open("runs?tenant=grouped&status=failed")
    shop.shows("2 found")
    assert not any(shop.deployment.seen("admissions", start_id=it)[1:] for it in (late, other))
    assert shop.page.locator("main").locator("img, script").count() == 0


@pytest.mark.parametrize(
    ("verb", "status", "then"), [("Cancel", "live", "cancelled"), ("Restart", "failed", "running")]
)
def test_acting_on_all_refuses_a_batch_that_matches_in_part(shop, client, verb, status, then):
    def run_of(*orgs):
        handles = client.start_many("paired", [{"org": org} for org in orgs], tenant=verb)
        [receipt] = shop.deployment.wait_for("receipts", start_id=handles[0].start_id)
        if status == "failed":
            client.finish(receipt["run_id"], status="failed")
        return receipt["run_id"]

    mixed, alike = run_of("other", "mine"), run_of("mine", "mine")
    before = client.describe(mixed).result["state"]
    shop.open(f"runs?tenant={verb}&status={status}&label.org=mine")
    shop.shows("Only some of its items match", f"tr:has-text('{mixed}')")
    click(shop.page, f"{verb} all…")
    submit(shop, f"{verb} 2 {status} runs")
    shop.shows(re.compile(f"1 could not be .*a batch.*1 {status} run"), "dialog:has-text('could')")
    click(shop.page, "Close")
    wait_until(lambda: client.describe(alike).result["state"] == then)
    left = client.describe(mixed).result
    assert (left["state"], left["generation"], left["stopping"]) == (before, 1, None)


@pytest.mark.parametrize("press_ms", [0, 300])
def test_acting_on_all_takes_a_filter_that_was_just_typed_exactly(shop, client, press_ms):
    tenant, key = f"edge{press_ms}", f" pad{press_ms}"
    start(shop, "render", [f"{tenant}a{n}" for n in range(3)], tenant, doc=key, org=" pad")
    start(shop, "render", [f"{tenant}b"], f"{tenant} ", doc=key, org=" pad")
    shop.open("waiting?workflow=render")
    enter(shop, "Key", key)
    enter(shop, "Label", "org= pad")
    shop.shows('org=" pad"', ".chip")
    has_rows(shop.page, 3)
    shop.page.get_by_label("Tenant").fill(f"{tenant} ")
    shop.page.get_by_role("button", name="Cancel all…").click(delay=press_ms)
    shop.shows(f'WorkflowrenderTenant"{tenant} "Key"{key}"Labelsorg=" pad"', "dialog")
    submit(shop, "Cancel 1 waiting start")
    shop.shows("Nothing waits here")
    assert len(client.list("waiting", tenant=tenant).result["items"]) == 2
    client.erase(tenant)


def test_encrypted_errors_are_one_group_and_never_reach_the_browser(shop):
    end(shop, ["marker one", "marker two"], workflow="charge_sealed")
    shop.open("failures?workflow=charge_sealed")
    shop.shows(re.compile(r"PermanentError: \(encrypted\).*2$"), "tbody")
    for path in ("list?kind=errors", "list?kind=runs", "matching?op=restart&kind=runs"):
        text = shop.page.request.get(f"{shop.url}/api/{path}&workflow=charge_sealed").text()
        assert "run_id" in text and "marker" not in text and "$sealed" not in text


def test_a_backlog_longer_than_one_scan_is_paged_searched_and_cancelled(shop):
    start(shop, "render", [f"b{n}" for n in range(2201)], "flood", doc="backlog")
    start(shop, "render", ["rare"], "rare", doc="backlog")
    shop.open("keys?tenant=rare")
    shop.shows("2,201", "tbody")
    shop.open("waiting?tenant=flood")
    has_rows(shop.page, 50)
    first = shop.page.locator("tbody code").first.inner_text()
    shop.page.get_by_role("link", name="Next page").click()
    shop.shows("First page")
    expect(shop.page.get_by_text(first, exact=True)).to_have_count(0)
    click(shop.page, "Cancel all…")
    submit(shop, "Cancel 2,200 waiting starts", reason="a mistake")
    expect(shop.page.get_by_role("dialog")).to_have_count(0, timeout=4 * PATIENCE_MS)
    shop.shows("2,200 waiting starts cancelled.", "#toasts")
    shop.open(address("waiting", key="backlog"))
    has_rows(shop.page, 1)
    shop.shows("rare", "tbody")

    shop.open("runs?tenant=flood")
    click(shop.page, "Cancel all…")
    submit(shop, "Cancel 1 live run")
    [run] = shop.deployment.wait_for("admissions", tenant="flood")
    assert shop.deployment.wait_for("cancellations", run_id=run["run_id"])
