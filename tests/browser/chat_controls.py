"""What a user does on the chat page."""

from playwright.sync_api import Locator, Page, expect


def button(page: Page | Locator, name: str) -> Locator:
    return page.get_by_role("button", name=name, exact=True)


def message_box(page: Page) -> Locator:
    return page.get_by_role("textbox", name="Message", exact=True)


def wait_for_models(page: Page) -> None:
    expect(page.get_by_role("combobox", name="Model")).not_to_have_value("")


def send(page: Page, text: str) -> None:
    wait_for_models(page)
    message_box(page).fill(text)
    button(page, "Send").click()


def last_answer(page: Page) -> Locator:
    return page.locator(".assistant").last


def answer_text(page: Page) -> Locator:
    return last_answer(page).locator("> .markdown")


def problem(page: Page) -> Locator:
    return last_answer(page).locator(".problem:visible")


def wait_for_end(page: Page) -> None:
    expect(button(last_answer(page), "Retry")).to_be_enabled()


def set_settings(page: Page, values: dict[str, str]) -> None:
    button(page, "Settings").click()
    for label, value in values.items():
        page.get_by_label(label).fill(value)
    button(page, "Save").click()


def open_chat(page: Page, title: str) -> None:
    if button(page, "Chats").is_visible():
        button(page, "Chats").click()
    page.get_by_role("navigation").get_by_text(title, exact=True).click()
    expect(page).to_have_title("kerncast" if title == "New chat" else f"{title} - kerncast")


def chat_command(page: Page, name: str) -> None:
    button(page, "This chat").click()
    button(page.locator("#menu"), name).click()


def delete_chat(page: Page) -> None:
    page.once("dialog", lambda dialog: dialog.accept())
    chat_command(page, "Delete")
    expect(page).to_have_title("kerncast")


def warns_before_closing(page: Page) -> bool:
    return not page.evaluate("dispatchEvent(new Event('beforeunload', {cancelable: true}))")
