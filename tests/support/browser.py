"""Finds a Chromium for the console's tests. Run as a program, it installs one if there is none.

That is Playwright's own, or with `--apt` Debian's, for which it needs only the standard library.
"""

import os
import platform
import shutil
import subprocess
import sys
from contextlib import contextmanager

SETTING = "TIDEGATE_TEST_BROWSER"
NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome")
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def sync_playwright():
    from playwright import sync_api

    return sync_api.sync_playwright()


def find(*others):
    if chosen := os.environ.get(SETTING):
        return shutil.which(chosen) or chosen
    candidates = map(shutil.which, (*NAMES, *others))
    return next(filter(None, candidates), None)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        path = find(playwright.chromium.executable_path)
        assert path, f"found no Chromium; run `make test`, or name one with {SETTING}"
        browser = playwright.chromium.launch(executable_path=path, args=OFFLINE)
        try:
            yield browser
        finally:
            browser.close()


def is_root_on_debian():
    """Ubuntu has apt too, but its chromium package only points to a snap."""
    try:
        return os.geteuid() == 0 and platform.freedesktop_os_release()["ID"] == "debian"
    except OSError:
        return False


def install_from_apt():
    if is_root_on_debian() and not find():
        print("Found no Chromium, so installing Debian's", flush=True)
        quiet = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
        for step in (["update"], ["install", "--yes", "--no-install-recommends", "chromium"]):
            subprocess.run(["apt-get", "-qq", *step], check=True, env=quiet)


def install_from_playwright():
    with sync_playwright() as playwright:
        if find(playwright.chromium.executable_path):
            return
    print("Found no Chromium, so installing Playwright's", flush=True)
    subprocess.run([sys.executable, "-m", "playwright", "install", "chromium"], check=True)


if __name__ == "__main__":
    try:
        (install_from_apt if "--apt" in sys.argv else install_from_playwright)()
    except subprocess.CalledProcessError as error:
        sys.exit(f"{error} Install Chromium, or name one with {SETTING}.")
