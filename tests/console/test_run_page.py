"""A run's page: what it explains, and each action on it."""

import json
import re
import time

import pytest
from playwright.sync_api import expect

from tests.console.shop import MARKUP
from tests.support.waiting import wait_until

LARGE = 2**60 + 1


@pytest.fixture
def begin(client):
    """Starts a workflow, and gives the description once `until` holds of it."""

    def begin(workflow, until, context=None, **payload):
        handle = client.start(workflow, payload, context=context)
        return described(client, handle, until)

    return begin


def described(client, target, until):
    def look():
        found = client.describe(target).result
        return found and until(found) and found

    return wait_until(look, 60, lambda: f"another state than {client.describe(target).result}")


def state(name):
    return lambda found: found["state"] == name


def waits(kind):
    return lambda found: kind in [each["kind"] for each in found.get("waits", ())]


def visit(shop, run):
    shop.open(f"run?run_id={run['run_id']}")
    shop.shows(run["run_id"], "h1")


def card(title):
    return f"section[aria-label='{title}']"


def open_dialog(shop, label, within=None):
    (within or shop.page).get_by_role("button", name=label, exact=True).click()
    return shop.page.get_by_role("dialog")


def refreshed(shop):
    with shop.page.expect_response("**/api/describe*"):
        shop.page.evaluate("dispatchEvent(new Event('acted'))")


def test_an_order_is_approved_from_forms(shop, client, begin):
    visit(shop, run := begin("approve", waits("update")))
    shop.shows("The update add", card("Waits for"))
    dialog = open_dialog(shop, "Send", shop.card("Waits for"))
    send = dialog.get_by_role("button", name="Send")
    dialog.get_by_role("textbox").fill("-1")
    send.click()
    shop.shows("no <b>debts</b>", "dialog")
    dialog.get_by_role("textbox").fill(str(LARGE))
    send.click()
    shop.shows(str(LARGE + 1), "dialog:has(pre)")
    shop.page.get_by_role("button", name="Close").click()

    described(client, run["run_id"], waits("signal"))
    refreshed(shop)
    shop.shows(re.compile(r"The signal approval.*Times out in (3d|2d 23h)"), card("Waits for"))
    open_dialog(shop, "Send", shop.card("Waits for"))
    dialog.get_by_label("verdict").select_option(label="<b>no</b>")
    dialog.get_by_label("The <i>order's</i> number").fill("0")
    dialog.get_by_role("textbox", name="name").fill(MARKUP)
    expect(dialog.get_by_label("tier").locator("option")).to_have_text(['Default: "1"', '"1"', "1"])
    dialog.get_by_label("refund").fill("0.10")
    dialog.get_by_label("tags").fill('["a/b"]')
    send.click()
    shop.shows("order: Input should be greater than 0", "dialog")
    refreshed(shop)
    dialog.get_by_label("order").fill(str(LARGE))
    dialog.get_by_role("checkbox", name="deputy").check()
    dialog.get_by_role("group", name="deputy").get_by_label("name").fill("bo")
    dialog.get_by_label("Write it as JSON").check()
    whole = dialog.get_by_role("textbox")
    whole.fill(whole.input_value().replace('"bo"', '"bo", "level": 3'))
    dialog.get_by_label("Write it as JSON").click()
    shop.shows("The fields cannot take over your edits", "dialog")
    send.click()

    ended = described(client, run["run_id"], state("succeeded"))
    assert json.loads(ended["outcome"]["output"]) == {
        "verdict": "<b>no</b>",
        "order": LARGE,
        "by": {"name": MARKUP, "level": 1},
        "deputy": {"name": "bo", "level": 3},
        "refund": "0.10",
        "urgent": False,
        "tier": "1",
        "tags": ["a/b"],
    }


def test_a_parent_leads_to_its_child_which_retries(shop, client, begin):
    run = begin("family", waits("result"), context={"trace": MARKUP}, note=MARKUP)
    run = described(client, run["run_id"], lambda it: it["children"][0]["run_id"])
    described(client, run["children"][0]["run_id"], waits("retry"))
    visit(shop, run)
    for title in ("Progress", "Context", "Details"):
        shop.shows(MARKUP, card(title))
    shop.shows("Lap2", card("Details"))
    shop.card("Timeline").get_by_text("report").click()
    open_dialog(shop, "Show it whole")
    shop.shows("x" + MARKUP, "dialog")
    shop.page.get_by_role("button", name="Close").click()
    shop.shows("The result of its child kid", card("Waits for"))

    shop.card("Children").get_by_role("link").first.click()
    shop.shows("dial has failed 1 time", card("Retrying"))
    shop.shows(f"ConnectionError: no line to {MARKUP}", card("Retrying"))
    shop.card("Retrying").get_by_text("Traceback", exact=True).click()
    expect(shop.card("Retrying").get_by_text("in _dial")).to_be_visible()
    shop.shows(re.compile(r"The next attempt of dial.*Begins in (59m|1h)"), card("Waits for"))
    assert shop.page.locator("main").locator("img, script").count() == 0

    shop.card("Details").get_by_role("link", name=run["run_id"]).click()
    shop.shows(run["run_id"], "h1")
    shop.press("Terminate")
    assert described(client, run["run_id"], state("cancelled"))["outcome"]["reason"] == "terminate"


def test_a_step_names_the_step_that_holds_its_permit(shop, begin, tmp_path):
    def has_permit(found):
        return waits("permit")(found) and "waiting_for" not in found["waits"][0]

    holder = begin("printer", has_permit, needs=str(tmp_path / "paper"))
    visit(shop, begin("printer", waits("permit"), needs=str(tmp_path / "paper")))
    shop.shows(f"{holder['run_id']}print", card("Why its step print waits"))
    (tmp_path / "paper").touch()


def test_a_budgets_hold_and_a_cancelled_sleep_have_their_true_spans(shop, client, begin, tmp_path):
    visit(shop, run := begin("thrifty", waits("budget"), needs=str(tmp_path / "credit")))
    since_ms = run["waits"][0]["started_at"]
    wait_until(lambda: time.time() * 1000 > since_ms + 1000)
    shop.press("Release")  # so that the hold has a second round, which is short
    shop.shows("1 run will check the budget again", "#toasts")
    described(client, run["run_id"], lambda it: waits("budget")(it) and not it["steps"])
    (tmp_path / "credit").touch()
    shop.open("waiting?workflow=thrifty")
    shop.press("Release", within=shop.card("Runs that a budget holds"))
    held = described(client, run["run_id"], waits("sleep"))
    visit(shop, run)
    shop.press("Cancel")
    described(client, run["run_id"], state("cancelled"))
    refreshed(shop)
    shop.shows("rest sleep, cut short", card("Timeline"))
    figure = shop.page.locator(".span", has_text="credits").locator(".figure").inner_text()
    held_s = (held["steps"][-1]["at"] - since_ms) / 1000
    assert held_s > 1 and float(figure.removesuffix("s")) == pytest.approx(held_s, rel=0.1)


def test_a_cancel_whose_undo_raises_shows_as_parked(shop, client, begin, tmp_path):
    visit(shop, run := begin("saga", waits("sleep"), note="undo", needs=str(tmp_path / "stock")))
    shop.press("Cancel")
    described(client, run["run_id"], state("parked"))
    refreshed(shop)
    shop.shows("It is parked, and not wholly undone")
    shop.shows("the warehouse says no", card("Why it is parked"))
    expect(shop.page.get_by_role("button", name="Cancel")).to_have_count(0)
    (tmp_path / "stock").touch()
    shop.press("Resume")
    described(client, run["run_id"], state("cancelled"))


def test_a_restart_says_what_runs_again_and_is_listed_while_it_waits(shop, client, begin, tmp_path):
    visit(shop, run := begin("saga", state("failed"), note="slot"))
    shop.shows("in _release", card("Why it failed"))
    begin("saga", waits("sleep"), note="slot", needs=str(tmp_path))
    dialog = open_dialog(shop, "Restart")
    shop.shows("Runs againreserve, chargeIs keptquote", "dialog")
    dialog.get_by_label("From step").select_option("quote")
    shop.shows("Runs againquote, reserve, charge", "dialog")
    dialog.get_by_role("button", name="Restart").click()
    [entry] = shop.deployment.wait_for("ledger", type="restarted", subject=run["run_id"])
    assert entry["detail"]["from_step"] == "quote"

    listing = shop.deployment.command("runs", "--status", "waiting", "--workflow", "saga")
    assert listing.wait() == 0 and f"restart of {run['run_id']}" in listing.output
    shop.open("waiting?workflow=saga")
    shop.shows(f"{run['run_id']} restart", "tbody")
    shop.page.get_by_role("link", name=run["run_id"]).click()
    shop.shows("is reached", card("Why its restart waits"))
    shop.press("Cancel", within=shop.page.locator(".heading"))
    shop.shows("the run stays failed", "#toasts")


def test_a_cancel_tells_when_its_start_was_admitted_meanwhile(shop, client, begin, tmp_path):
    case = {"note": "race", "needs": str(tmp_path)}
    holder = begin("saga", waits("sleep"), **case)
    early, late = (begin("saga", state("waiting"), **case)["start_id"] for _ in range(2))
    shop.open(f"run?workflow=saga&start_id={late}")
    shop.press("Cancel", within=shop.page.locator(".heading"))
    shop.shows("The start is cancelled, and never ran.", "#toasts")

    shop.open(f"run?workflow=saga&start_id={early}")
    shop.shows(early, "h1")
    dialog = open_dialog(shop, "Cancel", shop.page.locator(".heading"))
    client.terminate(holder["run_id"])
    described(client, client.handle("saga", early), waits("sleep"))
    dialog.get_by_role("button", name="Cancel start").click()
    shop.shows("It had been admitted meanwhile, so steps may have run.", "#toasts")


def test_a_diverged_run_goes_on_with_the_new_code(shop, client, begin, tmp_path):
    visit(shop, run := begin("changing", state("sleeping"), needs=str(tmp_path / "deploy")))
    (tmp_path / "deploy").touch()
    shop.press("Send")
    described(client, run["run_id"], state("parked"))
    refreshed(shop)
    shop.shows("ReplayDiverged", card("Why it is parked"))
    dialog = open_dialog(shop, "Resume")
    dialog.get_by_label("Go on with the new code").check()
    dialog.get_by_role("button", name="Resume").click()
    ended = described(client, run["run_id"], state("succeeded"))
    assert "new" in [step["name"] for step in ended["steps"]]


def test_nothing_that_is_sealed_reaches_the_browser(shop, client, begin):
    run = begin("hushed", waits("update"), context={"$sealed": "bWFya2Vy"}, note="marker")
    visit(shop, run)
    dialog, texts = open_dialog(shop, "Send"), []
    for said in ("", "marker"):
        dialog.get_by_role("textbox").fill(said)
        with shop.page.expect_response("**/api/message") as answer:
            dialog.get_by_role("button", name="Send").click()
        texts.append(answer.value.text())
    shop.shows("Encrypted", "dialog:has(.inset)")
    described(client, run["run_id"], waits("retry"))
    for path in ("describe?", "step?step=long&"):
        texts.append(shop.page.request.get(f"{shop.url}/api/{path}run_id={run['run_id']}").text())
    for text in texts:
        assert "marker" not in text and "$sealed" not in text and "_dial" not in text
        assert '"sealed":true' in text or "(encrypted)" in text
    assert "marker" not in json.dumps(shop.deployment.all_of("controls"))


def test_search_finds_the_run_of_a_workflow_that_the_consoles_code_lacks(shop):
    shop.deploy(with_refund=True, with_returns=True)
    shop.deployment.start("returns", "brand-new", customer="initech", n=3)
    [run] = shop.deployment.wait_for("admissions", start_id="brand-new")
    members = f"{shop.url}/api/members"
    wait_until(lambda: '"returns"' in shop.page.request.get(members).text())
    for text in ("brand-new", "initech, 3"):
        shop.open("cluster")
        shop.search(text)
        shop.shows(f"Run {run['run_id']}", "h1")
    shop.shows("The code differs")
