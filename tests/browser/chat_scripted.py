"""The chat page against scripted answers: chat_scripted.py ADDRESS, where a server gives the page's files."""

import json
import re
import secrets
import sys
from pathlib import Path

from browser import check_layout, chromium, visit
from chat_controls import (
    answer_text,
    button,
    chat_command,
    delete_chat,
    last_answer,
    message_box,
    open_chat,
    problem,
    send,
    set_settings,
    wait_for_end,
    wait_for_models,
    warns_before_closing,
)
from chat_markdown import check_markdown
from playwright.sync_api import Page, expect
from scripted_server import MODELS, ScriptedServer

MARKUP = "<img src=x onerror=alert(1)>"
CODE = 'def greet(name):\n\treturn f"<b>{name}</b>"  # ' + "and a long line " * 8
ANSWER = f"""## A plan
1. Read **all** of [the manual](https://example.test/manual), and run `make`.
   - {MARKUP}

> Größe, 大小 and {"W" * 70}

| Format | Bits | Notes | Characteristics | Recommendations |
|---|--:|---|---|---|
| q4_k | 4.5 | small | blockwise | laptops |

```python
{CODE}
```"""
NO_STORAGE = """for (const name of ["indexedDB", "localStorage", "sessionStorage"]) {
  Object.defineProperty(window, name, { get() { throw new DOMException("access is denied", "SecurityError"); } });
}"""
FRAMES = "async () => { for (let frame = 0; frame < 3; frame++) await new Promise(requestAnimationFrame); }"
TO_END = "box => box.scrollHeight - box.scrollTop - box.clientHeight"


def an_answer_is_shown_and_copied(page: Page, server: ScriptedServer) -> None:
    wait_for_models(page)
    expect(page.get_by_role("combobox", name="Model").locator("option")).to_have_text(MODELS)
    check_layout(page, "empty")
    message_box(page).fill(MARKUP)
    button(page, "Send").dblclick(delay=50)
    exchange = server.next()
    assert exchange.request.keys() == {"model", "messages", "stream", "stream_options"}
    exchange.write(b": keep-alive\n\n")
    exchange.say("A *private* plan", "reasoning_content")
    expect(page.locator(".thought:visible summary")).to_have_text("Thinking")
    expect(page.get_by_text("private")).to_be_hidden()

    # The network may cut an event anywhere, even inside a character.
    event = exchange.event(choices=[{"delta": {"content": ANSWER}}])
    cut = event.index("大".encode()) + 1
    exchange.write(event[:cut])
    page.evaluate(FRAMES)
    exchange.write(event[cut:])
    expect(answer_text(page)).to_contain_text("Größe, 大小")
    page.wait_for_timeout(60)
    exchange.finish()
    wait_for_end(page)
    assert server.exchanges.empty()
    expect(problem(page)).to_have_count(0)
    expect(page.locator(".bubble")).to_have_text(MARKUP)
    expect(page.locator("img")).to_have_count(0)
    expect(page.get_by_role("cell", name="4.5")).to_have_css("text-align", "end")
    expect(page.get_by_role("link", name="the manual")).to_have_attribute("rel", "noopener noreferrer")
    expect(page.get_by_role("status")).to_contain_text("Read all of the manual")
    expect(page.locator(".facts")).to_contain_text(
        re.compile(r"first-model · 12 tokens in, 101 out · [\d.]+ tokens/s · first token")
    )
    page.get_by_text("Thought", exact=True).click()
    expect(page.locator(".thought em")).to_have_text("private")
    check_layout(page, "answer")

    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    button(page, "Copy code").click()
    assert page.evaluate("navigator.clipboard.readText()") == CODE
    # As over plain HTTP from another machine.
    page.evaluate("window.board = navigator.clipboard; delete Navigator.prototype.clipboard")
    button(page, "Copy answer").click()
    assert page.evaluate("board.readText()") == ANSWER


def chats_keep_their_versions_and_settings(page: Page, server: ScriptedServer) -> None:
    open_chat(page, "New chat")
    set_settings(page, {"System prompt": "Be brief.", "Temperature": "0", "Top-p": "0.5", "Seed": "7"})
    page.get_by_role("combobox", name="Model").select_option(MODELS[1])
    send(page, "One")
    exchange = server.next()
    assert exchange.request["messages"][0] == {"role": "system", "content": "Be brief."}
    assert [exchange.request[name] for name in ["model", "temperature", "top_p", "seed"]] == [MODELS[1], 0, 0.5, 7]
    exchange.finish("First")
    button(page, "Retry").click()
    exchange = server.next()
    assert exchange.contents() == ["Be brief.", "One"]
    exchange.finish("Second")
    send(page, "Two")
    server.next().finish("Third")
    wait_for_end(page)

    button(page, "Edit").last.click()
    page.get_by_label("Edited message").fill("Two, edited")
    check_layout(page, "editing")
    button(page, "Send again").click()
    exchange = server.next()
    assert exchange.contents() == ["Be brief.", "One", "Second", "Two, edited"]
    # An answer goes on while another chat is open.
    open_chat(page, MARKUP)
    exchange.finish("Fourth")
    open_chat(page, "One")
    wait_for_end(page)

    message_box(page).fill("A draft")
    page.reload()
    texts = page.locator(".bubble, .assistant > .markdown")
    expect(texts).to_have_text(["One", "Second", "Two, edited", "Fourth"])
    expect(message_box(page)).to_have_value("A draft")
    expect(page.get_by_role("combobox", name="Model")).to_have_value(MODELS[1])
    button(page, "Previous version").last.click()
    expect(texts).to_have_text(["One", "Second", "Two", "Third"])
    button(page, "Previous version").first.click()
    expect(texts).to_have_text(["One", "First"])
    button(page, "Settings").click()
    expect(page.get_by_label("Top-p")).to_have_value("0.5")
    check_layout(page, "settings")
    page.keyboard.press("Escape")

    page.once("dialog", lambda dialog: dialog.accept("Renamed"))
    chat_command(page, "Rename")
    open_chat(page, MARKUP)
    expect(page.locator("#system")).to_be_hidden()
    delete_chat(page)
    page.reload()
    expect(page.locator("#sidebar li")).to_have_text(["Renamed"])
    if button(page, "Chats").is_visible():
        button(page, "Chats").click()
    check_layout(page, "chats")


def an_answer_that_is_not_whole_says_why(page: Page, server: ScriptedServer) -> None:
    button(page, "Settings").click()
    button(page, "Clear all").click()
    button(page, "Save").click()
    message_box(page).clear()
    message_box(page).press_sequentially("a")
    message_box(page).press("Shift+Enter")
    message_box(page).press_sequentially("b\n")
    exchange = server.next()
    assert exchange.contents() == ["a\nb"]
    exchange.write(b"<html>Bad gateway</html>", 502)
    exchange.close()
    expect(problem(page)).to_contain_text("status 502")

    send(page, "c")
    exchange = server.next()
    assert exchange.contents() == ["a\nb\n\nc"]
    exchange.say("Half")
    exchange.close()
    expect(problem(page)).to_contain_text("connection to the server was lost")

    button(last_answer(page), "Retry").click()
    exchange = server.next()
    exchange.write(exchange.event(error={"message": "the logits are not finite", "code": "generation_failed"}))
    exchange.close()
    expect(problem(page)).to_contain_text("the logits are not finite")

    button(last_answer(page), "Retry").click()
    server.next().finish("Long", "length")
    expect(problem(page)).to_contain_text("context is full")
    expect(last_answer(page).locator(".versions")).to_contain_text("2 / 2")

    button(last_answer(page), "Retry").click()
    server.next().say("Unwanted")
    expect(answer_text(page)).to_have_text("Unwanted")
    page.keyboard.press("Escape")
    expect(problem(page)).to_contain_text("You stopped")

    button(last_answer(page), "Retry").click()
    server.next().say("Interrupted")
    expect(answer_text(page)).to_have_text("Interrupted")
    page.reload()
    expect(problem(page)).to_contain_text("Not finished")
    expect(answer_text(page)).to_have_text("Interrupted")


def a_long_answer_can_be_read_while_it_grows(page: Page, server: ScriptedServer) -> None:
    open_chat(page, "New chat")
    send(page, "Go on")
    exchange, scroller = server.next(), page.locator("#scroller")

    def grow(text: str) -> None:
        exchange.say(f"\n\n{text}")
        expect(answer_text(page).locator("> :last-child")).to_have_text(text)
        page.evaluate(FRAMES)

    exchange.say("A paragraph with *some* words.\n\n" * 300)
    grow("one")
    assert scroller.evaluate(TO_END) < 2
    answer_text(page).locator("> :last-child").evaluate("last => getSelection().selectAllChildren(last)")
    scroller.hover()
    page.mouse.wheel(0, -40)
    expect(button(page, "↓ Latest")).to_be_visible()
    grow("two")
    grow("three")
    assert scroller.evaluate(TO_END) > 80
    assert page.evaluate("String(getSelection())").strip() == "one"
    button(page, "↓ Latest").click()
    grow("four")
    assert scroller.evaluate(TO_END) < 2
    button(page, "Stop").click()


def two_tabs_lose_nothing_of_one_chat(page: Page, server: ScriptedServer) -> None:
    open_chat(page, "New chat")
    send(page, "Shared")
    server.next().finish("Start")
    wait_for_end(page)
    other = page.context.new_page()
    other.goto(page.url)
    button(other, "Retry").click()
    theirs = server.next()
    send(page, "Mine")
    server.next().finish("Here")
    theirs.finish("There")
    wait_for_end(other)
    other.close()
    page.reload()
    # The chat opens on the branch that was saved last.
    for step, text in [("Next version", "There"), ("Previous version", "Here")]:
        if button(page, step).is_enabled():
            button(page, step).click()
        expect(answer_text(page)).to_have_text(text)


def a_full_storage_is_reported_and_tried_again(page: Page, server: ScriptedServer) -> None:
    tools, origin = page.context.new_cdp_session(page), server.url.rstrip("/")
    tools.send("Storage.overrideQuotaForOrigin", {"origin": origin, "quotaSize": 20_000})
    large = secrets.token_hex(30_000)
    send(page, "Large")
    server.next().finish(large)
    expect(page.locator("#unsaved:visible")).to_contain_text("not saved: the browser's storage is full")
    assert warns_before_closing(page)

    tools.send("Storage.overrideQuotaForOrigin", {"origin": origin})
    send(page, "More")
    server.next().finish("Kept")
    wait_for_end(page)
    expect(page.locator("#unsaved")).to_be_hidden()
    page.reload()
    expect(page.locator(".assistant > .markdown")).to_have_text([large, "Kept"])
    delete_chat(page)


def a_disabled_storage_is_reported(page: Page, server: ScriptedServer) -> None:
    page.add_init_script(NO_STORAGE)
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("storage cannot be read")
    send(page, "Precious")
    server.next().finish("Kept")
    wait_for_end(page)
    open_chat(page, "New chat")
    open_chat(page, "Precious")
    expect(page.locator("#unsaved")).to_be_visible()
    assert warns_before_closing(page)
    check_layout(page, "unsaved")
    with page.expect_download() as download:
        button(page.locator("#unsaved"), "Download").click()
    messages = json.loads(Path(download.value.path()).read_text())["messages"]
    assert messages == [{"role": "user", "content": "Precious"}, {"role": "assistant", "content": "Kept"}]


def main() -> None:
    server = ScriptedServer(sys.argv[1])
    # A new profile takes longer than most cases, so they share two.
    with chromium() as browser:
        with visit(browser, "desktop", server.url) as page:
            # First, since the browser remembers for a while that it had room.
            a_full_storage_is_reported_and_tried_again(page, server)
            an_answer_is_shown_and_copied(page, server)
            chats_keep_their_versions_and_settings(page, server)
            check_markdown(page)
            an_answer_that_is_not_whole_says_why(page, server)
            a_long_answer_can_be_read_while_it_grows(page, server)
            two_tabs_lose_nothing_of_one_chat(page, server)
        with visit(browser, "phone", server.url) as page:
            an_answer_is_shown_and_copied(page, server)
            chats_keep_their_versions_and_settings(page, server)
            a_disabled_storage_is_reported(page, server)


main()
