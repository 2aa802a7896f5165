"""Chat on the server's page in Chromium: chat_page.py URL [PICTURE]. The server has the key `secret`."""

import shutil
import sys

from playwright.sync_api import expect, sync_playwright

MARKUP = "<img src=x onerror=document.title=1> Hello"

with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(sys.argv[1])
    box, key = page.get_by_label("Message"), page.get_by_label("API key")

    box.fill(MARKUP)
    box.press("Enter")
    expect(page.locator(".error")).to_contain_text("API key")
    expect(box).to_have_value(MARKUP)

    key.fill("secret")
    with page.expect_response("**/completions") as answered:
        box.press("Enter")
    assert answered.value.ok
    expect(page.locator(".assistant span")).not_to_be_empty()
    expect(page.locator("#send")).to_have_text("Send", timeout=60000)
    expect(page.locator(".user")).to_have_text(MARKUP)
    answer = page.locator(".assistant span").text_content()
    if len(sys.argv) > 2:
        page.screenshot(path=sys.argv[2])

    box.fill("More")
    with page.expect_request("**/completions") as asked:
        box.press("Enter")
    assert [message["content"] for message in asked.value.post_data_json["messages"]] == [MARKUP, answer, "More"]

    page.get_by_text("New chat").click()
    expect(page.locator("main > div")).to_have_count(0)
    assert not errors and page.title() == "kerncast", errors
