"""Chromium from PATH, driven by Playwright."""

import contextlib

from playwright.sync_api import expect, sync_playwright

from tests.support.tools import tool
from tests.support.waiting import DEADLINE

PHONE, LAPTOP = {"width": 360, "height": 740}, {"width": 1280, "height": 800}
# Left alone, Chromium asks its maker's servers for updates.
FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--no-proxy-server",
]


@contextlib.contextmanager
def chromium():
    program = tool("chromium")
    expect.set_options(timeout=DEADLINE * 500)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=FLAGS) as browser,
    ):
        yield browser


def new_tab(browser, size, **options):
    """With a storage of its own, as on another device."""
    context = browser.new_context(viewport=size, **{"locale": "en-GB", "reduced_motion": "reduce", **options})
    context.set_default_timeout(DEADLINE * 500)
    return context.new_page()
