"""On every page, users' text is only text, and nothing that is sealed reaches the browser."""

import pytest
from playwright.sync_api import expect

from tests.console.lists import RENDER, address, start
from tests.console.shop import MARKUP, PATIENCE_MS
from tests.support.waiting import wait_until
from tidegate import Schedule


@pytest.fixture
def spoiled_slot(client, tmp_path):
    """Makes a schedule whose payload has become invalid, and waits for a slot to be rejected."""

    def spoil(workflow, tenant, note):
        def rejected():
            [schedule] = client.list("schedules", tenant=tenant).result["items"]
            return schedule["last_status"] == "rejected"

        (fresh := tmp_path / "fresh").touch()
        payload = {"note": note, "needs": str(fresh)}
        client.schedule(MARKUP, workflow, Schedule("* * * * * *", payload=payload), tenant=tenant)
        fresh.unlink()
        tenants.append(tenant)
        wait_until(rejected)

    tenants = []
    yield spoil
    for tenant in tenants:
        client.erase(tenant)


def retrying(client, handle):
    return wait_until(lambda: (run := client.describe(handle).result).get("retrying") and run)


def test_markup_is_shown_as_text_wherever_a_user_put_it(shop, client, spoiled_slot):
    tenant = f"<i>{MARKUP}"
    start(shop, "render", [f"{MARKUP}{n}" for n in range(2)], tenant, doc=MARKUP, org=MARKUP)
    start(shop, "charge", [MARKUP], tenant, doc="plain", org=f"label {MARKUP}", error=MARKUP)
    flaky = retrying(client, client.start("flaky", {"note": MARKUP}, tenant=tenant))
    client.pause("digest", tenant=tenant, reason=f"paused {MARKUP}")
    client.set_limit(RENDER, 1, key=MARKUP, reason=f"set {MARKUP}")
    spoiled_slot("perishable", tenant, MARKUP)
    shop.deployment.wait_for("outcomes", start_id=MARKUP)
    pages = {
        "": f"paused {MARKUP}",
        "workflow?name=charge": f"org=label {MARKUP}",
        address("runs", tenant=tenant): f"org=label {MARKUP}",
        address("failures", tenant=tenant): f"PermanentError: {MARKUP}",
        address("waiting", tenant=tenant): f"{MARKUP}1",
        address("keys", tenant=tenant): MARKUP,
        "limits": f"set {MARKUP}",
        address("limit", name=RENDER): f"set {MARKUP}",
        address("queue", name=RENDER, key=MARKUP): f"{MARKUP}1",
        "tenants": f"paused {MARKUP}",
        address("tenant", name=tenant): f"{MARKUP} has gone off",
        address("schedules", tenant=tenant): f"{MARKUP} has gone off",
        "dead-letters": f"{MARKUP} has gone off",
        address("run", run_id=flaky["run_id"]): f"no line to {MARKUP}",
        address("search", q=f"no {MARKUP}"): f"no {MARKUP}",
    }
    for page, text in pages.items():
        shop.open(page)
        shop.shows(text)
        assert shop.page.locator("main").locator("img, script").count() == 0, page
    shop.open(address("run", run_id=flaky["run_id"]))
    shop.shows(f"ConnectionError: no line to {MARKUP}", "[aria-label=Retrying] .traceback pre")
    client.reset_limit(RENDER, key=MARKUP)


def test_no_page_is_sent_what_is_sealed(shop, client, spoiled_slot):
    tenant, secret = "discreet", "open sesame"
    failed = client.start("charge_sealed", {"error": secret}, tenant=tenant)
    waiting = client.start("secret", {"note": secret}, tenant=tenant, delay="1h")
    hushed = client.start("hushed", {"note": secret}, tenant=tenant)
    client.update(hushed, "say", secret)
    run_id = retrying(client, hushed)["run_id"]
    spoiled_slot("perishable_sealed", tenant, secret)
    shop.deployment.wait_for("outcomes", start_id=failed.start_id)
    pages = dict.fromkeys(["", "workflow?name=charge_sealed", "dead-letters"], "(encrypted)")
    for name in ("runs", "failures", "schedules"):
        pages[address(name, tenant=tenant)] = "(encrypted)"
    pages[address("tenant", name=tenant)] = "(encrypted)"
    pages[address("waiting", tenant=tenant)] = waiting.start_id
    for text in (run_id, failed.start_id, waiting.start_id):
        pages[address("search", q=text)] = "Encrypted. The console never shows it."

    with shop.browser.new_context(storage_state=shop.page.context.storage_state()) as context:
        page, responses = context.new_page(), []
        page.on("requestfinished", lambda request: responses.append(request.response()))
        for where, text in pages.items():
            page.goto(f"{shop.url}/#/{where}")
            expect(page.locator("main")).to_contain_text(text, timeout=PATIENCE_MS)
        sent = [each.text() for each in list(responses) if "/api/" in each.url]
    assert len(sent) > len(pages)
    for hidden in (secret, "$sealed", "_dial"):
        assert [text for text in sent if hidden in text] == []
