"""The Chromium that is installed, driven by Playwright."""

import os
import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from .postgres import missing

# The shell comes first: it has no window to build, so it opens a page for a quarter of the work.
NAMES = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@contextmanager
def chromium():
    path = next(filter(None, map(shutil.which, (os.environ.get("ONWARD_TEST_BROWSER", ""), *NAMES))), None)
    if path is None:
        missing("No Chromium. Install it (apt-get install chromium-headless-shell), or set ONWARD_TEST_BROWSER.")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=[*QUIET, "--disable-gpu"])
        yield browser
        browser.close()
