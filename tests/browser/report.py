"""A report in Chromium: report.py FILE TITLE. It is of a Q4_K_M model."""

import sys
from pathlib import Path

from browser import SCREENS, check_layout, chromium, visit
from playwright.sync_api import Page, expect

MEASURE = """() => {
  const all = (selector) => [...document.querySelectorAll(selector)];
  const boxes = (selector) => all(selector).map((element) => element.getBoundingClientRect());
  const nodes = boxes(".node rect");
  const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  const isClipped = (text) => text.getBBox().width > text.parentNode.querySelector("rect").getBBox().width;
  const pixels = (text) => parseFloat(getComputedStyle(text).fontSize) * (text.getScreenCTM?.().a ?? 1);
  const targets = all("[href]").map((link) => link.getAttribute("href").slice(1));
  return {
    nodes: nodes.length,
    buffers: boxes(".buffer").filter((box) => box.width * box.height > 0).length,
    widestGauge: Math.max(...boxes(".gauge span").map((box) => box.width)),
    overlapping: nodes.filter((a) => nodes.some((b) => a !== b && overlap(a, b))).length,
    clipped: all(".node text").filter(isClipped).length,
    smallestText: Math.min(...all("text, td, p, li, .axis, pre").map(pixels)),
    deadLinks: targets.filter((id) => !document.getElementById(id)),
  };
}"""


def links_lead_from_a_time_to_the_code(page: Page) -> None:
    page.locator("#speed-decode").get_by_role("link", name="linear.q4_k.gemv").click()
    provider = page.locator(":target")
    expect(provider).to_be_in_viewport()
    provider.locator("> summary").click()
    expect(provider.get_by_text("runs on i8mm").first).to_be_visible()
    provider.get_by_text("lost on phase").first.click()
    expect(provider.get_by_text("is for prefill, not decode").first).to_be_visible()
    check_layout(page, "report-provider")
    symbol = provider.get_by_role("link").text_content()
    provider.get_by_role("link").click()
    expect(page.locator(":target")).to_contain_text(f"{symbol}(")
    expect(page.locator(":target")).to_be_in_viewport()

    function = page.get_by_label("Index to the C").get_by_role("listitem").filter(has_text="forward_decode")
    function.locator("summary").click()
    function.get_by_role("link", name="head").click()
    expect(page.locator(":target")).to_have_text("/* head */")
    expect(page.locator(":target")).to_be_in_viewport()
    check_layout(page, "report-code")


def everything_is_laid_out(page: Page, screen: str) -> None:
    page.evaluate("document.querySelectorAll('details').forEach((details) => (details.open = true))")
    check_layout(page, "report-unfolded")
    found = page.evaluate(MEASURE)
    assert found["nodes"] > 40 and found["buffers"] > 20, found
    assert (found["widestGauge"] > 5) == (screen == "desktop"), found
    assert (found["overlapping"], found["clipped"], found["deadLinks"]) == (0, 0, []), found
    assert found["smallestText"] > 8.9, found


with chromium() as browser:
    for screen in SCREENS:
        with visit(browser, screen, Path(sys.argv[1]).as_uri()) as page:
            expect(page.get_by_role("heading", level=1)).to_have_text(sys.argv[2])
            expect(page.locator("img")).to_have_count(0)
            check_layout(page, "report")
            links_lead_from_a_time_to_the_code(page)
            everything_is_laid_out(page, screen)
