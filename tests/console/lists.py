"""What the tests of the console's lists share."""

from urllib.parse import quote

from playwright.sync_api import expect

from tests.console.shop import PATIENCE_MS

RENDER = "concurrency/render(doc)"


def address(page, **query):
    return f"{page}?" + "&".join(f"{name}={quote(text)}" for name, text in query.items())


def start(shop, workflow, ids, tenant=None, **payload):
    starts = [{"workflow": workflow, "id": it, "tenant": tenant, "payload": payload} for it in ids]
    shop.deployment.send("starts", *starts, key="one")


def has_rows(within, count):
    expect(within.locator("tbody tr")).to_have_count(count, timeout=PATIENCE_MS)


def enter(shop, label, text):
    shop.page.get_by_label(label, exact=True).fill(text)
    shop.page.keyboard.press("Enter")


def click(within, label):
    within.get_by_role("button", name=label, exact=True).click()


def submit(shop, verb, **fields):
    dialog = shop.page.get_by_role("dialog")
    for name, text in fields.items():
        dialog.locator(f"[name={name}]").fill(text)
    click(dialog, verb)
