"""Finds a Chromium for the console's tests. Run as a program, it installs one if there is none."""

import os
import platform
import shutil
import subprocess
import sys
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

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


def find(playwright):
    if chosen := os.environ.get(SETTING):
        return shutil.which(chosen) or chosen
    candidates = map(shutil.which, (*NAMES, playwright.chromium.executable_path))
    return next(filter(None, candidates), None)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        path = find(playwright)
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


def install():
    with sync_playwright() as playwright:
        if find(playwright):
            return
    print("Found no Chromium, so installing one", flush=True)
    if is_root_on_debian():
        quiet = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
        for step in (["update"], ["install", "--yes", "--no-install-recommends", "chromium"]):
            subprocess.run(["apt-get", "-qq", *step], check=True, env=quiet)
    else:
        subprocess.run([sys.executable, "-m", "playwright", "install", "chromium"], check=True)


if __name__ == "__main__":
    try:
        install()
    except subprocess.CalledProcessError as error:
        sys.exit(f"{error} Install Chromium, or name one with {SETTING}.")
