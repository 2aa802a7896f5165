// Tells the user things that belong to no message.

import { button, element, find } from "./dom.js";

const notices = find("#notices", HTMLElement);
const announcer = find("#announcer", HTMLElement);

/**
 * Stays until it is dismissed.
 * @param {string} text
 */
export function notify(text) {
  if ([...notices.children].some((notice) => notice.firstChild?.textContent === text)) return;
  const dismiss = button("×", () => notice.remove(), "Dismiss");
  const notice = element("p", { class: "notice" }, element("span", {}, text), dismiss);
  notices.append(notice);
}

export function clearNotices() {
  notices.replaceChildren();
}

/**
 * For screen readers only.
 * @param {string} text
 */
export function announce(text) {
  announcer.textContent = text;
}

/** @param {unknown} error */
export function reason(error) {
  return error instanceof Error ? error.message || error.name : String(error);
}
