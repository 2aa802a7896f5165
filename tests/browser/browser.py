"""Pages in Chromium at desktop and phone width. With KERNCAST_SCREENSHOTS set to a folder, pictures are left there."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, Page, expect, sync_playwright

SCREENS = {
    "desktop": {"viewport": {"width": 1280, "height": 800}},
    "phone": {"viewport": {"width": 360, "height": 640}, "is_mobile": True, "has_touch": True, "color_scheme": "dark"},
}
# Other tests keep the cores busy.
TIMEOUT_MS = 60_000


@contextmanager
def chromium() -> Iterator[Browser]:
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@contextmanager
def visit(browser: Browser, screen: str, url: str) -> Iterator[Page]:
    """A new profile. The page must throw nothing, break no rule of its policy, and ask for nothing outside `url`."""
    context = browser.new_context(**SCREENS[screen])
    context.set_default_timeout(TIMEOUT_MS)
    faults = []
    context.on("weberror", lambda error: faults.append(error.error.stack))
    context.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
    context.on("request", lambda asked: asked.url.startswith((url, "blob:")) or faults.append(asked.url))
    page = context.new_page()
    try:
        page.goto(url)
        yield page
    finally:
        assert not faults, faults
    context.close()


def check_layout(page: Page, name: str) -> None:
    """Nothing may make the page wider than the screen."""
    width = page.viewport_size["width"]
    if folder := os.environ.get("KERNCAST_SCREENSHOTS"):
        page.screenshot(path=Path(folder) / f"{name}-{width}.png")
    widest = "Math.max(...[...document.querySelectorAll('html, section, dialog')].map(box => box.scrollWidth))"
    assert page.evaluate(widest) <= width, name
    overflows = "[...document.querySelectorAll('section, dialog')].filter(box => box.scrollWidth > box.clientWidth)"
    assert page.evaluate(f"{overflows}.map(box => box.id)") == [], name
