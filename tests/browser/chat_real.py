"""The chat page against real servers: chat_real.py TEXT_ADDRESS TEXT_PID VISION_ADDRESS.

The first has the key `secret` and a very long context, and is killed at the end.
"""

import base64
import json
import os
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

from browser import SCREENS, check_layout, chromium, visit
from chat_controls import answer_text, button, last_answer, message_box, problem, send, set_settings
from playwright.sync_api import Page, Route, expect

PICTURE = Path(__file__).parent.parent / "data/images/shapes.png"
PICTURE_URL = "data:image/png;base64," + base64.b64encode(PICTURE.read_bytes()).decode()
GIVE_FILE = """(box, [how, url]) => {
  const files = new DataTransfer();
  const bytes = Uint8Array.fromBase64(url.split(",")[1]);
  files.items.add(new File([bytes], `${how}.png`, { type: "image/png" }));
  const Kind = how === "paste" ? ClipboardEvent : DragEvent;
  box.dispatchEvent(new Kind(how, { clipboardData: files, dataTransfer: files, bubbles: true, cancelable: true }));
}"""


def without_end(route: Route) -> None:
    """Random weights may end an answer at any token."""
    route.continue_(post_data=json.dumps({**route.request.post_data_json, "ignore_eos": True}))


def pick(page: Page, name: str, content: bytes) -> None:
    with page.expect_file_chooser() as chooser:
        button(page, "Add image").click()
    chooser.value.set_files({"name": name, "mimeType": "image/png", "buffer": content})


def the_key_is_asked_for(page: Page) -> None:
    key = page.get_by_label("Key", exact=True)
    key.fill("wrong")
    key.press("Enter")
    expect(page.get_by_text("The server refused this key")).to_be_visible()
    check_layout(page, "key")
    button(page, "Cancel").click()
    assert page.locator("header").bounding_box()["height"] < 60

    set_settings(page, {"Max tokens": "9"})
    message_box(page).fill("Hello")
    button(page, "Send").click()
    key.fill("secret")
    key.press("Enter")
    expect(problem(page)).to_contain_text("Cut off at the limit of 9 tokens")
    expect(page.locator(".facts")).to_contain_text("9 out")
    page.reload()


def a_text_model_says_that_it_takes_no_images(page: Page) -> None:
    expect(button(page, "Add image")).to_be_disabled()
    message_box(page).evaluate(GIVE_FILE, ["paste", PICTURE_URL])
    expect(page.locator(".notice:visible")).to_contain_text("this model takes no images")
    expect(page.locator(".attachments img")).to_have_count(0)

    # As if the server had had another model when the image was attached.
    earlier = {"data": [{"id": "model", "kind": "generation", "input_modalities": ["text", "image"]}]}
    page.route("**/v1/models", lambda route: route.fulfill(json=earlier), times=1)
    page.evaluate("dispatchEvent(new Event('focus'))")
    pick(page, "shapes.png", PICTURE.read_bytes())
    send(page, "And this?")
    expect(problem(page)).to_contain_text("takes no images")
    check_layout(page, "no-images")
    set_settings(page, {"Max tokens": ""})
    button(page, "Edit").last.click()
    button(page, "Remove shapes.png").click()


def a_stopped_server_loses_nothing(page: Page) -> None:
    expect(problem(page)).to_contain_text("connection to the server was lost")
    expect(answer_text(page)).not_to_be_empty()
    button(last_answer(page), "Retry").click()
    expect(problem(page)).to_contain_text("The server cannot be reached")
    expect(page.locator(".bubble")).to_have_text(["Hello", "And this?"])
    check_layout(page, "unreachable")
    button(last_answer(page), "Previous version").click()
    expect(problem(page)).to_contain_text("connection to the server was lost")


def images_reach_the_model(page: Page) -> None:
    set_settings(page, {"Max tokens": "2"})
    for how in ["paste", "drop"]:
        message_box(page).evaluate(GIVE_FILE, [how, PICTURE_URL])
    pick(page, "notes.png", b"no image")
    expect(page.get_by_role("alert")).to_contain_text("notes.png was not attached")
    pick(page, "large.png", PICTURE.read_bytes() + bytes(2 << 20))
    expect(page.get_by_role("alert")).to_contain_text("large.png will be sent as a JPEG")
    check_layout(page, "attachments")
    with page.expect_response("**/completions") as answered:
        send(page, "Compare")
    assert answered.value.ok
    *images, text = answered.value.request.post_data_json["messages"][0]["content"]
    pasted, dropped, large = [image["image_url"]["url"] for image in images]
    assert pasted == dropped == PICTURE_URL and large.startswith("data:image/jpeg;") and text["text"] == "Compare"
    expect(problem(page)).to_contain_text("limit of 2 tokens")
    page.reload()
    expect(page.locator(".bubble img")).to_have_count(3)
    check_layout(page, "images")


def main() -> None:
    text_address, text_pid, vision_address = sys.argv[1:]
    with chromium() as browser, ExitStack() as visits:
        with visit(browser, "phone", f"http://{vision_address}/") as page:
            page.route("**/completions", without_end)
            images_reach_the_model(page)
        pages = [visits.enter_context(visit(browser, screen, f"http://{text_address}/")) for screen in SCREENS]
        for page in pages:
            page.route("**/completions", without_end)
            the_key_is_asked_for(page)
            a_text_model_says_that_it_takes_no_images(page)
        for page in pages:
            button(page, "Send again").click()
            expect(answer_text(page)).not_to_be_empty()
        os.kill(int(text_pid), signal.SIGKILL)
        for page in pages:
            a_stopped_server_loses_nothing(page)


main()
