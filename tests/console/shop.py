"""A deployment of tests/console/app.py, and a browser on its console."""

import re

from playwright.sync_api import expect

from tests.console.app import make_app
from tests.support.waiting import wait_until

APP = "tests.console.app:app"
TOKEN = "a-token-of-some-length"
PROXY = "ops.localhost"  # Chromium takes it for loopback, and the console does not
MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"
PATIENCE_MS = 30_000


class Shop:
    """A deployment, and a browser that is signed in to its console."""

    def __init__(self, deployment, worker, browser):
        self.deployment, self.worker, self.browser = deployment, worker, browser
        self.app = self.node = None
        self.page = browser.new_page()
        self.page.set_default_timeout(PATIENCE_MS)
        self.faults, self.requested = [], []
        self.page.on("pageerror", lambda error: self.faults.append(str(error)))
        self.page.on("dialog", lambda dialog: self.faults.append("an alert") or dialog.dismiss())
        self.page.on("console", self._logged)
        self.page.on("request", lambda request: self.requested.append(request.url))

    def _logged(self, message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            self.faults.append(message.text)

    def sign_in(self, console):
        found = wait_until(lambda: re.search(r"http://\S+", console.output), 60, "the console")
        self.url = found[0]
        self.page.goto(self.url)
        for token in ("not it", TOKEN):
            self.page.get_by_label("The console's token").fill(token)
            self.page.get_by_role("button", name="Sign in").click()
            self.shows("No node is answering" if token == TOKEN else "not the console's token")

    def deploy(self, **options):
        if self.node:
            self.node.stop()
        self.app = make_app(self.deployment.name, **options)
        self.node = self.deployment.thread_node(app=self.app)
        self.node.ready()

    def open(self, address):
        self.page.goto(f"{self.url}/#/{address}")

    def search(self, text):
        self.page.get_by_role("searchbox").fill(text)
        self.page.keyboard.press("Enter")

    def shows(self, text, where="main"):
        expect(self.page.locator(where)).to_contain_text(text, timeout=PATIENCE_MS)

    def card(self, title):
        return self.page.get_by_role("region", name=title)

    def press(self, label, within=None):
        (within or self.page).get_by_role("button", name=label, exact=True).click()
        self.page.get_by_role("dialog").get_by_role("button", name=label).click()
